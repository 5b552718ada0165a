"""The PSS of a driver and its embedded runtime, read from outside."""

import statistics
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from benchmarks import on_perdure
from benchmarks.machine import scratch, tree_total
from benchmarks.scale.finding import Finding
from benchmarks.worker import Worker, warm_worker
from benchmarks.workload import SESSIONS, Turn
from perdure import AsyncRuntime
from perdure.runtime import IDLE_SECONDS

DEFAULTS = "benchmarks.on_perdure:system"
ACTIVE_TURNS = 30
IDLE_SESSIONS = 64 * SESSIONS
SHORT_IDLE_SECONDS = 1
SOAK_SAMPLES = 240
# Until sessions leave memory as fast as new ones come, it has every reason to grow.
SOAK_SETTLE_SECONDS = 4 * IDLE_SECONDS


@asynccontextmanager
async def forgetful(store: str) -> AsyncIterator[Turn]:
    agent = on_perdure.agent
    async with AsyncRuntime([agent], store=store, idle_seconds=SHORT_IDLE_SECONDS) as runtime:
        yield on_perdure.turn_on(runtime, agent)


def active() -> list[Finding]:
    with _runtime(DEFAULTS) as worker:
        _, samples = _watch(worker, 0.5, "burst", "active", SESSIONS, ACTIVE_TURNS)
        peak = max(megabytes for _, megabytes in samples)
        resting = _kb_per_session(worker, "resting")
    return [
        Finding(f"PSS with {SESSIONS} active sessions, at its peak", peak, "MB").at_most(700),
        Finding(f"PSS of a session in its first {IDLE_SECONDS:g} s of rest", resting, "kB"),
    ]


def idle() -> list[Finding]:
    """Python keeps much of what it frees, so only a later crowd shows what sessions hold."""
    with _runtime(f"{__name__}:forgetful") as worker:
        for crowd in ("first", "second"):
            _kb_per_session(worker, crowd, rest=4 * SHORT_IDLE_SECONDS)
        held = _kb_per_session(worker, "third", rest=4 * SHORT_IDLE_SECONDS)
    detail = f"the growth over {IDLE_SESSIONS:,} more; under 1 is noise"
    return [Finding("PSS of an idle session", held, "kB", "none", held < 1, detail)]


def soak(minutes: float) -> list[Finding]:
    """Waves of new sessions, as fast as they go."""
    seconds = minutes * 60
    with _runtime(DEFAULTS) as worker:
        turns, samples = _watch(worker, max(1, seconds / SOAK_SAMPLES), "waves", "soak", seconds)
    settled = [mb for at, mb in samples if at >= min(SOAK_SETTLE_SECONDS, seconds / 2)]
    quarter = max(1, len(settled) // 4)
    early, late = statistics.median(settled[:quarter]), statistics.median(settled[-quarter:])
    return [
        Finding(
            f"PSS over a soak of {minutes:g} minutes: the end against the start",
            late / early,
            "times",
            detail=f"{late:.0f} against {early:.0f} MB, {turns:,} turns",
            series=tuple((at / 60, megabytes) for at, megabytes in samples),
        ).at_most(1.05)
    ]


@contextmanager
def _runtime(form: str) -> Iterator[Worker]:
    with scratch() as folder, warm_worker(form, str(folder / "store.db")) as worker:
        yield worker


def _megabytes(worker: Worker) -> float:
    return tree_total(worker.pid, "memory_full_info", "pss") / 1e6


def _watch(worker: Worker, every: float, *task: Any) -> tuple[Any, list[tuple[float, float]]]:
    """The task's answer, and the MB at each second of a sample."""
    started, samples = time.monotonic(), []
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(worker.ask, *task)
        while True:
            samples.append((time.monotonic() - started, _megabytes(worker)))
            if answer.done():
                return answer.result(), samples
            wait([answer], every)


def _kb_per_session(worker: Worker, name: str, rest: float = 0) -> float:
    before = _megabytes(worker)
    for wave in range(IDLE_SESSIONS // SESSIONS):
        worker.ask("burst", f"{name}-{wave}", SESSIONS, 1)
    time.sleep(rest)
    return (_megabytes(worker) - before) * 1000 / IDLE_SESSIONS
