"""perdure with long histories, many sessions and many streams: `python -m benchmarks.scale`."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import uvloop
from rich.console import Console
from rich.table import Table

from benchmarks import machine
from benchmarks.scale import history, launch, memory, streaming
from benchmarks.scale.finding import Finding
from benchmarks.scale.stores import Stores

SOAK_MINUTES = 20

# Memory comes first. PSS splits shared pages, and this process will yet load Ray's libraries.
PARTS: dict[str, Callable[[Stores, argparse.Namespace], list[Finding]]] = {
    "memory": lambda *_: memory.active(),
    "idle": lambda *_: memory.idle(),
    "soak": lambda _, options: memory.soak(options.soak or SOAK_MINUTES),
    "launch": lambda *_: launch.first_turn(),
    "turns": lambda stores, _: uvloop.run(history.late_turns(stores)),
    "wake": lambda stores, _: uvloop.run(history.waking(stores)),
    "pages": lambda stores, _: uvloop.run(history.pages(stores)),
    "commands": lambda stores, _: uvloop.run(history.commands(stores)),
    "streams": lambda _, options: uvloop.run(streaming.streams(options.streams)),
}


def tabulate(findings: list[Finding]) -> Table:
    table = Table("Measure", "Result", "Target", "", "")
    for each in findings:
        value = f"{each.value:,.{0 if abs(each.value) >= 100 else 2}f} {each.unit}"
        verdict = {True: "met", False: "missed", None: ""}[each.met]
        table.add_row(each.measure, value, each.target, verdict, each.detail)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all but the soak"
    )
    parser.add_argument("--soak", type=float, metavar="MINUTES", help="add a soak of this length")
    parser.add_argument("--streams", type=int, default=1000, help="how many sessions stream")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}: choose from {', '.join(PARTS)}")
    if options.streams < 1 or (options.soak or 0) < 0:
        parser.error("--streams and --soak take positive numbers")
    wanted = set(options.parts or PARTS.keys() - {"soak"}) | ({"soak"} if options.soak else set())

    machine.drop_foreign_settings()
    found: dict[str, list[Finding]] = {}
    with machine.scratch() as folder:
        stores = Stores(folder)
        for name in filter(wanted.__contains__, PARTS):
            started = time.monotonic()
            found[name] = PARTS[name](stores, options)
            values = [round(each.value, 2) for each in found[name]]
            print(f"{name} ({time.monotonic() - started:.0f} s): {values}", file=sys.stderr)
    setting = machine.describe("perdure", "ray")
    if options.json:
        parts = {name: [each._asdict() for each in found[name]] for name in found}
        options.json.write_text(json.dumps({"machine": setting, "parts": parts}))
    Console(width=170, highlight=False).print(
        tabulate([each for findings in found.values() for each in findings]),
        ", ".join(f"{name}: {value}" for name, value in setting.items()),
    )


main()
