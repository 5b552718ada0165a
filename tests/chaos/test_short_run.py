"""The real command, with SIGKILL and SIGSTOP once for each kind of victim."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.chaos import checker, journal
from tests.chaos.faults import BASIC, KILL_TREE
from tests.chaos.run import FAULTS


# It starts Ray three times. Every wait within it has a limit, and says what it waited for.
@pytest.mark.timeout(600)
def test_nothing_is_lost_repeated_or_stuck(tmp_path):
    folder = tmp_path / "evidence"
    kinds = sorted(fault.name for fault in (*BASIC, KILL_TREE))
    options = ["--faults", str(len(kinds)), "--clients", "4", "--keep", folder]
    command = [sys.executable, "-m", "tests.chaos", *options]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as run:
        try:
            assert run.wait() == 0
        finally:
            run.terminate()  # which lets it end what it started

    assert sorted(fault["name"] for fault in journal.read(folder / FAULTS)) == kinds
    seen = checker.coverage(checker.load(folder))
    shown = ["shown: events", "shown: frames", "shown: snapshots", "shown: outcomes"]
    for name in ["acknowledged: submit", "model calls", "children", "tool runs: charge", *shown]:
        assert seen[name] > 0, name

    # The verdict does come from the file.
    with closing(sqlite3.connect(folder / journal.STORE)) as store, store:
        store.execute("DELETE FROM perdure_events WHERE type = 'tool/dispatch'")
    assert not checker.report(folder)
