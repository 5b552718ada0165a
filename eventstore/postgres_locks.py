"""Ownership and named locks on PostgreSQL: advisory locks, which end with their connection."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator
from functools import partial

from perdure.eventstore.errors import StoreError
from perdure.eventstore.outages import RETRY_SECONDS
from perdure.eventstore.polled_locks import PolledLocks
from perdure.eventstore.postgres_server import Connection, Server, hang_up

OWNERSHIP_LOCK_SECONDS = 120  # held while Ray starts, and while a runtime drains
PING_SECONDS = 2

# A lock has two keys. The first tells the stores of one database apart, and the second is a
# generation or this.
_OWNERSHIP = -1
_STORE = "'perdure_owner'::regclass::oid"

IS_HELD = f"""
    SELECT count(*) > 0 FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 2 AND classid = {_STORE}
      AND objid::int8 = :generation
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


@contextlib.asynccontextmanager
async def ownership_lock(server: Server) -> AsyncIterator[None]:
    connection = await server.persist("lock", server.connect)
    try:
        with server.explained("lock"):
            try:
                await _lock(connection, "pg_advisory_lock", _OWNERSHIP)
            except TimeoutError:
                raise TimeoutError(
                    f"another process has held its lock for {OWNERSHIP_LOCK_SECONDS} s"
                ) from None
        yield
    finally:
        await hang_up(connection)


class Hold:
    """Keeps a claim alive, and takes it up again as soon as a server that went away is back."""

    def __init__(self, server: Server, generation: int) -> None:
        self._server = server
        self._generation = generation

    async def take(self) -> None:
        await self._server.persist("lock", self._connect)
        self._keeper = asyncio.create_task(self._keep())

    async def release(self) -> None:
        self._keeper.cancel()
        await asyncio.wait([self._keeper])
        # Closing would not wait until the lock is gone, and the caller looks at once.
        with contextlib.suppress(StoreError), self._server.explained("lock"):
            await self._connection.execute("SELECT pg_advisory_unlock_all()", timeout=PING_SECONDS)
        await hang_up(self._connection)

    async def _connect(self) -> None:
        self._connection = connection = await self._server.connect()
        self._dropped = dropped = asyncio.Event()
        connection.add_termination_listener(lambda _: dropped.set())
        try:
            await _lock(connection, "pg_advisory_lock_shared", self._generation)
        except BaseException:
            connection.terminate()
            raise

    async def _keep(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PING_SECONDS):  # `wait_for` can lose a cancellation
                    await self._dropped.wait()
            try:
                with self._server.explained("lock"):
                    if self._connection.is_closed():
                        await self._connect()
                    await self._connection.execute("SELECT 1")  # a failover may close nothing
            except StoreError:
                self._connection.terminate()
                await asyncio.sleep(RETRY_SECONDS)


class NamedLocks:
    """All of a process's are on one connection, which lasts from the first until `close`."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._locks = PolledLocks()
        self._connection: Connection | None = None
        self._one_at_a_time = asyncio.Lock()

    def hold(self, name: str) -> contextlib.AbstractAsyncContextManager[None]:
        # Locks with one key never meet those with two, which ownership has. The high bit keeps
        # these from the migration's, whose key has 32 bits.
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 2 | 1 << 62
        take = partial(self._server.persist, "lock", partial(self._take, key))
        return self._locks.hold(name, take, partial(self._give_back, key))

    async def close(self) -> None:
        await self._locks.close()
        if self._connection:
            await hang_up(self._connection)

    async def _take(self, key: int) -> bool:
        async with self._one_at_a_time:
            if not self._connection or self._connection.is_closed():
                self._connection = await self._server.connect()
            return await _ask(self._connection, "pg_try_advisory_lock", key)

    async def _give_back(self, key: int) -> bool:
        async with self._one_at_a_time:
            if not self._connection or self._connection.is_closed():
                return False
            with self._server.explained("unlock"):
                return await _ask(self._connection, "pg_advisory_unlock", key)


async def _ask(connection: Connection, function: str, key: int) -> bool:
    try:
        return bool(await connection.fetchval(f"SELECT {function}($1 # {_STORE}::int8)", key))
    except BaseException:
        connection.terminate()  # or it might keep a lock that nobody gives back
        raise


async def _lock(connection: Connection, function: str, key: int) -> None:
    statement = f"SELECT {function}({_STORE}::int4, $1)"
    await connection.execute(statement, key, timeout=OWNERSHIP_LOCK_SECONDS)
