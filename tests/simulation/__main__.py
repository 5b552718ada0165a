"""Runs seeded histories on every core. With --seed, runs one and prints its logs."""

import argparse
import gc
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.history import History

BATCH = 50
SHOWN_FAILURES = 10


def run(seed):
    history = History(seed)
    try:
        return history, history.run()
    except Exception:
        return history, [traceback.format_exc()]


def run_batch(seeds):
    failures, counts = {}, Counter()
    for seed in seeds:
        history, problems = run(seed)
        counts += history.faults.struck
        counts["events"] += sum(log.info.head for log in history.checker.logs.values())
        if problems:
            failures[seed] = problems[0]
    return failures, counts


def _collect_less():
    gc.freeze()
    gc.set_threshold(20_000)


def run_many(seeds):
    start, failures, counts = time.monotonic(), {}, Counter()
    batches = [seeds[at : at + BATCH] for at in range(0, len(seeds), BATCH)]
    with ProcessPoolExecutor(initializer=_collect_less) as pool:
        for failed, counted in pool.map(run_batch, batches):
            for seed, problem in list(failed.items())[: max(SHOWN_FAILURES - len(failures), 0)]:
                print(f"{problem}\n    python -m tests.simulation --seed {seed}", flush=True)
            failures |= failed
            counts += counted
    print(", ".join(f"{count:,} {kind}" for kind, count in sorted(counts.items())))
    print(f"{len(seeds):,} histories, {len(failures)} failed, {time.monotonic() - start:.0f} s")
    return failures


def run_one(seed):
    history, problems = run(seed)
    for log in history.checker.logs.values():
        print(f"Session {log.info.key.id}, log {log.info.id}")
        for each in log.records:
            print(f"{each.seq:4} {each.at % 10**7 / 1000:8.3f} {each.type:22} {each.data:.160}")
    print(dict(history.faults.struck), *problems, sep="\n")
    return problems


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--histories", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first of their seeds")
    parser.add_argument("--seed", type=int)
    given = parser.parse_args()
    if given.seed is not None:
        sys.exit(bool(run_one(given.seed)))
    sys.exit(bool(run_many(range(given.first, given.first + given.histories))))
