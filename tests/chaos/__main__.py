"""Send SIGKILL and SIGSTOP to a busy perdure, and check that nothing is lost, repeated or stuck."""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos import checker, journal
from tests.chaos.run import FAULTS, run
from tests.chaos.system import BrokenError


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--clients", type=int, default=8, help="half of them use HTTP")
    parser.add_argument("--cluster", action="store_true", help="on PostgreSQL and several nodes")
    parser.add_argument(
        "--seed",
        type=int,
        default=random.randrange(10**6),
        help="fixes the order of the faults, but not the moments at which they land",
    )
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the evidence")
    options = parser.parse_args()
    if options.faults < 1 or options.clients < 2:
        parser.error("it takes at least 1 fault and 2 clients")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists")
    return options


def main():
    options = parse_options()
    # The default would end this process alone, and leave its victims stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    os.environ.pop("RAY_ADDRESS", None)  # the victims must be our own
    folder = (options.keep or Path(tempfile.mkdtemp(prefix="perdure-chaos-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Seed {options.seed}, evidence in {folder}", flush=True)

    started, broken = time.monotonic(), False
    try:
        run(folder, options.faults, options.seed, options.clients, options.cluster)
    except BrokenError as error:
        print(broken := f"The run broke off. {error}")
    delivered = Counter(fault["name"] for fault in journal.read(folder / FAULTS))
    print(f"\n{delivered.total()} faults in {time.monotonic() - started:.0f} s")
    checker.print_counts(delivered)
    if not checker.report(folder) or broken:
        sys.exit(f"FAILED with seed {options.seed}. The evidence is in {folder}. {broken or ''}")
    if not options.keep:
        shutil.rmtree(folder)


main()
