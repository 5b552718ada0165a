"""The store contract in SQL. A subclass supplies connections, write transactions and locks."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from sqlalchemy import Executable, bindparam, delete, insert, select, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from perdure.eventstore.batching import Batcher
from perdure.eventstore.errors import (
    ConflictError,
    DamagedLogError,
    FencedError,
    LogDeletedError,
    taken_over,
)
from perdure.eventstore.events import Record, new_id, now_ms
from perdure.eventstore.store import (
    PAGE,
    Append,
    Checkpoint,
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
# The fence is the WHERE clause, so the usual commit needs no read before its writes.
_ADVANCE_HEAD = update(logs).where(
    logs.c.id == bindparam("log_id"),
    logs.c.epoch == bindparam("fence_epoch"),
    logs.c.head == bindparam("expected"),
    _GENERATION.scalar_subquery() == bindparam("generation"),
)
_INSERT_EVENTS = insert(events)
# Lookups of pairs match each column against a list, which every database serves from an index.
# The few extra rows that this can match are ignored.
_EVENTS_BY_KEY = select(events).where(
    events.c.log_id.in_(bindparam("log_ids")), events.c.key.in_(bindparam("keys"))
)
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
                log = log or LogInfo(key, new_id(), 0, 0, now_ms(), Summary())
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
                await _write(connection, batch)
        except _RefusedError:
            if len(batch) == 1:
                return [await self._explain_refusal(batch[0])]
            # Rare: halve the batch until the refused appends stand alone.
            half = len(batch) // 2
            return await self._append_all(batch[:half]) + await self._append_all(batch[half:])
        return [None] * len(batch)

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
        log_ids, keys = zip(*pairs, strict=True)
        rows = await self._query(_EVENTS_BY_KEY, {"log_ids": log_ids, "keys": keys})
        latest = {(row.log_id, row.key): row for row in sorted(rows, key=lambda row: row.seq)}
        return [latest.get(pair) for pair in pairs]

    async def checkpoint(self, log_id: str) -> Checkpoint | None:
        rows = await self._query(select(checkpoints).where(checkpoints.c.log_id == log_id))
        return Checkpoint(*rows[0][1:]) if rows else None

    async def sessions(
        self, *, agent: str | None = None, after: SessionKey | None = None, limit: int = 100
    ) -> list[LogInfo]:
        query = select(logs).where(logs.c.head > 0)
        if agent is not None:
            query = query.where(logs.c.agent == agent)
        if after is not None and after.agent == agent:
            query = query.where(logs.c.session_id > after.id)
        elif after is not None:
            query = query.where(tuple_(logs.c.agent, logs.c.session_id) > tuple(after))
        query = query.order_by(logs.c.agent, logs.c.session_id).limit(limit)
        return [_log_info(row) for row in await self._query(query)]

    async def due(self, now: int) -> list[SessionKey]:
        query = select(logs.c.agent, logs.c.session_id).where(logs.c.wake_at <= now)
        return [SessionKey(*row) for row in await self._query(query.order_by(logs.c.wake_at))]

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


async def _write(connection: AsyncConnection, batch: list[Append]) -> None:
    heads = [
        {
            "log_id": append.fence.log_id,
            "fence_epoch": append.fence.epoch,
            "generation": append.fence.generation,
            "expected": append.expected,
            "head": append.records[-1].seq,
            "updated_at": append.records[-1].at,
            **_summary_row(append.summary),
        }
        for append in batch
    ]
    if (await connection.execute(_ADVANCE_HEAD, heads)).rowcount != len(batch):
        raise _RefusedError
    rows = [
        {"log_id": append.fence.log_id, "checksum": record.checksum(), **record._asdict()}
        for append in batch
        for record in append.records
    ]
    await connection.execute(_INSERT_EVENTS, rows)
    if saved := {append.fence.log_id: append.checkpoint for append in batch if append.checkpoint}:
        await connection.execute(delete(checkpoints).where(checkpoints.c.log_id.in_(saved)))
        await connection.execute(
            insert(checkpoints), [{"log_id": id, **each._asdict()} for id, each in saved.items()]
        )


def _key_lists(keys: list[SessionKey]) -> dict[str, list[str]]:
    return {"agents": list({key.agent for key in keys}), "ids": [key.id for key in keys]}


def _summary_row(summary: Summary) -> dict[str, Any]:
    status, title, user, wake_at = summary
    return {"status": status, "title": title, "user_id": user, "wake_at": wake_at}


def _log_row(log: LogInfo) -> dict[str, Any]:
    return {
        "agent": log.key.agent,
        "session_id": log.key.id,
        "id": log.id,
        "epoch": log.epoch,
        "head": log.head,
        "updated_at": log.updated_at,
        **_summary_row(log.summary),
    }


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
