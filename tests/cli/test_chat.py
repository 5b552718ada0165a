"""One chat on a small terminal, shared by these tests because Ray takes seconds to start."""

import pytest

from tests.cli.app import LONG
from tests.cli.terminal import APP, Terminal, perdure
from tests.support import wait_until


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    terminal = Terminal("chat", APP, cwd=tmp_path_factory.mktemp("chat"), size=(10, 44))
    yield terminal
    terminal.kill()


@pytest.fixture
def terminal(shared):
    shared.mark()
    return shared


def test_a_reply_streams(terminal):
    assert "second" not in terminal.say("stall one", then="The first half,")
    terminal.open_gate("one")
    terminal.see("The first half, then the second.")
    assert terminal.ready().count("The first half") == 1


def test_a_card_shows_the_call_its_progress_and_its_result(terminal):
    text = terminal.say("survey Oslo", then="Walking to Oslo … running")
    assert '● survey {"place":"Oslo"}' in text
    terminal.open_gate("Oslo")
    terminal.see("✓ Oslo is surveyed Results: Oslo is surveyed")
    text = terminal.ready()
    assert (text.count("● survey"), text.count("running")) == (1, 0)


def test_ctrl_c_interrupts_and_resume_continues(terminal):
    terminal.say("survey Bergen", then="Walking to Bergen")
    terminal.ctrl_c()
    terminal.see("■ interrupted Interrupted. /resume continues the turn; /cancel")
    terminal.open_gate("Bergen")
    terminal.say("/resume", then="Results: Bergen is surveyed")


def test_a_new_message_ends_an_interrupted_turn(terminal):
    terminal.say("stall forever", then="The first half,")
    terminal.ctrl_c()
    terminal.see("The first half, (cut off) Interrupted.")
    terminal.say("never mind", then="Heard never mind.")
    assert "The turn was cancelled." in terminal.text


def test_ctrl_c_at_the_prompt_clears_the_line(terminal):
    terminal.process.send("regret")
    terminal.see("regret")
    terminal.ctrl_c()
    assert "regret" not in terminal.say("hello", then="Heard hello.")


def test_keys_pressed_during_a_turn_wait_for_the_prompt(terminal):
    terminal.say("stall two", then="The first half,")
    terminal.process.send("early\r")
    terminal.open_gate("two")
    assert terminal.see("Heard early.").count("early") == 2


def test_keys_pressed_before_a_question_do_not_answer_it(terminal):
    terminal.say("confirm later", then="Ctrl-C interrupts")
    terminal.process.send("yes\r")
    terminal.open_gate("later")
    terminal.see("? Shall I go on?")
    terminal.say("/resume", then="The turn cannot go on yet.")
    terminal.say("no", then="Results: no")


def test_calls_are_approved_or_denied_one_by_one(terminal):
    terminal.say("refund visa amex", then="/approve let it run")
    terminal.say("yes", then="That was not sent: refund waits for approval.")
    terminal.say("/approve", then="visa is refunded")
    terminal.say("/deny Wrong card", then="Results: visa is refunded; The user denied this call")
    terminal.say("/approve", then="No tool call waits for approval.")


def test_a_failed_turn_shows_its_error_and_resumes(terminal):
    terminal.say("fail repair", then="The turn failed: RuntimeError: the model is down /resume")
    terminal.open_gate("repair")
    terminal.say("/resume", then="Heard fail repair.")


def test_only_the_chats_own_commands_are_kept_from_the_agent(terminal):
    terminal.say("/help", then="/rerun run it again")
    terminal.say("/resume", then="There is nothing to resume")
    terminal.say("/cancel", then="nothing to cancel")
    terminal.say("/rerun", then="there is none to settle")
    terminal.say("/help me", then="Heard /help me.")


def test_a_long_reply_in_wide_characters_is_written_once(terminal):
    terminal.say("long", then="059")
    reply = terminal.ready().split("\n\n")[1]
    assert "".join(reply.split()) == "".join("".join(LONG).split())


def test_hostile_text_stays_text(terminal):
    # The emulator itself fails on an escape sequence or a control character.
    terminal.say("hostile [red]me", then="Results:")
    terminal.see("printed [bold red]kept[/]")
    text = "".join(terminal.ready().split())
    assert "hostile[red]me" in text
    assert "[boldred]kept[/][/oops]:smile:␛[2J␛]0;title␇�31mover␍written世界" in text


def test_more_cards_than_fit_and_results_that_come_late(terminal):
    terminal.say("charge a b c d e", then="more lines")
    # A card appears before its call starts, and only a started call cannot be stopped.
    charges = terminal.folder / "charges"
    wait_until(lambda: charges.exists() and len(charges.read_text().split()) == 5)
    terminal.ctrl_c()
    terminal.see("could not be stopped")
    terminal.ready()
    terminal.process.send("a draft")
    terminal.see("a draft")
    terminal.open_gate("bank")
    text = terminal.see("Interrupted.")
    assert [text.count(f"✓ {card} is charged") for card in "abcde"] == [1] * 5
    terminal.see("a draft")
    terminal.ctrl_c()
    assert "more lines" not in terminal.say("/cancel", then="The turn was cancelled.")


def test_a_reply_that_dies_with_its_agent_is_marked_as_cut_off(terminal):
    terminal.say("crash now", then="Half a line")
    terminal.open_gate("now")
    terminal.see("A whole line. (cut off) The agent's process died. The reply starts again. Heard")


def test_another_clients_turn_appears_at_the_prompt(terminal):
    done = perdure("chat", APP, cwd=terminal.folder, input="from elsewhere\n")
    assert (done.returncode, done.stderr) == (0, "")
    terminal.see("Heard from elsewhere.")
