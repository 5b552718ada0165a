"""The store for clusters: PostgreSQL.

A group of appends is one statement. So it costs one round trip, and a process that freezes holds
no lock that the next owner of its sessions would wait for.
"""

import asyncio
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Hashable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Executable, NullPool, func, literal_column, select, text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from perdure.eventstore import migrations, postgres_locks
from perdure.eventstore.errors import StoreError, taken_over
from perdure.eventstore.events import new_log_id, now_ms
from perdure.eventstore.postgres_server import Server
from perdure.eventstore.sql import LOG_COLUMNS, Activation, SqlStore, plain_log_info
from perdure.eventstore.store import Append, LogInfo, SessionKey, Summary
from perdure.eventstore.tables import metadata

T = TypeVar("T")

CONNECTIONS = 4  # of one process, besides those that hold its locks

_ACTIVATE = f"""
    INSERT INTO perdure_logs AS log
      (agent, session_id, id, epoch, head, updated_at, status, title, stamp)
    SELECT agent, session_id, id, 1, 0, $5, $6, '', 0
    FROM unnest($1::text[], $2::text[], $3::int8[], $4::int8[])
      wanted (agent, session_id, id, claim)
    WHERE claim = (SELECT generation FROM perdure_owner)
    ON CONFLICT (agent, session_id) DO UPDATE SET epoch = log.epoch + 1
    RETURNING {LOG_COLUMNS}"""
# Matching each column against a list uses the index. The few extra rows it finds are ignored.
_DESCRIBE = f"SELECT {LOG_COLUMNS} FROM perdure_logs WHERE agent = ANY($1) AND session_id = ANY($2)"
_APPEND = """
    WITH advanced AS (
      UPDATE perdure_logs log
      SET head = new.head, updated_at = new.at, status = new.status, title = new.title,
        user_id = new.user_id, wake_at = new.wake_at, stamp = NULL
      FROM unnest(
        $1::int8[], $2::int8[], $3::int8[], $4::int8[], $5::int8[], $6::int8[],
        $7::text[], $8::text[], $9::text[], $10::int8[]
      ) new (id, epoch, claim, expected, head, at, status, title, user_id, wake_at)
      WHERE log.id = ANY($1) AND log.id = new.id AND log.epoch = new.epoch
        AND log.head = new.expected AND new.claim = (SELECT generation FROM perdure_owner)
      RETURNING log.id
    ), added AS (
      INSERT INTO perdure_events
        (log_id, seq, type, version, at, turn_id, run_id, key, data, checksum)
      SELECT * FROM unnest(
        $11::int8[], $12::int8[], $13::text[], $14::int4[], $15::int8[],
        $16::text[], $17::text[], $18::text[], $19::text[], $20::int8[]
      ) event (log_id) WHERE log_id IN (SELECT id FROM advanced)
    ), saved AS (
      INSERT INTO perdure_checkpoints (log_id, seq, version, data)
      SELECT * FROM unnest($21::int8[], $22::int8[], $23::int4[], $24::text[]) checkpoint (log_id)
      WHERE log_id IN (SELECT id FROM advanced)
      ON CONFLICT (log_id)
      DO UPDATE SET seq = excluded.seq, version = excluded.version, data = excluded.data
    )
    SELECT id FROM advanced"""
_TOUCH = "UPDATE perdure_logs SET head = head WHERE id = $1"
_FIND_EVENTS = """
    SELECT event.* FROM unnest($1::int8[], $2::text[]) wanted (log_id, key), LATERAL (
      SELECT log_id, seq, type, version, at, turn_id, run_id, key, data, checksum
      FROM perdure_events WHERE log_id = wanted.log_id AND key = wanted.key OFFSET 0
    ) event"""
_ONE_MIGRATION_AT_A_TIME = select(
    func.pg_advisory_xact_lock(func.hashtext(migrations.VERSION_TABLE))
)


class PostgresStore(SqlStore):
    local = False

    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = url
        self._server = Server(url)
        self._hold: postgres_locks.Hold | None = None
        self._locks = postgres_locks.NamedLocks(self._server)
        self._engine = self._new_engine(
            isolation_level="AUTOCOMMIT", pool_size=CONNECTIONS, max_overflow=0, pool_timeout=None
        )

    def _new_engine(self, **options: Any) -> AsyncEngine:
        # The driver takes the URL itself, so that its options and the PG* variables work.
        return create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self._server.connect,
            hide_parameters=True,
            **options,
        )

    async def open(self, *, create: bool) -> None:
        with self._server.explained("open"):
            await self._server.check(writing=create)
            async with self._engine.connect() as connection:
                found = await connection.run_sync(migrations.version, self.name, shared=True)
            if found is None and not create:
                raise StoreError(f"There is no store in {self.name}. Check the URL.")
            if found != migrations.LATEST:
                # Alembic's lock is a thread's, so it must not be held across this loop's waits.
                await asyncio.to_thread(asyncio.run, self._migrate())

    async def _migrate(self) -> None:
        async with self._new_engine(poolclass=NullPool).begin() as connection:
            # Importing Alembic can outlast the patience with an idle transaction.
            await connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            await connection.execute(_ONE_MIGRATION_AT_A_TIME)
            found = await connection.run_sync(migrations.version, self.name, shared=True)
            if found != migrations.LATEST:
                await connection.run_sync(migrations.upgrade)

    @asynccontextmanager
    async def _writing(self) -> AsyncIterator[AsyncConnection]:
        connection = await self._server.persist("write to", self._begin)
        with self._server.explained("write to"):
            try:
                yield connection
                await connection.commit()
            finally:
                await connection.close()

    async def _begin(self) -> AsyncConnection:
        connection = await self._engine.connect()
        try:
            await connection.execution_options(isolation_level="READ COMMITTED")
            await connection.execute(select(1))  # a restart shows here, where it can be retried
        except BaseException:
            await connection.close()
            raise
        return connection

    async def _read(
        self, statement: Executable, parameters: Mapping[str, Any] | None
    ) -> Sequence[Any]:
        async def attempt() -> Sequence[Any]:
            async with self._engine.connect() as connection:
                return (await connection.execute(statement, parameters)).all()

        return await self._server.persist("read", attempt)

    async def _run_plain(self, action: str, sql: str, *arguments: Any) -> list[Any]:
        async def attempt() -> list[Any]:
            async with self._engine.connect() as connection:
                driver: Any = (await connection.get_raw_connection()).driver_connection
                try:
                    return list(await driver.fetch(sql, *arguments))
                except BaseException:
                    await connection.invalidate()  # SQLAlchemy has not seen it fail
                    raise

        return await self._server.persist(action, attempt)

    async def _activate_all(self, batch: list[Activation]) -> list[LogInfo | Exception]:
        async def activate(distinct: list[Activation]) -> list[LogInfo | Exception]:
            # In one order, so that two groups do not deadlock.
            wanted = [(*key, int(new_log_id(), 16), claim) for key, claim in sorted(distinct)]
            arguments = (*_columns(wanted, 4), now_ms(), Summary().status)
            rows = await self._run_plain("write to", _ACTIVATE, *arguments)
            raised = {log.key: log for log in map(plain_log_info, rows)}
            return [raised.get(key) or taken_over() for key, _ in distinct]

        return await _in_rounds(batch, lambda each: each[0], activate)

    async def _describe_all(self, keys: list[SessionKey]) -> list[LogInfo | None]:
        agents, ids = list({key.agent for key in keys}), [key.id for key in keys]
        rows = await self._run_plain("read", _DESCRIBE, agents, ids)
        found = {log.key: log for log in map(plain_log_info, rows)}
        return [found.get(key) for key in keys]

    async def _append_all(self, batch: list[Append]) -> list[Exception | None]:
        return await _in_rounds(batch, lambda each: each.fence.log_id, self._append_distinct)

    async def _append_distinct(self, batch: list[Append]) -> list[Exception | None]:
        heads = []
        rows = []
        saved = []
        for (log_id, epoch, generation), expected, records, summary, checkpoint in batch:
            log = int(log_id, 16)
            last = records[-1]
            heads.append((log, epoch, generation, expected, last.seq, last.at, *summary))
            rows += [(log, *record, record.checksum()) for record in records]
            saved += [(log, *checkpoint)] if checkpoint else []
        arguments = (*_columns(heads, 10), *_columns(rows, 10), *_columns(saved, 4))
        advanced = {id for (id,) in await self._run_plain("write to", _APPEND, *arguments)}
        return [
            None if head[0] in advanced else await self._explain_refusal(append)
            for head, append in zip(heads, batch, strict=True)
        ]

    async def _explain_refusal(self, append: Append) -> Exception | None:
        if (refusal := await super()._explain_refusal(append)) is None:
            # A commit shows though its wait for a standby was cut short. This one waits for both.
            await self._run_plain("write to", _TOUCH, int(append.fence.log_id, 16))
        return refusal

    async def _rows_with_keys(self, wanted: list[tuple[int, str]]) -> list[tuple[Any, ...]]:
        possible = [pair for pair in wanted if "\0" not in pair[1]]
        return list(map(tuple, await self._run_plain("read", _FIND_EVENTS, *_columns(possible, 2))))

    def _is_of(self, user: str) -> ColumnElement[bool]:
        return (literal_column("left(user_id, 64)") == user[:64]) & super()._is_of(
            user
        )  # its index

    async def _wait_for_writers(self, connection: AsyncConnection) -> None:
        await connection.exec_driver_sql("LOCK TABLE perdure_logs IN SHARE MODE")

    def ownership_lock(self) -> AbstractAsyncContextManager[None]:
        return postgres_locks.ownership_lock(self._server)

    def lock(self, name: str) -> AbstractAsyncContextManager[None]:  # type: ignore[override]
        return self._locks.hold(name)

    async def hold(self, generation: int) -> None:
        await self.release()
        await (hold := postgres_locks.Hold(self._server, generation)).take()
        self._hold = hold

    async def release(self) -> None:
        hold, self._hold = self._hold, None
        if hold is not None:
            await hold.release()

    async def _is_held(self, generation: int) -> bool:
        [(held,)] = await self._query(text(postgres_locks.IS_HELD), {"generation": generation})
        return bool(held)

    async def size(self) -> int:
        sizes = [func.pg_total_relation_size(func.to_regclass(name)) for name in metadata.tables]
        return sum((await self._query(select(*sizes)))[0])

    async def scrub(self) -> None:
        """This frees deleted rows for reuse. The WAL and its archives keep them for their time."""
        with self._server.explained("vacuum"):
            connection = await self._server.connect()
            try:
                await connection.execute(f"VACUUM {', '.join(metadata.tables)}", timeout=86_400)
            finally:
                connection.terminate()

    async def close(self) -> None:
        await self._locks.close()
        await super().close()
        await self._engine.dispose()


def _columns(rows: Sequence[tuple[Any, ...]], count: int) -> list[Sequence[Any]]:
    return list(zip(*rows, strict=True)) or [()] * count


async def _in_rounds(
    batch: list[T], row_of: Callable[[T], Hashable], run: Callable[[list[T]], Awaitable[list[Any]]]
) -> list[Any]:
    """One statement cannot change a row twice."""
    return [result for distinct in _rounds(batch, row_of) for result in await run(distinct)]


def _rounds(batch: list[T], row_of: Callable[[T], Hashable]) -> Iterator[list[T]]:
    distinct: dict[Hashable, T] = {}
    for item in batch:
        if row_of(item) in distinct:
            yield list(distinct.values())
            distinct = {}
        distinct[row_of(item)] = item
    yield list(distinct.values())
