"""What is measured of one system in one round."""

import contextlib
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.backends import Backend
from benchmarks.machine import CORES, tree_total
from benchmarks.systems import System
from benchmarks.worker import Worker, warm_worker
from benchmarks.workload import LATENCY_TURNS, SESSIONS, TURNS_PER_SESSION

LATE_TURNS = range(275, 325)  # around turn 300
SHORT_BURST_SECONDS = 1
SHORT_BURST_REPEATS = 5
LEAD_IN_SECONDS = 10
SUSTAINED_SECONDS = 30
NOTICE_SECONDS = 0.05  # for every process to hear of a common start

Figures = dict[str, Any]


class Run(NamedTuple):
    system: System
    backend: Backend
    worker: Worker


def latency(run: Run) -> Figures:
    return {"p50_ms": _p50_ms(run.worker.ask("converse", "alone", 0, LATENCY_TURNS))}


def throughput(run: Run) -> Figures:
    return {"turns_per_second": _rate([run.worker], "crowd")}


def per_core(run: Run) -> Figures:
    """Only for peers, since perdure has a process for each core as it is."""
    if not run.system.peer:
        return {}
    with contextlib.ExitStack() as stack:
        others = [
            stack.enter_context(warm_worker(run.system.form, run.backend.address))
            for _ in range(CORES - 1)
        ]
        return {"turns_per_second_per_core": _rate([run.worker, *others], "split")}


def history(run: Run) -> Figures:
    seconds = run.worker.ask("converse", "long", 0, LATE_TURNS.start)
    before = run.backend.size()
    late = run.worker.ask("converse", "long", LATE_TURNS.start, LATE_TURNS.stop)
    return {
        "late_p50_ms": _p50_ms(late),
        "kb_per_turn": (run.backend.size() - before) / len(LATE_TURNS) / 1000,
        "ms_by_turn": [round(each * 1000, 2) for each in seconds + late],
    }


def sustained(run: Run) -> Figures:
    """Tracing's cost. Spans are exported late, so a burst would be over before it paid for them."""
    if not run.system.sustained:
        return {}

    def readings() -> tuple[float, float, int]:
        processor = tree_total(run.worker.pid, "cpu_times", "user", "system")
        return time.monotonic(), processor, run.backend.exported() if run.backend.exported else 0

    # So that the measure inherits as many unsent spans as it leaves.
    run.worker.ask("waves", "lead-in", LEAD_IN_SECONDS)
    before = readings()
    turns = run.worker.ask("waves", "sustained", SUSTAINED_SECONDS)
    seconds, processor, exported = (b - a for a, b in zip(before, readings(), strict=True))
    return {
        "sustained_turns_per_second": turns / seconds,
        "processor_ms_per_turn": processor * 1000 / turns,
        "exported_kb_per_turn": exported / 1000 / turns,
    }


# In this order, so that no short measure runs on the store that a long one has filled.
MEASURES: dict[str, Callable[[Run], Figures]] = {
    "latency": latency,
    "throughput": throughput,
    "per-core": per_core,
    "history": history,
    "sustained": sustained,
}


def _p50_ms(seconds: list[float]) -> float:
    return statistics.median(seconds) * 1000


def _rate(workers: list[Worker], name: str) -> float:
    seconds = [_burst(workers, name)]
    if seconds[0] < SHORT_BURST_SECONDS:  # too short to trust by itself
        seconds += [_burst(workers, f"{name}{n}") for n in range(1, SHORT_BURST_REPEATS)]
    return SESSIONS * TURNS_PER_SESSION / statistics.median(seconds)


def _burst(workers: list[Worker], name: str) -> float:
    """The seconds from a common start to the last end, with the sessions dealt out evenly."""
    start = time.monotonic() + NOTICE_SECONDS
    for index, worker in enumerate(workers):
        share = len(range(index, SESSIONS, len(workers)))
        worker.send("burst_at", start, f"{name}-{index}", share)
    return max(float(worker.answer()) for worker in workers) - start
