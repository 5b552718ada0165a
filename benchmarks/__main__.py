"""Run every system side by side: `python -m benchmarks [--rounds N]`."""

import argparse
import asyncio
import json
import os
import platform
import statistics
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.table import Table

from benchmarks.workload import measure, measure_growth

SYSTEMS = {
    "perdure": "benchmarks.on_perdure:system",
    "LangGraph": "benchmarks.on_langgraph:usual",
    "LangGraph, bare, async": "benchmarks.on_langgraph:bare_async",
    "LangGraph, bare, blocking": "benchmarks.on_langgraph:bare_blocking",
}
GROWTH_MARKS = [100, 200, 400]
Figures = dict[str, float]


async def run_here(system: str, growth: bool) -> Figures:
    # Not the system's temporary folder, which may be in memory, where a sync costs nothing.
    with TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        store = Path(folder, "store.db")
        async with resolve_name(SYSTEMS[system])(store) as turn:
            if growth:
                return await measure_growth(turn, store, GROWTH_MARKS)
            return await measure(turn)


def run_apart(system: str, *flags: str) -> Figures:
    command = [sys.executable, "-m", "benchmarks", "--only", system, *flags]
    figures: Figures = json.loads(subprocess.check_output(command))
    print(f"{system}: { ({name: round(n, 1) for name, n in figures.items()}) }", file=sys.stderr)
    return figures


def compare(rounds: int) -> None:
    # Interleaved, so that a slow minute of the machine costs every system alike.
    runs = [{system: run_apart(system) for system in SYSTEMS} for _ in range(rounds)]
    p50 = {s: statistics.median(run[s]["p50_ms"] for run in runs) for s in SYSTEMS}
    rate = {s: statistics.median(run[s]["turns_per_second"] for run in runs) for s in SYSTEMS}
    marks = " / ".join(map(str, GROWTH_MARKS))
    table = Table("", "p50, ms", "perdure's", "turns/s", "perdure's", f"kB a turn, to {marks}")
    for system in SYSTEMS:
        table.add_row(
            system,
            f"{p50[system]:.1f}",
            f"{p50['perdure'] / p50[system]:.2f} times",
            f"{rate[system]:.0f}",
            f"{rate['perdure'] / rate[system]:.1f} times",
            " / ".join(f"{size / 1000:.1f}" for size in run_apart(system, "--growth").values()),
        )
    Console(width=120).print(
        table,
        f"Medians of {rounds} rounds on {os.cpu_count()} cores, Python "
        f"{platform.python_version()}, Ray {version('ray')}, LangGraph {version('langgraph')}.",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=SYSTEMS, help="run one system once, and print JSON")
    parser.add_argument("--growth", action="store_true", help="with --only: measure storage")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(asyncio.run(run_here(options.only, options.growth))))
    else:
        compare(options.rounds)


main()
