"""Writing and reading logs in few words."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any

from perdure.eventstore.events import Record
from perdure.eventstore.store import (
    Append,
    Checkpoint,
    EventStore,
    Fence,
    LogInfo,
    SessionKey,
    Summary,
)

IDLE = Summary()


def record(seq: int, **fields: Any) -> Record:
    plain = Record(seq, "note", 1, 1000 + seq, "turn", "run", None, f'{{"n":{seq}}}')
    return plain._replace(**fields)


def seqs(records: Iterable[Record]) -> list[int]:
    return [each.seq for each in records]


def keys(logs: Iterable[LogInfo]) -> list[tuple[str, ...]]:
    return [tuple(log.key) for log in logs]


def together(*calls: Awaitable[Any]) -> Awaitable[list[Any]]:
    """Calls made in one step of the loop, which a store may serve as one batch."""
    return asyncio.gather(*calls, return_exceptions=True)


def kinds(results: Iterable[object]) -> list[object]:
    """The class of each error, and None for each success."""
    return [type(each) if isinstance(each, BaseException) else None for each in results]


class Writer:
    """One activation of a log, which keeps track of its head."""

    def __init__(self, store: EventStore, log: LogInfo, generation: int) -> None:
        self.store = store
        self.key = log.key
        self.id = log.id
        self.head = log.head
        self.fence = Fence(log.id, log.epoch, generation)

    def next(
        self,
        count: int = 1,
        *,
        summary: Summary = IDLE,
        checkpoint: Checkpoint | None = None,
        **fields: Any,
    ) -> Append:
        """The append that would come next."""
        records = [record(self.head + 1 + n, **fields) for n in range(count)]
        return Append(self.fence, self.head, records, summary, checkpoint)

    async def write(self, count: int = 1, **options: Any) -> Append:
        append = self.next(count, **options)
        await self.store.append(append)
        self.head += count
        return append

    async def read(self, **options: Any) -> list[Record]:
        return await self.store.read(self.id, **options)

    async def scan(self, **options: Any) -> list[Record]:
        options = {"after": 0, "through": self.head, **options}
        return [each async for each in self.store.scan(self.id, **options)]


async def activate(store: EventStore, id: str = "chat", agent: str = "helper") -> Writer:
    generation = (await store.owner()).generation
    return Writer(store, await store.activate(SessionKey(agent, id), generation), generation)


async def written(
    store: EventStore, id: str = "chat", count: int = 1, *, agent: str = "helper", **options: Any
) -> Writer:
    writer = await activate(store, id, agent)
    await writer.write(count, **options)
    return writer


async def described(store: EventStore, key: SessionKey) -> LogInfo:
    log = await store.describe(key)
    assert log is not None
    return log
