"""Questions, approvals, thinking, media, hooks and retries, in one chat on a terminal."""

import json
import os
from pathlib import Path

import pytest

from perdure import Image, Item, Video
from perdure.cli.layout import PROMPT, Layout
from perdure.cli.wording import answer_form
from perdure.projections.media import StoredSource
from tests.cli.terminal import Terminal, perdure


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        terminal = Terminal("chat", "tests.server.skilled", cwd=tmp_path_factory.mktemp("skills"))
    yield terminal
    terminal.kill()


@pytest.fixture
def terminal(shared):
    shared.mark()
    return shared


def test_a_question_says_what_form_its_answer_takes(terminal):
    terminal.say("book flat", then="? Who is coming? Answer with a JSON object of:")
    terminal.see('"name": text (As on the passport) "guests": a whole number')
    terminal.see('"room": "single" or "double" "breakfast": true or false, optional')
    assert '"guests": a whole number' in perdure("show", "default", cwd=terminal.folder).stdout
    terminal.say('{"name": "Ada"}', then='Results: Booked {"name": "Ada"}')


@pytest.mark.parametrize("fields", [5, {}, {"a": 5}, {"a": {"type": ["x"]}}, {"a": {"oneOf": [1]}}])
def test_any_other_schema_is_shown_as_it_is(fields):
    schema = {"properties": fields}
    assert answer_form(schema) == [f"Answer with JSON that fits {json.dumps(schema)}"]


def test_an_expired_approval_leaves_the_prompt_and_takes_its_draft_along(terminal):
    terminal.say("bid Ada", then="Decide (1 more to follow):")
    terminal.process.send("/approve")
    terminal.see("Nobody approved it in time.")
    terminal.see("? Ada is a new payee. Unless approved by")
    terminal.say("/deny Not her", then="Their reason: Not her")


def test_arguments_are_edited_and_a_tool_is_allowed_for_good(terminal):
    terminal.say("pay Ada", then="Ada is a new payee.")
    terminal.say("/edit", then='/approve {"to": "Ada"}')
    terminal.process.send("\x7f\r")
    terminal.see("the arguments must be one JSON object")
    terminal.process.send('\x7fm"}\r')
    terminal.see('Results: The user changed the arguments to {"to":"Adam"}. Paid Adam')
    terminal.say("pay Bob", then="Bob is a new payee.")
    terminal.say("/always", then="Results: Paid Bob")
    terminal.say("pay Cy", then="Results: Paid Cy")


def test_a_childs_request_shows_who_asks_and_for_what(terminal):
    text = terminal.say("delegate Eve", then="Decide:")
    assert " ".join(text.split()).count('From clerk: ● pay {"to":"Eve"} ? Eve is a new payee.') == 1
    terminal.say("/approve", then="Paid Eve")


def test_a_note_is_shown_with_its_entries(terminal):
    text = terminal.say("remark", then="Results:")
    assert "※ From the handbook 0.82: guide.md faq.md" in " ".join(text.split())


def test_thinking_is_brief(terminal):
    terminal.say("think idea", then="∴ Let me see.")
    terminal.open_gate("idea")
    terminal.see("more characters It is 42.")
    text = terminal.ready()
    assert (text.count("∴"), "That is all." in text) == (1, False)


def test_media_is_a_line_each_and_its_data_stays_out_of_the_table(terminal):
    text = terminal.say(
        "ponder", then="[audio/wav, 16 kB] [image at http://localhost:9/remote.png]"
    )
    assert "∴ A tool knows." in text
    assert "(no reply)" not in text
    table = perdure("events", "default", "--limit", 5000, cwd=terminal.folder).stdout
    assert '"data":"(16 kB)"' in table


def test_a_message_without_text_is_its_placeholders():
    film = Video(source=StoredSource(id="a", media_type="video/mp4", size=2_500_000))
    blocks = (film, Image.from_url("https://example.com/\n" + "long" * 20))
    place = {"id": "m", "turn_id": None, "run_id": None, "seq": 1}
    item = Item(kind="message", role="user", status="completed", content=blocks, **place)

    assert [line.plain for line in Layout(40, brief=True).message(item)] == [
        f"{PROMPT}[video/mp4, 2.5 MB]",
        "  [image at https://example.com/ longlo…",
    ]


def test_what_a_hook_replaces_or_drops_is_marked(terminal):
    terminal.say("leak one", then="The secret is out. More")
    terminal.open_gate("one")
    terminal.see("is out. (withdrawn) The text above was replaced with: Nothing to see.")
    terminal.mark()
    terminal.say("leak two draw", then="The secret is out. More")
    terminal.open_gate("two")
    terminal.see("is out. (withdrawn) The text above is no part of the reply. ● draw")


def test_a_hint_and_a_stop_are_named(terminal):
    terminal.say("say rude", then="Something rude. ↺ Hint from the agent's code: Be polite. Heard")
    terminal.say("say forbidden", then="Not here. A hook ended the turn.")


def test_a_retry_voids_what_streamed(terminal):
    terminal.say("blip over", then="A void line. And")
    terminal.open_gate("over")
    terminal.see("A void line. (cut off) The model failed: a blip. It will be tried again. Heard")


@pytest.mark.parametrize(
    ("message", "words"),
    [("busy x", "The model failed: the provider is busy."), ("fetch", "waiting to try again")],
)
def test_a_backoff_is_counted_down(terminal, message, words):
    assert words in terminal.say(message, then="Trying again in 5")
    terminal.ctrl_c()
    terminal.say("/cancel", then="The turn was cancelled.")
