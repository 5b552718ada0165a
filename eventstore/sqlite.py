"""The embedded store: one SQLite file in WAL mode, shared by the processes of one machine."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import aiosqlite
from sqlalchemy import URL, Executable, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from perdure.eventstore import migrations
from perdure.eventstore.errors import StoreError
from perdure.eventstore.locks import FileLock, exclusive
from perdure.eventstore.sql import SqlStore

WRITE_LOCK_SECONDS = 30
OWNERSHIP_LOCK_SECONDS = 120  # held while Ray starts, and while a runtime drains


class SqliteStore(SqlStore):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path.expanduser().resolve()
        self.url = f"sqlite:///{self.path}"
        self._locks = Path(f"{self.path}-locks")
        self._write_lock = self._locks / "write"
        self._held: FileLock | None = None
        self._local_writers = asyncio.Lock()
        self._writer: AsyncConnection | None = None
        self._finder: AsyncConnection | None = None
        self._engine = create_async_engine(
            URL.create("sqlite+aiosqlite", database=str(self.path)),
            connect_args={"isolation_level": "IMMEDIATE", "timeout": WRITE_LOCK_SECONDS},
            # A read is one statement outside any transaction, so there is nothing to reset.
            pool_reset_on_return=None,
            hide_parameters=True,
        )
        event.listen(self._engine.sync_engine, "connect", _configure)

    async def open(self, *, create: bool) -> None:
        """Check and migrate the file. With `create`, also make it, and prove it writable."""
        with self._explained("open"):
            if create:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            elif not self.path.exists():
                raise StoreError(f"There is no store at {self.path}. Check the path.")
            async with self._engine.connect() as connection:
                current = await connection.run_sync(migrations.is_current, str(self.path))
            if not current and not create and self.path.stat().st_size == 0:
                raise StoreError(f"{self.path} is an empty file, not a store. Check the path.")
            if create or not current:
                await self._migrate()

    async def _migrate(self) -> None:
        self._locks.mkdir(exist_ok=True)
        # The switch to WAL ignores SQLite's busy timeout, so it needs our own lock.
        async with self._writing() as connection:
            await connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            # The driver opens no transaction for DDL by itself.
            await connection.exec_driver_sql("BEGIN IMMEDIATE")
            if not await connection.run_sync(migrations.is_current, str(self.path)):
                await connection.run_sync(migrations.upgrade)
            # SQLite opens a read-only file without complaint; only a write tells.
            await connection.exec_driver_sql("UPDATE perdure_owner SET holder = holder")

    @asynccontextmanager
    async def _writing(self) -> AsyncIterator[AsyncConnection]:
        # SQLite's busy handler sleeps and polls; a file lock wakes the next writer at once.
        with self._explained("write to"):
            async with self._local_writers, exclusive(self._write_lock, WRITE_LOCK_SECONDS):
                if self._writer is None:
                    self._writer = await self._engine.connect()
                try:
                    yield self._writer
                    # The driver's transaction, which may have begun without SQLAlchemy's knowing.
                    await _driver(self._writer).commit()
                except BaseException:
                    # Closing rolls back whatever state a failed commit left the connection in.
                    writer, self._writer = self._writer, None
                    await writer.invalidate()
                    await writer.close()
                    raise

    async def _query(
        self, statement: Executable, parameters: Mapping[str, Any] | None = None
    ) -> Sequence[Any]:
        with self._explained("read"):
            async with self._engine.connect() as connection:
                return (await connection.execute(statement, parameters)).all()

    async def _query_plain(self, sql: str, parameters: Sequence[Any]) -> Iterable[Any]:
        with self._explained("read"):
            # Only the batcher of lookups comes here, so there is one call at a time.
            self._finder = self._finder or await self._engine.connect()
            return await _driver(self._finder).execute_fetchall(sql, parameters)

    async def _execute_plain(
        self, connection: AsyncConnection, sql: str, rows: Sequence[Sequence[Any]]
    ) -> int:
        return (await _driver(connection).executemany(sql, rows)).rowcount

    @asynccontextmanager
    async def ownership_lock(self) -> AsyncIterator[None]:
        try:
            async with exclusive(self._locks / "ownership", OWNERSHIP_LOCK_SECONDS):
                yield
        except TimeoutError as error:
            raise StoreError(f"Cannot open or leave the store {self.path}: {error}.") from None

    async def claim(self, holder: str) -> int:
        generation = await super().claim(holder)
        self._owner_file(generation - 1).unlink(missing_ok=True)
        return generation

    async def hold(self, generation: int) -> None:
        await self.release()
        self._held = FileLock(self._owner_file(generation))
        self._held.lock(shared=True)

    async def release(self) -> None:
        if self._held is not None:
            self._held.close()
            self._held = None

    async def _is_held(self, generation: int) -> bool:
        with self._explained("lock"):
            probe = FileLock(self._owner_file(generation))
        try:
            return not probe.try_lock()
        finally:
            probe.close()

    def _owner_file(self, generation: int) -> Path:
        return self._locks / f"owner-{generation}"

    async def close(self) -> None:
        await super().close()
        await self.release()
        for connection in filter(None, (self._writer, self._finder)):
            await connection.close()
        self._writer = self._finder = None
        await self._engine.dispose()

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise StoreError(
                    f"{self.path} is not a perdure store. Give perdure a file of its own."
                ) from None
            raise StoreError(
                f"Cannot {action} the store {self.path}: {cause}. "
                "Check the path, its permissions and the free space on its disk."
            ) from None


class TemporaryStore(SqliteStore):
    """`memory://`. Actors are processes, so even a throwaway store has to be a file."""

    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="perdure-store-")
        super().__init__(Path(self._folder.name, "sessions.db"))

    async def close(self) -> None:
        await super().close()
        self._folder.cleanup()


def _driver(connection: AsyncConnection) -> aiosqlite.Connection:
    assert connection.sync_connection is not None
    return cast(aiosqlite.Connection, connection.sync_connection.connection.driver_connection)


def _configure(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    cursor.execute("PRAGMA synchronous=FULL")
    cursor.execute("PRAGMA fullfsync=ON")  # on macOS a plain fsync leaves data in the disk's cache
    cursor.execute("PRAGMA secure_delete=ON")
    cursor.close()
