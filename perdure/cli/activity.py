"""Keeping the screen moving while something is awaited."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from rich.text import Text

from perdure.cli.transcript import Transcript

T = TypeVar("T")

FRAME_SECONDS = 1 / 25
SPIN_SECONDS = 0.1

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


async def drawing(
    transcript: Transcript, work: Coroutine[Any, Any, T], label: Callable[[], str]
) -> T:
    """Await `work`, drawing at a steady rate however fast its events come."""
    async with running(work) as task:
        while not task.done():
            spinner = _SPINNER[int(time.monotonic() / SPIN_SECONDS) % len(_SPINNER)]
            transcript.draw(Text.assemble((spinner, "cyan"), (f" {label()} ", "dim")))
            await asyncio.wait([task], timeout=FRAME_SECONDS)
        return task.result()


@asynccontextmanager
async def running(work: Awaitable[T]) -> AsyncIterator[asyncio.Future[T]]:
    """A task that does not outlive the block. Unlike a task group's, its errors stay unwrapped."""
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
