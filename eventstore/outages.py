"""Riding out a server's restart or failover."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

RETRY_SECONDS = 0.2


async def ride_out(
    attempt: Callable[[], Awaitable[T]], passes: Callable[[Exception], bool], seconds: float
) -> T:
    """Repeats the attempt while its error is one that passes, for so long after the first."""
    deadline = None
    while True:
        try:
            return await attempt()
        except Exception as error:
            if not passes(error) or (deadline and time.monotonic() > deadline):
                raise
        # The first retry is at once: often only a pooled connection was stale.
        await asyncio.sleep(RETRY_SECONDS if deadline else 0)
        deadline = deadline or time.monotonic() + seconds
