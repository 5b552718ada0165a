"""The store contract in SQL. A subclass supplies connections, write transactions and locks."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from sqlalchemy import Executable, bindparam, delete, insert, select, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from perdure.eventstore import integrity
from perdure.eventstore.batching import Batcher
from perdure.eventstore.errors import (
    ConflictError,
    DamagedLogError,
    FencedError,
    LogDeletedError,
    taken_over,
)
from perdure.eventstore.events import Record, new_log_id, now_ms
from perdure.eventstore.store import (
    PAGE,
    Append,
    Checkpoint,
    Damage,
    EventStore,
    Fence,
    LogInfo,
    Owner,
    SessionKey,
    Summary,
)
from perdure.eventstore.tables import checkpoints, events, logs, owner

WRITES_PER_TRANSACTION = 512
LOOKUPS_PER_QUERY = 64

_GENERATION = select(owner.c.generation)
# Every turn runs these four, so they are plain SQL that goes straight to the driver: executing
# through SQLAlchemy would take longer than the sync. The fence is the first one's WHERE clause,
# so a commit needs no read before its writes.
_ADVANCE_HEAD = """
    UPDATE perdure_logs
    SET head = ?, updated_at = ?, status = ?, title = ?, user_id = ?, wake_at = ?
    WHERE id = ? AND epoch = ? AND head = ? AND (SELECT generation FROM perdure_owner) = ?"""
_INSERT_EVENT = """
    INSERT INTO perdure_events
    (log_id, seq, type, version, at, turn_id, run_id, key, data, checksum)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
_SAVE_CHECKPOINT = """
    INSERT INTO perdure_checkpoints (log_id, seq, version, data) VALUES (?, ?, ?, ?)
    ON CONFLICT (log_id)
    DO UPDATE SET seq = excluded.seq, version = excluded.version, data = excluded.data"""
_FIND_EVENTS = """
    WITH wanted (log_id, key) AS (VALUES {pairs})
    SELECT log_id, seq, type, version, at, turn_id, run_id, key, data, checksum
    FROM wanted CROSS JOIN perdure_events USING (log_id, key)"""

# Matching each column against a list uses the index. The few extra rows it finds are ignored.
_LOGS_BY_KEY = select(logs).where(
    logs.c.agent.in_(bindparam("agents")), logs.c.session_id.in_(bindparam("ids"))
)


class _RefusedError(Exception):
    """Rolls back a transaction in which some append failed its fence."""


class SqlStore(EventStore):
    def __init__(self) -> None:
        self._appends = Batcher(self._append_all, WRITES_PER_TRANSACTION)
        self._activations = Batcher(self._activate_all, LOOKUPS_PER_QUERY)
        self._descriptions = Batcher(self._describe_all, LOOKUPS_PER_QUERY)
        self._finds = Batcher(self._find_all, LOOKUPS_PER_QUERY)

    @abstractmethod
    def _writing(self) -> AbstractAsyncContextManager[AsyncConnection]:
        """A transaction that no other writer overlaps, synced when the block ends."""

    @abstractmethod
    async def _query(
        self, statement: Executable, parameters: Mapping[str, Any] | None = None
    ) -> Sequence[Any]:
        """The rows of one read."""

    @abstractmethod
    async def _query_plain(self, sql: str, parameters: Sequence[Any]) -> Iterable[Any]: ...

    @abstractmethod
    async def _execute_plain(
        self, connection: AsyncConnection, sql: str, rows: Sequence[Sequence[Any]]
    ) -> int:
        """Run a statement for each row, and return how many rows that changed."""

    @abstractmethod
    async def _is_held(self, generation: int) -> bool: ...

    async def activate(self, key: SessionKey, generation: int) -> LogInfo:
        return await self._activations.submit((key, generation))

    async def _activate_all(self, batch: list[tuple[SessionKey, int]]) -> list[LogInfo | Exception]:
        async with self._writing() as connection:
            current = await connection.scalar(_GENERATION)
            rows = await connection.execute(_LOGS_BY_KEY, _key_lists([key for key, _ in batch]))
            stored = {log.key: log for log in map(_log_info, rows)}
            raised: dict[SessionKey, LogInfo] = {}
            results: list[LogInfo | Exception] = []
            for key, generation in batch:
                if generation != current:
                    results.append(taken_over())
                    continue
                log = raised.get(key) or stored.get(key)
                log = log or LogInfo(key, new_log_id(), 0, 0, now_ms(), Summary())
                raised[key] = log._replace(epoch=log.epoch + 1)
                results.append(raised[key])
            if new := [_log_row(log) for key, log in raised.items() if key not in stored]:
                await connection.execute(insert(logs), new)
            if old := [
                {"log_id": log.id, "epoch": log.epoch}
                for key, log in raised.items()
                if key in stored
            ]:
                await connection.execute(update(logs).where(logs.c.id == bindparam("log_id")), old)
        return results

    async def append(self, append: Append) -> None:
        seqs = [record.seq for record in append.records]
        if not seqs or seqs != list(range(append.expected + 1, append.expected + 1 + len(seqs))):
            raise ValueError(f"An append after event {append.expected} cannot hold events {seqs}.")
        await self._appends.submit(append)

    async def _append_all(self, batch: list[Append]) -> list[Exception | None]:
        try:
            async with self._writing() as connection:
                await self._write(connection, batch)
        except _RefusedError:
            if len(batch) > 1:
                raise  # the batcher finds which
            return [await self._explain_refusal(batch[0])]
        return [None] * len(batch)

    async def _write(self, connection: AsyncConnection, batch: list[Append]) -> None:
        heads = []
        rows = []
        for (log_id, epoch, generation), expected, records, summary, _ in batch:
            log = int(log_id, 16)
            last = records[-1]
            heads.append((last.seq, last.at, *summary, log, epoch, expected, generation))
            rows += [(log, *record, record.checksum()) for record in records]
        if await self._execute_plain(connection, _ADVANCE_HEAD, heads) != len(batch):
            raise _RefusedError
        await self._execute_plain(connection, _INSERT_EVENT, rows)
        if saved := [(int(a.fence.log_id, 16), *a.checkpoint) for a in batch if a.checkpoint]:
            await self._execute_plain(connection, _SAVE_CHECKPOINT, saved)

    async def _explain_refusal(self, append: Append) -> Exception | None:
        """Why the fence refused an append, or None if it is a repeat of one that was committed."""
        log_id, epoch, generation = append.fence
        if (await self._query(_GENERATION))[0].generation != generation:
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
            if await connection.scalar(_GENERATION) != fence.generation:
                raise taken_over()
            epoch = await connection.scalar(select(logs.c.epoch).where(logs.c.id == fence.log_id))
            if epoch not in (None, fence.epoch):
                raise FencedError(f"Log {fence.log_id} has a newer writer.")
            for column in (logs.c.id, events.c.log_id, checkpoints.c.log_id):
                await connection.execute(delete(column.table).where(column == fence.log_id))

    async def describe(self, key: SessionKey) -> LogInfo | None:
        return await self._descriptions.submit(key)

    async def _describe_all(self, keys: list[SessionKey]) -> list[LogInfo | None]:
        rows = await self._query(_LOGS_BY_KEY, _key_lists(keys))
        found = {log.key: log for log in map(_log_info, rows)}
        return [found.get(key) for key in keys]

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
        return [_record(row) for row in await self._query(query)]

    async def find(self, log_id: str, key: str) -> Record | None:
        row = await self._finds.submit((log_id, key))
        return None if row is None else _record(row)

    async def _find_all(self, pairs: list[tuple[str, str]]) -> list[Any]:
        wanted = [(int(log_id, 16), key) for log_id, key in pairs]
        query = _FIND_EVENTS.format(pairs=", ".join(["(?, ?)"] * len(wanted)))
        rows = await self._query_plain(query, [value for pair in wanted for value in pair])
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
            query = query.where(logs.c.user_id == user)
        if after is not None and after.agent == agent:
            query = query.where(logs.c.session_id > after.id)
        elif after is not None:
            query = query.where(tuple_(logs.c.agent, logs.c.session_id) > tuple(after))
        query = query.order_by(logs.c.agent, logs.c.session_id).limit(limit)
        return [_log_info(row) for row in await self._query(query)]

    async def due(self, now: int) -> list[SessionKey]:
        query = select(logs.c.agent, logs.c.session_id).where(logs.c.wake_at <= now)
        return [SessionKey(*row) for row in await self._query(query.order_by(logs.c.wake_at))]

    async def hidden_damage(self) -> list[Damage]:
        return await integrity.check_tables(self._query)

    async def owner(self) -> Owner:
        [(generation, holder)] = await self._query(select(owner))
        return Owner(generation, holder, await self._is_held(generation))

    async def claim(self, holder: str) -> int:
        async with self._writing() as connection:
            await connection.execute(
                update(owner).values(generation=owner.c.generation + 1, holder=holder)
            )
            generation: int = (await connection.execute(_GENERATION)).scalar_one()
        return generation

    async def close(self) -> None:
        for batcher in (self._appends, self._activations, self._descriptions, self._finds):
            await batcher.finish()


def _key_lists(keys: list[SessionKey]) -> dict[str, list[str]]:
    return {"agents": list({key.agent for key in keys}), "ids": [key.id for key in keys]}


def _log_row(log: LogInfo) -> dict[str, Any]:
    return dict(zip(logs.c.keys(), (*log.key, *log[1:-1], *log.summary), strict=True))


def _log_info(row: Any) -> LogInfo:
    summary = Summary(row.status, row.title, row.user_id, row.wake_at)
    key = SessionKey(row.agent, row.session_id)
    return LogInfo(key, row.id, row.epoch, row.head, row.updated_at, summary)


def _record(row: Any) -> Record:
    record = Record(*row[1:-1])
    if record.checksum() != row[-1]:
        raise DamagedLogError(
            f"Event {record.seq} does not match its checksum. "
            "Restore the store from a backup, or delete this session."
        )
    return record
