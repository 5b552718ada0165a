"""The contract that every store keeps. `tests/eventstore/test_contract.py` spells it out."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple

from perdure.eventstore.errors import DamagedLogError
from perdure.eventstore.events import Record

PAGE = 512


class SessionKey(NamedTuple):
    agent: str
    id: str


class Summary(NamedTuple):
    """What lists and the wake-up scan know of a session. It commits with the events behind it."""

    status: str = "idle"
    title: str = ""
    user: str | None = None
    wake_at: int | None = None


class LogInfo(NamedTuple):
    key: SessionKey
    id: str  # random, so that a deleted and reused key matches nothing old
    epoch: int
    head: int
    updated_at: int
    summary: Summary


class Fence(NamedTuple):
    """The right to write one log: void once the log is activated or the store claimed again."""

    log_id: str
    epoch: int
    generation: int


class Checkpoint(NamedTuple):
    """A cache of the state after event `seq`. Losing it loses nothing."""

    seq: int
    version: int
    data: str


class Append(NamedTuple):
    fence: Fence
    expected: int  # the head that the writer decided on; `records` number on from it
    records: Sequence[Record]
    summary: Summary
    checkpoint: Checkpoint | None = None


class Owner(NamedTuple):
    generation: int
    holder: str  # opaque to the store
    alive: bool


class Damage(NamedTuple):
    """One fault in a store. `docs/format.md` explains the kinds."""

    kind: Literal[
        "store", "stray", "missing", "head", "checksum", "event", "replay", "checkpoint", "summary"
    ]
    message: str  # the cause, then the fix
    key: SessionKey | None = None
    seq: int | None = None

    @classmethod
    def of_checkpoint(cls, key: SessionKey, fault: str) -> "Damage":
        fix = "It is only a cache: stop the runtime and delete it, as docs/format.md shows."
        return cls("checkpoint", f"The checkpoint {fault}. {fix}", key)


class EventStore(ABC):
    """One gapless log per session. A write returns only once it is synced."""

    url: str
    """Opens the same store from another process."""

    @abstractmethod
    async def activate(self, key: SessionKey, generation: int) -> LogInfo:
        """Become the log's only writer by raising its epoch. Creates an empty log if need be."""

    @abstractmethod
    async def append(self, append: Append) -> None:
        """Commit all of it or none. Repeating an append that was committed succeeds.

        Raises:
            StoreOwnedError: The fence's generation is over.
            FencedError: Its epoch is over.
            LogDeletedError: The log is gone.
            ConflictError: The log holds other events after `expected`.
        """

    @abstractmethod
    async def delete(self, fence: Fence) -> None:
        """Erase a log and its checkpoint. Safe to repeat."""

    @abstractmethod
    async def describe(self, key: SessionKey) -> LogInfo | None: ...

    @abstractmethod
    async def read(
        self,
        log_id: str,
        *,
        after: int = 0,
        through: int | None = None,
        limit: int = PAGE,
        backward: bool = False,
        types: Collection[str] | None = None,
    ) -> list[Record]:
        """Events with `after < seq <= through`, oldest first unless `backward`."""

    @abstractmethod
    async def find(self, log_id: str, key: str) -> Record | None:
        """The latest event that carries this key."""

    @abstractmethod
    async def checkpoint(self, log_id: str) -> Checkpoint | None: ...

    @abstractmethod
    async def sessions(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        after: SessionKey | None = None,
        limit: int = 100,
    ) -> list[LogInfo]:
        """A page of the logs that hold events, ordered by key."""

    @abstractmethod
    async def due(self, now: int) -> list[SessionKey]:
        """The sessions whose `wake_at` has come."""

    @abstractmethod
    def ownership_lock(self) -> AbstractAsyncContextManager[None]:
        """Makes looking at `owner` and acting on the answer one step, across processes."""

    @abstractmethod
    async def owner(self) -> Owner:
        """The latest claim. It is alive while some process holds it."""

    @abstractmethod
    async def claim(self, holder: str) -> int:
        """Start a new generation, which fences every earlier writer, and return it."""

    @abstractmethod
    async def hold(self, generation: int) -> None:
        """Keep a claim alive until `release`, `close` or the death of this process."""

    @abstractmethod
    async def release(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def hidden_damage(self) -> list[Damage]:
        """The faults that the other reads cannot show or name, such as events of no log.

        It changes nothing, and is safe beside writers.
        """
        return []

    async def scan(
        self,
        log_id: str,
        *,
        after: int,
        through: int,
        backward: bool = False,
        types: Collection[str] | None = None,
    ) -> AsyncIterator[Record]:
        """A whole range, read in pages. A log that is deleted meanwhile is an error.

        So is a missing event, without `types`.
        """
        while after < through:
            page = await self.read(
                log_id, after=after, through=through, backward=backward, types=types
            )
            if types is None:
                _check_gapless(page, range(after + 1, through + 1), backward)
            elif not page:  # which is also how a deleted log reads
                last = await self.read(log_id, after=through - 1, through=through)
                _check_gapless(last, range(through, through + 1), backward)
            for record in page:
                yield record
            if len(page) < PAGE:
                return
            if backward:
                through = page[-1].seq - 1
            else:
                after = page[-1].seq


def _check_gapless(page: list[Record], seqs: range, backward: bool) -> None:
    for index, seq in enumerate((seqs[::-1] if backward else seqs)[:PAGE]):
        if index == len(page) or page[index].seq != seq:
            raise DamagedLogError(
                f"Event {seq} is missing. Unless the session was just deleted, the store is "
                "damaged: restore it from a backup, or delete this session."
            )
