"""A new chat picks up where the session stands, however the last one ended."""

import signal

from perdure.cli.chat import HISTORY_ITEMS
from tests.cli.terminal import APP


def test_the_history_and_an_open_question_survive_a_restart(chat):
    first = chat("--agent", "demo")
    first.say("/slow", then="All done")
    first.say("/ask", then="? What should I call you?")
    first.leave()

    second = chat("--agent", "demo")
    text = second.ready()
    assert text.count("✓ Notes on session history") == 1
    assert text.count("? What should I call you?") == 1
    second.say("Ada", then='✓ Ada Thank you. You answered: "Ada"')
    second.ready()
    second.process.send("/exit\r")
    assert second.status() == 0


def test_a_killed_reply_goes_on_and_killed_calls_are_reconciled(chat, tmp_path):
    first = chat()
    first.say("stall gate", then="The first half,")
    first.kill()

    second = chat()
    second.see("The first half,")
    second.open_gate("gate")
    second.see("The first half, then the second.")
    assert second.ready().count("The first half") == 1
    second.say("charge a b c", then="Charging c")
    second.see("Charging a")
    second.see("Charging b")
    second.kill()

    third = chat()
    third.see("! The process died while the tool was running.")
    third.open_gate("bank")
    third.say("hello?", then="That was not sent")
    third.say("/result paid by hand", then='charge {"card":"b"}')
    third.say("/failed declined", then='charge {"card":"c"}')
    third.say("/rerun", then="Results: paid by hand; declined; c is charged")
    assert "✗ declined" in third.text
    assert sorted((tmp_path / "charges").read_text().split()) == ["a", "b", "c", "c"]


def test_an_interrupted_turn_is_offered_after_the_last_page_of_history(chat, scripts):
    lines = [f"message {number}." for number in range(HISTORY_ITEMS)]
    piped = scripts.start("from perdure.cli import main; main()", "chat", APP)
    print(*lines, "stall gate", "never sent", sep="\n", file=piped.stdin, flush=True)
    for line in piped.stdout:
        if "stall gate" in line:
            piped.send_signal(signal.SIGINT)
    assert piped.wait() == 128 + signal.SIGINT

    terminal = chat()
    text = terminal.ready()
    assert "'perdure show' has the rest" in text
    assert lines[0] not in text
    assert text.count(f"Heard {lines[-1]}") == 1
    assert "Interrupted. /resume continues the turn" in text
    terminal.open_gate("gate")
    terminal.say("/resume", then="then the second.")
    terminal.ready()
    terminal.process.kill(signal.SIGTERM)
    assert terminal.status() == 128 + signal.SIGTERM
