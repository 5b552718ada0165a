"""The benchmark turn on every system, side by side: `python -m benchmarks`."""

import argparse
import json
import shutil
import statistics
import sys
import time
from pathlib import Path

from benchmarks import machine, report
from benchmarks.backends import Backends
from benchmarks.measures import MEASURES, Figures, Run
from benchmarks.systems import SYSTEMS, System, versions
from benchmarks.worker import warm_worker

SLOW_HISTORY_SECONDS = 10


def run_once(system: System, backends: Backends, measures: list[str]) -> Figures:
    started, figures = time.monotonic(), {}
    with (
        backends.new(system.backend) as backend,
        warm_worker(system.form, backend.address, backend.variables) as worker,
    ):
        for name in measures:
            figures |= MEASURES[name](Run(system, backend, worker))
    brief = {name: round(n, 1) for name, n in figures.items() if isinstance(n, float)}
    print(f"{system.title} ({time.monotonic() - started:.0f} s): {brief}", file=sys.stderr)
    return figures


def compare(names: list[str], measures: list[str], rounds: int, patient: bool) -> list[Figures]:
    runs: dict[str, list[Figures]] = {name: [] for name in names}
    with Backends() as backends:
        for number in range(rounds):
            # Interleaved, and back and forth, so that a slow minute costs every system alike.
            for name in names[:: -1 if number % 2 else 1]:
                spent = sum(runs[name][0].get("ms_by_turn", ())) / 1000 if number else 0
                skipped = "history" if spent > SLOW_HISTORY_SECONDS and not patient else None
                wanted = [each for each in MEASURES if each in measures and each != skipped]
                if wanted:
                    runs[name].append(run_once(SYSTEMS[name], backends, wanted))
    return [
        {"name": name, **SYSTEMS[name]._asdict(), **medians(runs[name]), "rounds": runs[name]}
        for name in names
    ]


def medians(runs: list[Figures]) -> Figures:
    found: Figures = {}
    for name, first in runs[0].items():
        values = [run[name] for run in runs if name in run]
        if isinstance(first, list):
            found[name] = [statistics.median(each) for each in zip(*values, strict=True)]
        else:
            found[name] = statistics.median(values)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument(
        "--patient",
        action="store_true",
        help=f"repeat the long conversation even where it takes over {SLOW_HISTORY_SECONDS} s",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("it takes at least 1 round")
    names = list(dict.fromkeys(options.systems))
    if not shutil.which("temporal"):
        print("Without `temporal` on the path, Temporal is left out.", file=sys.stderr)
        names = [name for name in names if SYSTEMS[name].backend != "temporal"]
    machine.drop_foreign_settings()
    rows = compare(names, options.measures, options.rounds, options.patient)
    results = {"rounds": options.rounds, "machine": versions(names), "systems": rows}
    if options.json:
        options.json.write_text(json.dumps(results))
    report.show(results)


main()
