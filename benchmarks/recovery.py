"""From a SIGKILL or a launch to the next committed chunk: `python -m benchmarks.recovery`."""

import argparse
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from rich.console import Console
from rich.table import Table

from tests.runtime.observe import actors
from tests.support import sigkill, tree

ACTOR_TARGET_SECONDS = 2
RESTART_TARGET_SECONDS = 1  # more than a plain start
STEADY_SECONDS = 1  # of streaming before a kill, so that no start-up is still under way
STORE = "store.db"


class Delay(NamedTuple):
    """In seconds. The commit lies between the two."""

    at_least: float
    at_most: float


class Round(NamedTuple):
    session_actor: Delay
    agent_actor: Delay
    plain_start: Delay
    one_open_turn: Delay
    first_of_many: Delay
    last_of_many: Delay


class Driver:
    def __init__(self, folder: Path, *task: object) -> None:
        command = [sys.executable, "-u", "-m", "benchmarks.recovery_driver", folder / STORE, *task]
        self._launched = time.time()
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def from_launch(self, sessions: int = 1) -> list[Delay]:
        return self._delays(sessions, self._launched, self._launched, of_a_new_call=True)

    def from_killing_the_session_actor(self) -> Delay:
        def written(actor: psutil.Process) -> int:
            return actor.io_counters().write_chars

        # The one that has the session is the one that commits.
        before = {actor: written(actor) for actor in actors("SessionActor", self.process.pid)}
        time.sleep(STEADY_SECONDS)
        host = max(before, key=lambda actor: written(actor) - before[actor])
        return self._from_killing(host, of_a_new_call=False)

    def from_killing_the_agent_actor(self) -> Delay:
        time.sleep(STEADY_SECONDS)
        [actor] = actors("AgentActor", self.process.pid)
        # The dead call's last chunks may still be on their way, and are no recovery.
        return self._from_killing(actor, of_a_new_call=True)

    def _from_killing(self, actor: psutil.Process, of_a_new_call: bool) -> Delay:
        killed = time.time()
        sigkill([actor])
        return self._delays(1, killed, time.time(), of_a_new_call)[0]

    def _delays(
        self, sessions: int, start: float, since: float, of_a_new_call: bool
    ) -> list[Delay]:
        question = json.dumps([sessions, since * 1000, of_a_new_call])
        print(question, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            sys.exit("The driver ended before every turn had moved.")
        return [Delay(*(ms / 1000 - start for ms in stamps)) for stamps in json.loads(answer)]


@contextmanager
def launched(folder: Path, *task: object) -> Iterator[Driver]:
    """The block ends with a SIGKILL of the whole tree."""
    driver = Driver(folder, *task)
    with driver.process:
        try:
            yield driver
        finally:
            sigkill(tree(driver.process.pid))


@contextmanager
def copy_of(original: Path) -> Iterator[Path]:
    with TemporaryDirectory(dir=original.parent) as folder:
        shutil.copytree(original, folder, dirs_exist_ok=True)
        os.sync()  # or the runtime's first sync would pay for the copy
        yield Path(folder)


def prepare(folder: Path, sessions: int, open_turns: int) -> Path:
    """The files as a real runtime left them when it was killed."""
    with launched(folder, "fill", sessions, open_turns) as driver:
        driver.from_launch(open_turns)
    return folder


def measure(quiet: Path, crowded: Path, open_turns: int) -> Round:
    with copy_of(quiet) as folder:
        with launched(folder, "talk") as driver:
            [plain_start] = driver.from_launch()
            agent_actor = driver.from_killing_the_agent_actor()
            session_actor = driver.from_killing_the_session_actor()
        with launched(folder) as driver:
            [one_open_turn] = driver.from_launch()
    with copy_of(crowded) as folder, launched(folder) as driver:
        bounds = list(zip(*driver.from_launch(open_turns), strict=True))
    first, last = Delay(*map(min, bounds)), Delay(*map(max, bounds))
    figures = Round(session_actor, agent_actor, plain_start, one_open_turn, first, last)
    print({name: round(n.at_most, 2) for name, n in figures._asdict().items()}, file=sys.stderr)
    return figures


def tabulate(rounds: list[Round], sessions: int, open_turns: int) -> Table:
    def median(name: str, less_plain_start: bool = False) -> str:
        bounds = zip(*(getattr(each, name) for each in rounds), strict=True)
        # Within each round, so that a slow minute of the machine costs both sides alike.
        bases = [each.plain_start.at_least if less_plain_start else 0 for each in rounds]
        low, high = (
            statistics.median(value - base for value, base in zip(values, bases, strict=True))
            for values in bounds
        )
        return f"{low:.2f} to {high:.2f}"

    table = Table("To the next committed chunk, from", "s", "More than a plain start", "Target")
    target = f"under {ACTOR_TARGET_SECONDS} s"
    table.add_row("a SIGKILL of the session actor", median("session_actor"), "", target)
    table.add_row("a SIGKILL of the agent actor", median("agent_actor"), "", target)
    table.add_row("a plain start", median("plain_start"))
    many = f"{open_turns:,} open turns in {sessions:,} sessions"
    target = f"under {RESTART_TARGET_SECONDS} s more"
    for title, name, its_target in [
        ("a start after a SIGKILL of all, 1 open turn", "one_open_turn", target),
        (f"the same, {many}: the first", "first_of_many", target),
        (f"the same, {many}: the last", "last_of_many", ""),
    ]:
        table.add_row(title, median(name), median(name, less_plain_start=True), its_target)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sessions", type=int, default=10_000)
    parser.add_argument("--open-turns", type=int, default=1000)
    options = parser.parse_args()
    if options.rounds < 1 or not 1 <= options.open_turns <= options.sessions:
        parser.error("it takes at least 1 round, and from 1 to --sessions open turns")
    os.environ.pop("RAY_ADDRESS", None)  # the victims must be our own
    # Not the system's temporary folder, which may be in memory, where a sync costs nothing.
    with TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        # A plain start has a store too, so that it does not pay for making one.
        quiet = prepare(Path(folder, "quiet"), 1, 0)
        crowded = prepare(Path(folder, "crowded"), options.sessions, options.open_turns)
        rounds = [measure(quiet, crowded, options.open_turns) for _ in range(options.rounds)]
    Console(width=130).print(
        tabulate(rounds, options.sessions, options.open_turns),
        "A range runs from the chunk's stamp, taken before its commit, to the next stamp.",
        f"Medians of {options.rounds} rounds on {os.cpu_count()} cores, Python "
        f"{platform.python_version()}, Ray {version('ray')}.",
        sep="\n",
    )


main()
