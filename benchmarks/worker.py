"""One system in a process of its own: `python -m benchmarks.worker MODULE:FUNCTION STORE`.

It answers each line of JSON on its input with one, and closes the system at the input's end.
"""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

import uvloop

from benchmarks import workload
from benchmarks.workload import Turn


class Worker:
    """The handle on such a process."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.pid = process.pid
        self._process = process

    def ask(self, task: str, *arguments: object) -> Any:
        self.send(task, *arguments)
        return self.answer()

    def send(self, task: str, *arguments: object) -> None:
        print(json.dumps([task, *arguments]), file=self._process.stdin, flush=True)

    def answer(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"This ended without an answer: {self._process.args}")
        return json.loads(line)


@contextlib.contextmanager
def warm_worker(form: str, store: str, variables: Mapping[str, str] = {}) -> Iterator[Worker]:
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.worker", form, store],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **variables},
        text=True,
    ) as process:
        worker = Worker(process)
        worker.ask("burst", f"warm-up-{worker.pid}", workload.WARM_UP_SESSIONS)
        yield worker


async def converse(turn: Turn, session: str, start: int, stop: int) -> list[float]:
    return await workload.converse(turn, session, range(start, stop))


async def burst_at(turn: Turn, start: float, name: str, sessions: int) -> float:
    """Returns when it ended. All processes read the same monotonic clock."""
    await asyncio.sleep(start - time.monotonic())
    await workload.burst(turn, name, sessions)
    return time.monotonic()


TASKS: dict[str, Any] = {
    task.__name__: task for task in (converse, burst_at, workload.burst, workload.waves)
}


async def serve(form: str, store: str) -> None:
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # so that nothing a library prints is taken for an answer
        async with resolve_name(form)(store) as turn:
            while line := await asyncio.to_thread(sys.stdin.readline):
                task, *arguments = json.loads(line)
                print(json.dumps(await TASKS[task](turn, *arguments)), file=answers, flush=True)


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
