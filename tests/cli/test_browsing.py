"""`sessions`, `show` and `events`, on a store that a real runtime wrote."""

import json
import os
import re
import shlex
import subprocess
from importlib.metadata import version

import pytest

from tests.cli.app import HOSTILE
from tests.cli.terminal import APP, COMMAND, Terminal, controls, perdure, refusal
from tests.support import Scripts

ODD_ID = "a/b 'c' [red]\x1b[2J"
WRITER = """
    import contextlib, sys
    sys.path.insert(0, sys.argv[1])
    from app import HOSTILE, demo, scripted
    from perdure import Runtime, TurnFailedError

    with Runtime([scripted, demo]) as runtime:
        for message in ("first", "/slow", "last"):
            runtime.session(demo, "alice").call(message)
        runtime.session(demo, "shared").call("/ask")
        runtime.session(demo, "shared").submit("parked")
        with contextlib.suppress(TurnFailedError):
            runtime.session(scripted, "shared").call("fail now")
        runtime.session(scripted, sys.argv[2]).call(HOSTILE)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browsing")
    scripts = Scripts(folder)
    try:
        scripts.run(WRITER, APP.parent, ODD_ID)
    finally:
        scripts.end_all()
    return folder


def output(folder, *arguments):
    done = perdure(*arguments, cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    assert not controls(done.stdout)
    return done.stdout


def pages(folder, *arguments):
    """Each page's JSON, following the advice on stderr."""
    advice = []
    while True:
        done = perdure(*arguments, *advice, "--json", cwd=folder)
        yield json.loads(done.stdout)
        if not done.stderr:
            return
        advice = shlex.split(done.stderr.partition(" use ")[2])


def test_sessions_are_a_table(folder):
    header, *rows = output(folder, "sessions").splitlines()
    assert header.split() == ["AGENT", "SESSION", "STATUS", "EVENTS", "UPDATED", "TITLE"]
    assert rows[1].split()[:3] == ["demo", "shared", "suspended"]
    assert "a/b 'c' [red]␛[2J" in rows[2]
    assert {row.index(word) for row, word in [(header, "TITLE"), (rows[0], "first")]} == {
        rows[3].index("fail now")
    }


def test_sessions_come_in_pages_and_by_agent(folder):
    found = [[each["id"] for each in page] for page in pages(folder, "sessions", "--limit", 2)]
    assert found == [["alice", "shared"], [ODD_ID, "shared"]]
    listed = json.loads(output(folder, "sessions", "--json", "--after", f"scripted/{ODD_ID}"))
    assert [(each["status"], "updatedAt" in each) for each in listed] == [("failed", True)]
    assert "demo" not in output(folder, "sessions", "--agent", "scripted")


def test_show_prints_messages_cards_and_what_is_open(folder):
    text = output(folder, "show", "alice")
    assert re.match(r"agent demo · session alice · completed · [\d,]+ tokens\n", text)
    assert '● demo_verify {"topic":"recovery"}\n  │ Checking recovery (1/4)\n' in text
    text = output(folder, "show", "shared", "--agent", "demo")
    assert "ask_user waits for an answer" in text
    assert "Queued: 1 message." in text
    text = output(folder, "show", "shared", "--agent", "scripted")
    assert "The turn failed: RuntimeError: the model is down" in text


def test_pages_of_items_and_of_events_join_up(folder):
    whole = json.loads(output(folder, "show", "alice", "--json"))
    parts = list(pages(folder, "show", "alice", "--limit", 6))
    assert len(parts) == 2
    assert parts[1]["items"] + parts[0]["items"] == whole["items"]

    head = int(whole["cursor"].rpartition(":")[2])
    first, second = pages(folder, "events", "alice", "--limit", head - 1)
    assert [event["seq"] for event in first + second] == list(range(1, head + 1))
    assert output(folder, "events", "alice", "--json", "--after", whole["cursor"]) == "[]\n"


def test_hostile_text_is_harmless_and_exact_in_json(folder):
    assert "[bold red]kept[/] [/oops] :smile: ␛[2J" in output(folder, "show", ODD_ID)
    assert "message/assistant" in output(folder, "events", ODD_ID)
    snapshot = json.loads(output(folder, "show", ODD_ID, "--json"))
    assert snapshot["items"][0]["content"][0]["text"] == HOSTILE


def test_on_a_terminal_only_a_rows_last_column_is_cut(folder):
    terminal = Terminal("events", ODD_ID, cwd=folder, size=(24, 90))
    assert terminal.status() == 0
    rows = terminal.text.splitlines()[1:]
    assert [int(row.split()[0]) for row in rows] == list(range(1, len(rows) + 1))
    assert any(row.endswith("…") for row in rows)


def test_an_encoding_that_lacks_a_character_is_no_error(folder):
    done = perdure("show", ODD_ID, cwd=folder, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("arguments", [["show", "alice"], ["sessions", "--json"]])
def test_a_closed_pipe_is_no_error(folder, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *arguments], cwd=folder, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_reading_imports_nothing_heavy(folder):
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    log = perdure("show", "alice", cwd=folder, env=env).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "sqlalchemy" in imported
    assert not imported & {"ray", "prompt_toolkit", "openai", "alembic"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["show", "shared"], "Pick with --agent: demo, scripted."),
        (["events", "bob"], "This store has no session 'bob'"),
        (["sessions", "--agent", "other"], "named 'other' (its agents: demo, scripted)"),
        (["sessions", "--after", "alice"], "--after takes AGENT/ID"),
        (["events", "alice", "--after", "99999"], "there is no position 99999"),
        (["sessions", "--store", "script_0.py"], "is not a perdure store"),
    ],
)
def test_what_is_wrong_is_one_line(folder, arguments, expected):
    assert expected in refusal(*arguments, cwd=folder)


def test_reading_creates_no_store(tmp_path):
    assert "There is no store at" in refusal("sessions", cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_version_and_help(tmp_path):
    assert output(tmp_path, "--version") == f"perdure {version('perdure')}\n"
    assert {"chat", "sessions", "show", "events"} <= set(output(tmp_path, "--help").split())
