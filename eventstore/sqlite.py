"""The embedded store: one SQLite file in WAL mode, shared by the processes of one machine."""

import asyncio
import os
import sqlite3
import time
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import URL, Executable, NullPool, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from perdure.eventstore import migrations, sqlite_integrity
from perdure.eventstore import sqlite_statements as statements
from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.events import Record
from perdure.eventstore.file_ownership import FileOwnership
from perdure.eventstore.locks import exclusive
from perdure.eventstore.sql import Activation, SqlStore, checked_record
from perdure.eventstore.store import PAGE, Append, Damage, LogInfo, SessionKey

P = ParamSpec("P")
R = TypeVar("R")

OLDEST_VERSION = (3, 32)  # before it, a statement takes only 999 values
WRITE_LOCK_SECONDS = 30
BUSY_POLL_SECONDS = 0.01  # only a program other than perdure makes SQLite itself busy
SHORT_READ = 1024  # events that a read may go through on the event loop's thread
SCRUB_SECONDS = 1  # of waiting for readers, during which nobody can write
OWNERSHIP_LOCK_SECONDS = 120  # held while Ray starts, and while a runtime drains

# Finding no file, SQLite would make an empty one and delete the WAL with its commits.
_EXISTING = {"uri": "true", "mode": "rw"}


class SqliteStore(SqlStore):
    def __init__(self, path: Path) -> None:
        super().__init__()
        try:
            self.path = path.expanduser().resolve()
        except RuntimeError as error:  # an unknown user's home, or a loop of links
            raise StoreError(f"Cannot find the store {path}: {error}") from None
        self.url = f"sqlite:///{self.path}"
        self.annex = Path(f"{self.path}-annex")
        self._locks = Path(f"{self.path}-locks")
        self._write_lock = self._locks / "write"
        self._ownership = FileOwnership(self._locks, self._explained)
        self._local_writers = asyncio.Lock()
        self._writer: AsyncConnection | None = None
        self._direct: sqlite3.Connection | None = None
        self._engine = create_async_engine(
            URL.create("sqlite+aiosqlite", database=self.path.as_uri(), query=_EXISTING),
            connect_args={"isolation_level": "IMMEDIATE", "timeout": WRITE_LOCK_SECONDS},
            # A read is one statement outside any transaction, so there is nothing to reset.
            pool_reset_on_return=None,
            pool_timeout=None,  # reads are short, so a long queue is load and no fault
            hide_parameters=True,
        )
        event.listen(self._engine.sync_engine, "connect", _configure)

    async def open(self, *, create: bool) -> None:
        """Check and migrate the file. With `create`, also make it, or refuse a read-only one."""
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise StoreError(
                f"perdure needs SQLite {'.'.join(map(str, OLDEST_VERSION))} or later, and this "
                f"Python has {sqlite3.sqlite_version}. Use a Python from uv or conda, or another "
                "kind of store."
            )
        with self._explained("open"):
            if self.path.is_dir():
                raise StoreError(f"{self.path} is a folder. Name a file, such as one inside it.")
            if not self.path.exists():
                if not create:
                    raise StoreError(f"There is no store at {self.path}. Check the path.")
                self.path.parent.mkdir(parents=True, exist_ok=True)
                sqlite3.connect(self.path).close()
            elif create and not os.access(self.path, os.W_OK):
                # SQLite would open it, and leave read-only WAL files that outlast the cause.
                raise PermissionError("it is read-only")
            async with self._engine.connect() as connection:
                found = await connection.run_sync(migrations.version, str(self.path))
            if found is None and not create:
                raise StoreError(f"{self.path} is empty, not a store. Check the path.")
            if create or found != migrations.LATEST:
                self._locks.mkdir(exist_ok=True)
                # The switch to WAL ignores SQLite's busy timeout, so it needs our own lock.
                async with exclusive(self._write_lock, WRITE_LOCK_SECONDS):
                    await asyncio.to_thread(self._migrate)

    def _migrate(self) -> None:
        engine = create_engine(
            self._engine.url.set(drivername="sqlite"),
            connect_args={"timeout": WRITE_LOCK_SECONDS},
            poolclass=NullPool,
        )
        event.listen(engine, "connect", _configure)
        with engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            # The driver opens no transaction for DDL by itself.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            if migrations.version(connection, str(self.path)) != migrations.LATEST:
                migrations.upgrade(connection)

    @asynccontextmanager
    async def _as_the_writer(self) -> AsyncIterator[None]:
        # SQLite's busy handler sleeps and polls; a file lock wakes the next writer at once.
        with self._explained("write to"):
            async with self._local_writers, exclusive(self._write_lock, WRITE_LOCK_SECONDS):
                yield

    @asynccontextmanager
    async def _writing(self) -> AsyncIterator[AsyncConnection]:
        async with self._as_the_writer():
            if self._writer is None:
                self._writer = await self._engine.connect()
            try:
                yield self._writer
                await self._writer.commit()
            except BaseException:
                # Closing rolls back whatever state a failed commit left the connection in.
                writer, self._writer = self._writer, None
                await writer.invalidate()
                await writer.close()
                raise

    async def _directly(
        self,
        run: Callable[Concatenate[sqlite3.Connection, P], R],
        *args: P.args,
        **keywords: P.kwargs,
    ) -> R:
        """One transaction, on the event loop's own thread.

        In another, each row would wait for the interpreter's lock while holding the store's.
        """
        give_up = time.monotonic() + WRITE_LOCK_SECONDS
        while True:
            try:
                db = self._direct = self._direct or self._connect()
                with db:
                    return run(db, *args, **keywords)
            except sqlite3.Error as error:
                self._disconnect()  # whatever state a failed commit left it in
                if _code_of(error) != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    raise
            await asyncio.sleep(BUSY_POLL_SECONDS)

    def _connect(self) -> sqlite3.Connection:
        existing = f"{self.path.as_uri()}?mode=rw"
        db = sqlite3.connect(
            existing, uri=True, timeout=0, isolation_level="IMMEDIATE", check_same_thread=False
        )
        _configure(db, None)
        return db

    def _disconnect(self) -> None:
        db, self._direct = self._direct, None
        if db:
            db.close()

    async def _read(
        self, statement: Executable, parameters: Mapping[str, Any] | None
    ) -> Sequence[Any]:
        with self._explained("read"):
            async with self._engine.connect() as connection:
                return (await connection.execute(statement, parameters)).all()

    async def _activate_all(self, batch: list[Activation]) -> list[LogInfo | Exception]:
        async with self._as_the_writer():
            return await self._directly(statements.activate_all, batch)

    async def _describe_all(self, keys: list[SessionKey]) -> list[LogInfo | None]:
        with self._explained("read"):
            return await self._directly(statements.describe_all, keys)

    async def _append_all(self, batch: list[Append]) -> list[Exception | None]:
        try:
            async with self._as_the_writer():
                await self._directly(statements.append_all, batch)
        except statements.RefusedError:
            if len(batch) > 1:
                raise  # the batcher finds which
            return [await self._explain_refusal(batch[0])]
        return [None] * len(batch)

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
        if through is None or (limit if types is None else through - after) > SHORT_READ:
            return await super().read(
                log_id, after=after, through=through, limit=limit, backward=backward, types=types
            )
        bounds = (int(log_id, 16), after, through)
        with self._explained("read"):
            rows = await self._directly(statements.rows_between, bounds, limit, backward, types)
        # Or a long scan would never let others run. Any earlier, `close` could overtake the read.
        await asyncio.sleep(0)
        return list(map(checked_record, rows))

    async def _rows_with_keys(self, wanted: list[tuple[int, str]]) -> Iterable[Any]:
        with self._explained("read"):
            return await self._directly(statements.rows_with_keys, wanted)

    async def size(self) -> int:
        with self._explained("read"):
            files = [self.path, Path(f"{self.path}-wal")]
            return sum(file.stat().st_size for file in files if file.exists())

    async def scrub(self) -> None:
        """Deleted rows are overwritten, but the WAL still has their earlier pages."""
        async with self._writing() as connection:
            for pragma in (
                f"busy_timeout={SCRUB_SECONDS * 1000}",
                "wal_checkpoint(TRUNCATE)",
                f"busy_timeout={WRITE_LOCK_SECONDS * 1000}",
            ):
                await connection.exec_driver_sql(f"PRAGMA {pragma}")

    async def hidden_damage(self) -> list[Damage]:
        return await sqlite_integrity.check_file(self.path) + await super().hidden_damage()

    def ownership_lock(self) -> AbstractAsyncContextManager[None]:
        return self._ownership.lock(OWNERSHIP_LOCK_SECONDS)

    async def claim(self, holder: str) -> int:
        generation = await super().claim(holder)
        self._ownership.forget(generation - 1)
        return generation

    async def hold(self, generation: int) -> None:
        self._ownership.hold(generation)

    async def release(self) -> None:
        self._ownership.release()

    async def _is_held(self, generation: int) -> bool:
        return await self._ownership.is_held(generation)

    async def close(self) -> None:
        await super().close()
        self._disconnect()
        writer, self._writer = self._writer, None
        if writer:
            await writer.close()
        await self._engine.dispose()

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise self._explain(action, cause) from None

    def _explain(self, action: str, cause: BaseException | None) -> StoreError:
        code = _code_of(cause)
        if code == sqlite3.SQLITE_NOTADB:
            return StoreError(
                f"{self.path} is not a perdure store. Give perdure a file of its own."
            )
        if code == sqlite3.SQLITE_CORRUPT:
            return StoreError(f"The store {self.path} is damaged. Restore it from a backup.")
        # The driver's complaint about a row that is not UTF-8 has no code, and quotes the row.
        undecodable = isinstance(cause, sqlite3.OperationalError) and not code
        if undecodable or code == sqlite3.SQLITE_CONSTRAINT:
            return DamagedLogError(
                f"A session in {self.path} has a damaged row. "
                "Restore the store from a backup, or delete this session."
            )
        advice = (
            "See whether that process is stopped or stuck."
            if isinstance(cause, TimeoutError)
            else "Check the path, its permissions and the free space on its disk."
        )
        return StoreError(f"Cannot {action} the store {self.path}: {cause}. {advice}")


class TemporaryStore(SqliteStore):
    """`memory://`. Actors are processes, so even a throwaway store has to be a file."""

    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="perdure-store-")
        super().__init__(Path(self._folder.name, "sessions.db"))

    async def close(self) -> None:
        await super().close()
        self._folder.cleanup()


def _code_of(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF  # the rest is a subcode


def _configure(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    cursor.execute("PRAGMA synchronous=FULL")
    cursor.execute("PRAGMA fullfsync=ON")  # on macOS a plain fsync leaves data in the disk's cache
    cursor.execute("PRAGMA secure_delete=ON")
    cursor.close()
