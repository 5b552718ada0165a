"""The contract that every store keeps. `perdure.testing.contract` spells it out."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.events import Record
from perdure.eventstore.locks import exclusive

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


class Change(NamedTuple):
    stamp: int  # its place in the order of all changes
    log: LogInfo


class Census(NamedTuple):
    agent: str
    status: str
    sessions: int
    oldest: int  # the earliest `updated_at` among them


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
    """Opens the same store from another process. It may hold a password: show `name` instead."""

    local = True
    """Whether only one machine can reach it, so that all actors have to run there."""

    annex: Path | None = None
    """A folder beside it, for files that belong with it. It may not exist yet."""

    @property
    def name(self) -> str:
        return without_secrets(self.url)

    @abstractmethod
    async def open(self, *, create: bool) -> None:
        """Refuse what is no store, or is a newer release's. With `create`, make one if need be."""

    @abstractmethod
    async def activate(self, key: SessionKey, generation: int) -> LogInfo:
        """Become the log's only writer by raising its epoch. Creates an empty log if need be."""

    @abstractmethod
    async def append(self, append: Append) -> int | None:
        """Commit all of it or none. Repeating an append that was committed succeeds.

        A store that groups its commits returns how many shared this one's sync.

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
    async def insert(
        self,
        log: LogInfo,
        records: Sequence[Record],
        checkpoint: Checkpoint | None = None,
        *,
        replace: bool = False,
    ) -> None:
        """Store a whole log as it is given, all of it or none, in place of an empty one.

        Raises:
            ConflictError: Another key's log has its id, or its key has events and `replace` is off.
        """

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
    async def changes(self, after: int, limit: int = 100) -> list[Change]:
        """The logs that have gained events, each once, by rising stamp from beyond `after`.

        A commit that this call does not show gets a higher stamp than any that it does. So a
        reader that goes on from the last stamp misses nothing, however long a commit takes.
        """

    @abstractmethod
    async def notes(self, names: Collection[str]) -> dict[str, str]:
        """Those of these notes that exist. A note is a small named text outside every log."""

    @abstractmethod
    async def note_names(self, prefix: str, *, after: str = "", limit: int = 100) -> list[str]:
        """A page of the names that start with `prefix`, in order."""

    @abstractmethod
    async def write_notes(self, notes: Mapping[str, str | None]) -> None:
        """Commit all of them or none. None removes one."""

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

    async def census(self, statuses: Collection[str]) -> list[Census]:
        """How many sessions of each agent have each of these statuses, where any have."""
        found: dict[tuple[str, str], Census] = {}
        after = None
        while page := await self.sessions(after=after, limit=PAGE):
            after = page[-1].key
            for log in page:
                if (group := (log.key.agent, log.summary.status))[1] in statuses:
                    *_, count, oldest = found.get(group) or Census(*group, 0, log.updated_at)
                    found[group] = Census(*group, count + 1, min(oldest, log.updated_at))
        return list(found.values())

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        """Excludes all others who ask for this name, which is of letters, digits and hyphens.

        The wait has no limit and can be cancelled. The death of the holder's process frees it.
        """
        if self.annex is None:
            raise StoreError(f"The store {self.name} has no locks. Give the sandbox a guard.")
        (folder := self.annex / "locks").mkdir(parents=True, exist_ok=True)
        async with exclusive(folder / name, None):
            yield

    async def size(self) -> int | None:
        """The bytes that the store takes, if it can tell."""
        return None

    async def scrub(self) -> None:
        """Do what can be done so that deleted logs stay in no journal or free space."""
        return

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
    ) -> AsyncGenerator[Record, None]:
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


async def current_log(store: EventStore, key: SessionKey, log_id: str) -> LogInfo | None:
    """That log, unless it was deleted. Its session's id may have passed to another since."""
    log = await store.describe(key)
    return log if log and log.id == log_id else None


async def notes_under(store: EventStore, prefix: str) -> AsyncIterator[tuple[str, str]]:
    """Names and values, in the order of the names."""
    after = ""
    while names := await store.note_names(prefix, after=after):
        for note in sorted((await store.notes(names)).items()):
            yield note
        after = names[-1]


def without_secrets(url: str) -> str:
    """A password may be in the query too, and as people type one it may hold `@`, `/` or `?`."""
    scheme, _, rest = url.partition("://")
    if rest.startswith("/") and scheme in ("sqlite", "file"):
        return url
    rest = re.split(r"[?&][\w-]+=", rest)[0]
    return f"{scheme}://{rest.rpartition('@')[2] if '@' in rest or '@' not in url else '…'}"


def check_numbering(records: Sequence[Record], after: int) -> None:
    seqs = [record.seq for record in records]
    if not seqs or seqs != list(range(after + 1, after + 1 + len(seqs))):
        raise ValueError(f"An append after event {after} cannot hold events {seqs}.")


def _check_gapless(page: list[Record], seqs: range, backward: bool) -> None:
    for index, seq in enumerate((seqs[::-1] if backward else seqs)[:PAGE]):
        if index == len(page) or page[index].seq != seq:
            raise DamagedLogError(
                f"Event {seq} is missing. Unless the session was just deleted, the store is "
                "damaged: restore it from a backup, or delete this session."
            )
