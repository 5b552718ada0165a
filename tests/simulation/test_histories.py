"""`make test` runs 2,000 random histories. These test what chance might miss, and the simulator."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from perdure.projections import events as ev
from tests.simulation.faults import CHANCES
from tests.simulation.history import History


@pytest.mark.parametrize("victim", ["session", "agent", "supervisor", "everything"])
def test_a_crash_before_and_after_every_commit_and_effect(victim):
    struck = Counter()
    for seed in range(2):
        calm = History(seed, crash_at=0)
        assert calm.run() == []
        for point in range(1, calm.crash_points + 1):
            history = History(seed, crash_at=point, victim=victim)
            assert history.run() == [], f"History({seed}, crash_at={point}, victim={victim!r})"
            assert history.faults.struck, "the history went another way before its crash"
            struck += history.faults.struck

    for side in ("before", "after"):
        assert struck[f"crash {side} a commit"]
        assert struck[f"crash {side} an effect"]


def test_the_histories_meet_every_fault_and_nearly_every_event():
    struck, types = Counter(), set()
    for seed in range(150):
        (history := History(seed)).run()
        struck += history.faults.struck
        types |= {each.type for log in history.checker.logs.values() for each in log.records}

    assert CHANCES.keys() <= struck.keys()
    assert {each.type for each in ev.PAYLOADS} - types == {"media/stored", "custom/*"}


def test_a_seed_gives_the_same_history_in_any_process():
    source = """
from tests.simulation.__main__ import run_one
for seed in {seeds}: run_one(seed); print("---")
"""

    def histories(seeds, hash_seed):
        printed = subprocess.check_output(
            [sys.executable, "-c", source.format(seeds=list(seeds))],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            text=True,
        )
        return printed.split("---\n")[:-1]

    forwards = histories(range(30), "1")

    assert len(set(forwards)) == 30
    assert forwards == histories(reversed(range(30)), "2")[::-1]
