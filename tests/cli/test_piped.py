"""`perdure chat` in a pipeline."""

import json

from perdure import Runtime
from tests.cli.app import LONG
from tests.cli.terminal import APP, controls, perdure
from tests.teams.cast import echo


def test_the_demo_agent_reads_a_message_a_line_and_prints_plain_text(tmp_path):
    done = perdure("chat", cwd=tmp_path, input="\ufeffhi\r\n\n  \n/ask\nAda")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.replace("❯", ">").split("\n\n") == [  # noqa: RUF001
        "agent demo · model demo · session default",
        "> hi",
        'I have 1 user message in context. The earliest is "hi". The current one is "hi".',
        "> /ask",
        "I need something from you first.",
        '● ask_user {"question":"What should I call you?"}\n  ? What should I call you?\n  ✓ Ada',
        'Thank you. You answered: "Ada"\n',
    ]


def test_hostile_input_is_stored_exactly_and_a_failed_turn_fails_the_command(tmp_path):
    message = "hostile \x1b[31m\x9b"
    done = perdure("chat", APP, cwd=tmp_path, input=f"{message}\nlong\nfail now\n\udcff\n")
    assert done.returncode == 1
    assert done.stderr.endswith("perdure: 1 turn failed: RuntimeError: the model is down\n")
    assert not controls(done.stdout + done.stderr)
    assert "\n".join(LONG) in done.stdout
    assert done.stdout.endswith("Heard �.\n")
    shown = perdure("show", "default", "--json", cwd=tmp_path)
    assert json.loads(shown.stdout)["items"][0]["content"][0]["text"] == message


def test_a_refused_line_ends_a_script(tmp_path):
    done = perdure("chat", APP, "--store", "memory://", cwd=tmp_path, input="/resume\nhello\n")
    assert done.returncode == 1
    assert done.stderr.startswith("perdure: There is nothing to resume")
    assert "hello" not in done.stdout
    assert not list(tmp_path.iterdir())


def test_a_chat_changes_a_live_runtimes_agent_only_when_told_to(shared_ray, tmp_path):
    live = echo("demo")
    with Runtime([live], store=tmp_path / "s.db", pool_size=1) as runtime:

        def chat(*options):
            return perdure("chat", "--store", "s.db", *options, cwd=tmp_path, input="hi")

        assert chat().stdout.endswith("demo(hi)\n")
        assert "Pass --deploy" in chat("--model", "demo").stderr
        assert runtime.call(live, "still").text == "demo(still)"
        assert chat("--deploy").returncode == 0
        assert runtime.call(live, "now").text.startswith("I have 1 user message")
