"""Group commit, and group reads: whatever queues during one round trip shares the next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import accumulate
from typing import Generic, TypeVar

from perdure.eventstore.errors import StoreError
from perdure.eventstore.store import Append

T = TypeVar("T")
R = TypeVar("R")

GROUP_CHARS = 2**24  # a server hangs up on too long a message, which would fail the whole group


class Batcher(Generic[T, R]):
    """Runs one batch at a time and never waits on a timer, so a lone caller pays nothing.

    `run` returns a result or an exception for each item. If it raises, it must have done
    nothing: the batch is halved and run again until the items at fault stand alone. A plain
    `StoreError` is no item's fault, and fails them all.
    """

    def __init__(
        self, run: Callable[[list[T]], Awaitable[Sequence[R | Exception]]], limit: int
    ) -> None:
        self.latest_size = 0
        self._run = run
        self._limit = limit
        self._waiting: list[tuple[T, asyncio.Future[R], int]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: T, chars: int = 0) -> asyncio.Future[R]:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future, chars))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return future

    async def finish(self) -> None:
        if self._task is not None:
            await asyncio.shield(self._task)

    async def _drain(self) -> None:
        while batch := self._next_batch():
            results = await self._results([item for item, _, _ in batch])
            self.latest_size = len(batch)
            for (_, future, _), result in zip(batch, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    def _next_batch(self) -> list[tuple[T, asyncio.Future[R], int]]:
        totals = accumulate(chars for _, _, chars in self._waiting[: self._limit])
        batch = self._waiting[: sum(total <= GROUP_CHARS for total in totals) or 1]
        del self._waiting[: len(batch)]
        return batch

    async def _results(self, items: list[T]) -> Sequence[R | Exception]:
        try:
            return await self._run(items)
        except Exception as error:
            if len(items) == 1 or type(error) is StoreError:
                return [error] * len(items)
        half = len(items) // 2
        return [*await self._results(items[:half]), *await self._results(items[half:])]


def chars_of(append: Append) -> int:
    return sum(len(each.data) for each in (*append.records, append.checkpoint) if each)
