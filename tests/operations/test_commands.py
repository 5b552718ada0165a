import json
import sys

import pytest

from perdure import StoreOwnedError
from perdure.operations import Operations
from perdure.stores import Encryption
from perdure.testing import LocalRuntime
from tests.cli.terminal import controls
from tests.operations.shop import SHOP, contents, spoil

SINKS = """
from perdure.operations import Sink

class Printer(Sink):
    def __init__(self, name):
        self.name = name

    def handle(self, log_id, session, events):
        print(session.id, {"good": "ok"}[self.name])

good, bad = Printer("good"), Printer("bad")
"""


def test_backup_and_restore_say_what_they_did_and_fail_for_what_they_skipped(perdure, store, new):
    spoil(store, "bob")
    saved = perdure("backup", "b.gz", "--store", store)
    assert (saved.status, saved.err.startswith("shop/bob: Event 3")) == (1, True)
    assert saved.out.startswith("Wrote 2 sessions")

    dry = perdure("restore", "b.gz", "--store", new, "--dry-run")
    assert (dry.status, dry.out, new.exists()) == (0, "Would add 2 sessions.\n", False)
    assert "shop/cat. As they continue, a tool that ran after" in dry.err
    report = json.loads(perdure("restore", "b.gz", "--store", new, "--json").out)
    assert (report["added"], report["openTurns"]) == (2, [["shop", "cat"]])
    again = perdure("restore", "b.gz", "--store", new)
    assert (again.status, again.out, again.err) == (0, "Added 0 sessions. Already there: 2.\n", "")


def test_the_variable_names_the_store_of_a_program_that_names_none(store, monkeypatch):
    monkeypatch.setenv("PERDURE_STORE", str(store))

    with LocalRuntime([SHOP], store=None) as runtime:
        assert len(runtime.sessions()) == Operations().stats().sessions == 3
    with LocalRuntime([SHOP]) as runtime:
        assert runtime.sessions() == []


def test_the_variable_names_the_store_of_every_command(perdure, store, monkeypatch):
    monkeypatch.setenv("PERDURE_STORE", str(store))

    assert perdure("export", "ann", "ann.gz").status == 0
    assert perdure("import", "ann.gz", "--as", "nan").out == "Added 1 session.\n"
    assert perdure("delete", "ann").out.startswith("Deleted 1 session")
    assert "no session 'ann'" in perdure("delete", "ann").err
    *names, summary = perdure("prune", "--older-than", "0s", "--dry-run").out.splitlines()
    assert (names, summary.endswith("Kept for an open turn: 1.")) == (
        ["shop/bob", "shop/nan"],
        True,
    )
    assert perdure("prune", "--older-than", "0s", "--user", "ann").status == 0
    assert perdure("verify").out.startswith("Checked 2 sessions")
    assert json.loads(perdure("stats", "--json").out)["sessions"] == 2
    assert "shop/bob" in perdure("stats").out


def test_no_control_character_reaches_the_terminal(perdure, new):
    with LocalRuntime([SHOP], store=new) as runtime:
        runtime.session(SHOP, id := "a\x1b[2J").call("b\x1b[2J\r")

    for command in (["transcript", id], ["stats"], ["prune", "--older-than", "0s", "--dry-run"]):
        printed = perdure(*command, "--store", new).out
        assert ("␛[2J" in printed, bool(controls(printed))) == (True, False)


def test_a_progress_bar_is_drawn_only_on_a_terminal(perdure, store, monkeypatch):
    assert perdure("backup", "a.gz", "--store", store).err == ""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)

    done = perdure("backup", "b.gz", "--store", store, "--json")
    assert ("100%" in done.err, json.loads(done.out)["sessions"]) == (True, 3)


def test_keys_are_made_and_changed(perdure, file, new, monkeypatch):
    old, fresh = (perdure("keygen").out for _ in range(2))
    monkeypatch.setenv("PERDURE_KEYS", old)
    perdure("restore", file, "--store", new)
    monkeypatch.setenv("PERDURE_KEYS", f"{fresh},{old}")

    rekeyed = perdure("rekey", "--store", new).out
    assert rekeyed == "Rewrote 3 sessions. The store now needs only the first key.\n"
    assert len(contents(new, Encryption(fresh.strip()))) == 3


def test_a_sink_is_loaded_from_a_file_or_a_module(perdure, store, monkeypatch):
    store.with_name("printers.py").write_text(SINKS)
    monkeypatch.setenv("PERDURE_STORE", str(store))

    assert "printers.py:good, printers.py:bad" in perdure("sink", "printers.py").err
    assert "SINK is a .py file" in perdure("sink", "no_printers:good").err
    assert "ann ok" in perdure("sink", "printers.py:good").out
    assert perdure("sink", "printers:good").out == "Delivered 0 events.\n"
    assert "ann ok" in perdure("sink", "printers:good", "--rebuild").out
    failed = perdure("sink", "printers:bad")
    assert (failed.status, 'printers.py", line 9' in failed.err) == (1, True)
    assert "perdure: The sink 'bad' raised KeyError" in failed.err


def test_stop_ends_a_runtime_whose_open_turn_continues_at_the_next_start(perdure, store):
    with LocalRuntime([SHOP], store=store) as runtime:
        runtime.session(SHOP, "dan").submit("hang")

        assert perdure("stop", "--store", store).out == "Stopped its runtime.\n"

        with pytest.raises(StoreOwnedError, match="was stopped"):
            runtime.session(SHOP, "dan").submit("more")
        assert perdure("stop", "--store", store).out == "The store has no runtime.\n"

    with LocalRuntime([SHOP], store=store) as runtime:
        events = runtime.session(SHOP, "dan").events(follow=True)
        assert next(each for each in events if each.type == "model/retry")
