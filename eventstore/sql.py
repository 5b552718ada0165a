"""The store contract in SQL. A subclass supplies connections, write transactions and locks."""

import asyncio
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from itertools import groupby
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Executable,
    and_,
    bindparam,
    delete,
    func,
    insert,
    or_,
    select,
    text,
    tuple_,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from perdure.eventstore import integrity
from perdure.eventstore.batching import Batcher, chars_of
from perdure.eventstore.errors import (
    ConflictError,
    DamagedLogError,
    FencedError,
    LogDeletedError,
    taken_over,
)
from perdure.eventstore.events import Record
from perdure.eventstore.store import (
    PAGE,
    Append,
    Census,
    Change,
    Checkpoint,
    Damage,
    EventStore,
    Fence,
    LogInfo,
    Owner,
    SessionKey,
    Summary,
    check_numbering,
)
from perdure.eventstore.tables import checkpoints, events, logs, notes, owner

WRITES_PER_TRANSACTION = 512
LOOKUPS_PER_QUERY = 64

Activation = tuple[SessionKey, int]

GENERATION = select(owner.c.generation)
_REMOVE_NOTE = delete(notes).where(notes.c.name == bindparam("name"))
_WRITE_NOTE = text("""
    INSERT INTO perdure_notes VALUES (:name, :value)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value""")

LOG_COLUMNS = "agent, session_id, id, epoch, head, updated_at, status, title, user_id, wake_at"


class SqlStore(EventStore):
    def __init__(self) -> None:
        self._appends = Batcher(self._append_all, WRITES_PER_TRANSACTION)
        self._activations = Batcher(self._activate_all, LOOKUPS_PER_QUERY)
        self._descriptions = Batcher(self._describe_all, LOOKUPS_PER_QUERY)
        self._finds = Batcher(self._find_all, LOOKUPS_PER_QUERY)
        self._reads: set[asyncio.Task[Sequence[Any]]] = set()

    @abstractmethod
    def _writing(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """A transaction that is synced when the block ends."""

    @abstractmethod
    async def _read(
        self, statement: Executable, parameters: Mapping[str, Any] | None
    ) -> Sequence[Any]:
        """The rows of one read."""

    # Every turn runs these four, so each dialect has them in its own SQL, straight to its driver:
    # executing through SQLAlchemy would take longer than the sync.

    @abstractmethod
    async def _activate_all(self, batch: list[Activation]) -> Sequence[LogInfo | Exception]: ...

    @abstractmethod
    async def _describe_all(self, keys: list[SessionKey]) -> Sequence[LogInfo | None]: ...

    @abstractmethod
    async def _append_all(self, batch: list[Append]) -> Sequence[Exception | None]: ...

    @abstractmethod
    async def _rows_with_keys(self, wanted: list[tuple[int, str]]) -> Iterable[tuple[Any, ...]]:
        """The events that have one of these pairs of log id and key."""

    @abstractmethod
    async def _is_held(self, generation: int) -> bool: ...

    async def _query(
        self, statement: Executable, parameters: Mapping[str, Any] | None = None
    ) -> Sequence[Any]:
        # Reads are short, so let each finish. Cancelled, SQLAlchemy discards the connection, and
        # cancelled twice it abandons that half-way.
        self._reads.add(read := asyncio.create_task(self._read(statement, parameters)))
        read.add_done_callback(self._reads.discard)
        return await asyncio.shield(read)

    async def activate(self, key: SessionKey, generation: int) -> LogInfo:
        return await self._activations.submit((key, generation))

    async def append(self, append: Append) -> int:
        check_numbering(append.records, append.expected)
        await self._appends.submit(append, chars_of(append))
        return self._appends.latest_size

    async def _explain_refusal(self, append: Append) -> Exception | None:
        """Why the fence refused an append, or None if it is a repeat of one that was committed."""
        log_id, epoch, generation = append.fence
        if (await self._query(GENERATION))[0].generation != generation:
            return taken_over()
        rows = await self._query(select(logs.c.epoch, logs.c.head).where(logs.c.id == log_id))
        if not rows:
            return LogDeletedError(f"Log {log_id} was deleted.")
        if rows[0].epoch != epoch:
            return FencedError(f"Log {log_id} has a newer writer.")
        stored = await self.read(log_id, after=append.expected, limit=len(append.records))
        if stored == list(append.records):
            return None
        return ConflictError(f"Log {log_id} ends at event {rows[0].head}, not {append.expected}.")

    async def delete(self, fence: Fence) -> None:
        async with self._writing() as connection:
            epoch = await _erase(connection, fence.log_id)
            # Checked afterwards, when the log's row is locked.
            if await connection.scalar(GENERATION) != fence.generation:
                raise taken_over()
            if epoch not in (None, fence.epoch):
                raise FencedError(f"Log {fence.log_id} has a newer writer.")

    async def insert(
        self,
        log: LogInfo,
        records: Sequence[Record],
        checkpoint: Checkpoint | None = None,
        *,
        replace: bool = False,
    ) -> None:
        check_numbering(records, log.head - len(records))
        same_key = and_(logs.c.agent == log.key.agent, logs.c.session_id == log.key.id)
        rivals = select(logs).where(or_(same_key, logs.c.id == log.id)).with_for_update()
        async with self._writing() as connection:
            for rival in map(log_info, (await connection.execute(rivals)).all()):
                if rival.key != log.key or (rival.head and not replace):
                    raise ConflictError(f"The store already has {'/'.join(rival.key)}.")
                await _erase(connection, rival.id)
            await connection.execute(insert(logs), log_row(log))
            for start in range(0, len(records), PAGE):
                rows = [
                    {"log_id": log.id, **record._asdict(), "checksum": record.checksum()}
                    for record in records[start : start + PAGE]
                ]
                await connection.execute(insert(events), rows)
            if checkpoint:
                row = {"log_id": log.id, **checkpoint._asdict()}
                await connection.execute(insert(checkpoints), row)

    async def describe(self, key: SessionKey) -> LogInfo | None:
        return await self._descriptions.submit(key)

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
        query = select(events).where(events.c.log_id == log_id, events.c.seq > after)
        if through is not None:
            query = query.where(events.c.seq <= through)
        if types is not None:
            query = query.where(events.c.type.in_(types))
        query = query.order_by(events.c.seq.desc() if backward else events.c.seq).limit(limit)
        return [checked_record(row) for row in await self._query(query)]

    async def find(self, log_id: str, key: str) -> Record | None:
        row = await self._finds.submit((log_id, key))
        return None if row is None else checked_record(row)

    async def _find_all(self, pairs: list[tuple[str, str]]) -> list[Any]:
        wanted = [(int(log_id, 16), key) for log_id, key in pairs]
        rows = await self._rows_with_keys(wanted)
        latest = {(row[0], row[7]): row for row in sorted(rows)}
        return [latest.get(pair) for pair in wanted]

    async def checkpoint(self, log_id: str) -> Checkpoint | None:
        try:
            rows = await self._query(select(checkpoints).where(checkpoints.c.log_id == log_id))
        except DamagedLogError:
            return None  # it is only a cache
        return Checkpoint(*rows[0][1:]) if rows else None

    async def sessions(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        after: SessionKey | None = None,
        limit: int = 100,
    ) -> list[LogInfo]:
        query = select(logs).where(logs.c.head > 0)
        if agent is not None:
            query = query.where(logs.c.agent == agent)
        if user is not None:
            query = query.where(self._is_of(user))
        if after is not None and after.agent == agent:
            query = query.where(logs.c.session_id > after.id)
        elif after is not None:
            query = query.where(tuple_(logs.c.agent, logs.c.session_id) > tuple(after))
        query = query.order_by(logs.c.agent, logs.c.session_id).limit(limit)
        return [log_info(row) for row in await self._query(query)]

    def _is_of(self, user: str) -> ColumnElement[bool]:
        return logs.c.user_id == user

    async def due(self, now: int) -> list[SessionKey]:
        query = select(logs.c.agent, logs.c.session_id).where(logs.c.wake_at <= now)
        return [SessionKey(*row) for row in await self._query(query.order_by(logs.c.wake_at))]

    async def census(self, statuses: Collection[str]) -> list[Census]:
        # No index has the status: every turn would pay for it, and this runs once a scrape.
        group = (logs.c.agent, logs.c.status)
        query = select(*group, func.count(), func.min(logs.c.updated_at)).group_by(*group)
        return [Census(*row) for row in await self._query(query.where(logs.c.status.in_(statuses)))]

    async def changes(self, after: int, limit: int = 100) -> list[Change]:
        # An append only clears its log's stamp. Readers give the new ones, one at a time and after
        # the commit, so writers share no counter and no stamp appears behind a reader.
        [(waiting,)] = await self._query(select(func.count()).where(logs.c.stamp.is_(None)))
        for _ in range(0, waiting, WRITES_PER_TRANSACTION):
            await self._stamp()
        query = select(logs).where(logs.c.stamp > after).order_by(logs.c.stamp).limit(limit)
        return [Change(row.stamp, log_info(row)) for row in await self._query(query)]

    async def _stamp(self) -> None:
        unstamped = select(logs.c.id).where(logs.c.stamp.is_(None)).limit(WRITES_PER_TRANSACTION)
        reserve = update(owner).values(stamp=owner.c.stamp + WRITES_PER_TRANSACTION)
        async with self._writing() as connection:
            await connection.execute(reserve)
            last = (await connection.execute(select(owner.c.stamp))).scalar_one()
            ids = await connection.scalars(unstamped.with_for_update(skip_locked=True))
            if rows := [{"log_id": id, "stamp": last - number} for number, id in enumerate(ids)]:
                await connection.execute(update(logs).where(logs.c.id == bindparam("log_id")), rows)

    async def notes(self, names: Collection[str]) -> dict[str, str]:
        return dict(await self._query(select(notes).where(notes.c.name.in_(names))))

    async def note_names(self, prefix: str, *, after: str = "", limit: int = 100) -> list[str]:
        name = notes.c.name
        query = select(name).where(name >= prefix, name > after).order_by(name).limit(limit)
        return [row.name for row in await self._query(query) if row.name.startswith(prefix)]

    async def write_notes(self, notes: Mapping[str, str | None]) -> None:
        async with self._writing() as connection:
            # In one order, so that two writers do not deadlock.
            for removed, group in groupby(sorted(notes.items()), lambda note: note[1] is None):
                rows = [{"name": name, "value": value} for name, value in group]
                await connection.execute(_REMOVE_NOTE if removed else _WRITE_NOTE, rows)

    async def hidden_damage(self) -> list[Damage]:
        return await integrity.check_tables(self._query)

    async def owner(self) -> Owner:
        [(generation, holder)] = await self._query(select(owner.c.generation, owner.c.holder))
        return Owner(generation, holder, await self._is_held(generation))

    async def claim(self, holder: str) -> int:
        async with self._writing() as connection:
            await connection.execute(
                update(owner).values(generation=owner.c.generation + 1, holder=holder)
            )
            generation: int = (await connection.execute(GENERATION)).scalar_one()
            await self._wait_for_writers(connection)
        return generation

    async def _wait_for_writers(self, connection: AsyncConnection) -> None:
        """For a dialect whose writes overlap: none that saw the old claim may commit after this."""

    async def close(self) -> None:
        for batcher in (self._appends, self._activations, self._descriptions, self._finds):
            await batcher.finish()
        await asyncio.gather(*self._reads, return_exceptions=True)
        await self.release()


async def _erase(connection: AsyncConnection, log_id: str) -> int | None:
    """Returns the epoch that the log had."""
    row = logs.c.id == log_id
    epoch: int | None = await connection.scalar(select(logs.c.epoch).where(row).with_for_update())
    await connection.execute(delete(logs).where(row))
    for table in (events, checkpoints):
        await connection.execute(delete(table).where(table.c.log_id == log_id))
    return epoch


def log_row(log: LogInfo) -> dict[str, Any]:
    stamp = None if log.head else 0  # an empty log is no change
    return dict(zip(logs.c.keys(), (*log.key, *log[1:-1], *log.summary, stamp), strict=True))


def log_info(row: Any) -> LogInfo:
    summary = Summary(row.status, row.title, row.user_id, row.wake_at)
    key = SessionKey(row.agent, row.session_id)
    return LogInfo(key, row.id, row.epoch, row.head, row.updated_at, summary)


def plain_log_info(row: Any) -> LogInfo:
    """From `LOG_COLUMNS`, as a driver gives them."""
    agent, session_id, id, epoch, head, updated_at, *summary = row
    key = SessionKey(agent, session_id)
    return LogInfo(key, f"{id:016x}", epoch, head, updated_at, Summary(*summary))


def checked_record(row: Any) -> Record:
    record = Record(*row[1:-1])
    if record.checksum() != row[-1]:
        raise DamagedLogError(
            f"Event {record.seq} does not match its checksum. "
            "Restore the store from a backup, or delete this session."
        )
    return record
