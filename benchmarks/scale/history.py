"""Whether a long history, or a crowded store, costs anything. Large and small take turns."""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from benchmarks.machine import tree_total
from benchmarks.on_perdure import turn_on
from benchmarks.scale.finding import Finding, ratio
from benchmarks.scale.stores import (
    FEW_SESSIONS,
    MANY_SESSIONS,
    TURNS,
    Stores,
    agent,
    crowd_key,
    opened,
)
from benchmarks.workload import Turn, converse, sqlite_size
from perdure import AsyncRuntime, reading
from perdure.stores import SessionKey

YOUNG_TURNS = 10
YOUNG_SESSIONS = 30
WAKES = 15
IDLE_SECONDS = 0.2
RELEASE_SECONDS = 4 * IDLE_SECONDS  # for the session's actor to let go, and then the agent's
READS = 50
COMMAND_RUNS = 5
OLD = f"{TURNS['old']:,}"


async def late_turns(stores: Stores) -> list[Finding]:
    path = await stores.with_long_session()
    tenth: list[float] = []
    costs: defaultdict[str, list[tuple[float, float, float]]] = defaultdict(list)
    async with AsyncRuntime([agent], store=path) as runtime:
        turn = turn_on(runtime, agent)
        await _one_turn(turn, "old")
        for number in range(YOUNG_SESSIONS):
            # A new one each time, so that the young session stays young.
            young = f"young-{number}"
            tenth.append((await converse(turn, young, range(YOUNG_TURNS)))[-1] * 1000)
            for _ in range(YOUNG_TURNS):
                for side, session in [("old", "old"), ("young", young)]:
                    costs[side].append(await _costs_of_a_turn(turn, session, path))
    # A store grows by whole pages, so only the mean of its growth says anything.
    averages = (statistics.median, statistics.mean, statistics.median)
    (ms, stored, written), (young_ms, young_stored, young_written) = (
        [
            average(each)
            for average, each in zip(averages, zip(*costs[side], strict=True), strict=True)
        ]
        for side in ("old", "young")
    )
    title = f"Turn {OLD} against turns {YOUNG_TURNS + 1} to {2 * YOUNG_TURNS}"
    return [
        ratio(f"{title}: time", ms, young_ms, "ms").at_most(1.2),
        ratio(f"{title}: bytes stored", stored, young_stored, "kB").at_most(1.2),
        ratio(f"{title}: bytes sent to the disk", written, young_written, "kB").at_most(1.2),
        ratio(
            f"Turn {OLD} against turn {YOUNG_TURNS}: time", ms, statistics.median(tenth), "ms"
        ).at_most(1.2),
    ]


async def waking(stores: Stores) -> list[Finding]:
    """A whole turn, so that the agent's actor has to rebuild its context too."""
    path = await stores.with_long_session()
    async with AsyncRuntime([agent], store=path, idle_seconds=IDLE_SECONDS) as runtime:
        turn = turn_on(runtime, agent)
        await asyncio.gather(*(converse(turn, f"warm-up-{n}", range(5)) for n in range(8)))
        wakes = (partial(_one_turn, turn, session) for session in TURNS)
        woken = await _medians_ms(WAKES, *wakes, pause=RELEASE_SECONDS)
    return [ratio(f"A turn that wakes a session of {OLD} turns", *woken, "ms").at_most(2)]


async def pages(stores: Stores) -> list[Finding]:
    """Through what `snapshot` and `sessions` call, since reading needs no runtime."""
    large_path, small_path = await stores.with_many_sessions()
    async with opened(large_path) as large, opened(small_path) as small:
        last_pages = (partial(reading.snapshot, large, SessionKey(agent.name, id)) for id in TURNS)
        last_page = await _medians_ms(READS, *last_pages)
        listing = await _medians_ms(
            READS,
            partial(reading.list_sessions, large, None, crowd_key(MANY_SESSIONS // 2), 100),
            partial(reading.list_sessions, small, None, crowd_key(FEW_SESSIONS // 4), 100),
        )
    return [
        ratio(f"The last page of {OLD} turns", *last_page, "ms").at_most(2),
        ratio(f"A page amid {MANY_SESSIONS:,} sessions", *listing, "ms").at_most(2),
    ]


async def commands(stores: Stores) -> list[Finding]:
    """From launch to exit, on the large store."""
    path, _ = await stores.with_many_sessions()

    async def run(command: str) -> None:
        arguments = [sys.executable, "-m", "perdure", *command.split(), "--store", str(path)]
        await asyncio.to_thread(subprocess.run, arguments, capture_output=True, check=True)

    names = ["sessions", "show old", "events old"]
    times = await _medians_ms(COMMAND_RUNS, *(partial(run, name) for name in names))
    return [
        Finding(f"perdure {name.split()[0]}", ms / 1000, "s").at_most(1)
        for name, ms in zip(names, times, strict=True)
    ]


async def _one_turn(turn: Turn, session: str) -> float:
    """Its number only tells the model to insist on a full window."""
    [seconds] = await converse(turn, session, range(YOUNG_TURNS, YOUNG_TURNS + 1))
    return seconds


async def _costs_of_a_turn(turn: Turn, session: str, store: Path) -> tuple[float, float, float]:
    """Its ms, and the kB that it adds to the store and that all processes write for it."""

    def kilobytes() -> tuple[float, float]:
        written = tree_total(os.getpid(), "io_counters", "write_bytes")
        return sqlite_size(store) / 1000, written / 1000

    stored, written = kilobytes()
    ms = await _one_turn(turn, session) * 1000
    now_stored, now_written = kilobytes()
    return ms, now_stored - stored, now_written - written


async def _medians_ms(
    rounds: int, *actions: Callable[[], Awaitable[object]], pause: float = 0
) -> list[float]:
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds):
        for action, its_times in zip(actions, times, strict=True):
            await asyncio.sleep(pause)
            started = time.perf_counter()
            await action()
            its_times.append((time.perf_counter() - started) * 1000)
    return [statistics.median(each) for each in times]
