"""Ownership and named locks on Redis: subscriptions, which end with their connection."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator
from functools import partial

from redis.exceptions import ResponseError

from perdure.eventstore import forks
from perdure.eventstore.errors import StoreError
from perdure.eventstore.outages import RETRY_SECONDS
from perdure.eventstore.polled_locks import PolledLocks
from perdure.eventstore.redis.server import ERRORS, Server, new_connection

OWNERSHIP_LOCK_SECONDS = 120  # held while Ray starts, and while a runtime drains
LOCK_POLL_SECONDS = 0.05
PING_SECONDS = 2
PONG_SECONDS = 10


class Presence:
    """Listens on a channel, and does so again as soon as a server that went away is back."""

    def __init__(self, server: Server, channel: str) -> None:
        self._server = server
        self._channel = channel
        self._connection = new_connection(server.pool)

    async def begin(self) -> None:
        await self._server.persist("lock", self._subscribe)
        self._keeper = asyncio.create_task(self._keep())

    async def end(self) -> None:
        try:
            while self._keeper.cancel():  # on Python 3.11, a send can swallow a cancellation
                await asyncio.wait([self._keeper], timeout=RETRY_SECONDS)
            # Closing would not wait until the server has noticed, and the caller looks at once.
            with contextlib.suppress(*ERRORS):
                async with asyncio.timeout(PING_SECONDS):
                    await self._unsubscribe()
        finally:
            await self._connection.disconnect(nowait=True)

    async def _subscribe(self) -> None:
        try:
            await self._connection.send_command("SUBSCRIBE", self._channel)
            await self._connection.read_response()
        except BaseException:
            await self._connection.disconnect(nowait=True)
            raise
        if writer := self._connection._writer:  # redis-py has no public way to its socket
            forks.hide(writer.get_extra_info("socket").fileno())

    async def _unsubscribe(self) -> None:
        if self._connection.is_connected:
            await self._connection.send_command("UNSUBSCRIBE")
            while "unsubscribe" not in await self._connection.read_response():
                pass

    async def _keep(self) -> None:
        connection = self._connection
        while True:
            try:
                if not connection.is_connected:
                    await self._subscribe()
                # This ends at once if the connection closes. A failover may close nothing.
                await connection.read_response(timeout=PING_SECONDS, disconnect_on_error=False)
                await connection.send_command("PING")
                # A server that is busy or cannot save refuses it, which is an answer too.
                with contextlib.suppress(ResponseError):
                    async with asyncio.timeout(PONG_SECONDS):
                        await connection.read_response(disconnect_on_error=False)
            except ERRORS:
                await connection.disconnect(nowait=True)
                await asyncio.sleep(RETRY_SECONDS)


@contextlib.asynccontextmanager
async def ownership_lock(server: Server) -> AsyncIterator[None]:
    channel = f"{server.channels}lock:{secrets.token_hex(8)}"
    await (presence := Presence(server, channel)).begin()
    try:
        deadline = time.monotonic() + OWNERSHIP_LOCK_SECONDS
        while not await server.write("lock", channel):
            if time.monotonic() > deadline:
                raise StoreError(
                    f"Cannot lock the store {server.name}: another process has held its lock for "
                    f"{OWNERSHIP_LOCK_SECONDS:g} s. See whether that process is stopped or stuck."
                )
            await asyncio.sleep(LOCK_POLL_SECONDS)
        yield
    finally:
        await presence.end()


class NamedLocks:
    """All of a process's name one channel, on which it listens from the first until `close`."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._locks = PolledLocks()
        self._presence: Presence | None = None
        self._channel = ""
        self._arriving = asyncio.Lock()

    def hold(self, name: str) -> contextlib.AbstractAsyncContextManager[None]:
        return self._locks.hold(name, partial(self._take, name), partial(self._give_back, name))

    async def close(self) -> None:
        await self._locks.close()
        await self._leave()

    async def _take(self, name: str) -> bool:
        async with self._arriving:
            if self._presence is None:
                await self._server.write("sweep_locks")
                channel = f"{self._server.channels}locks:{secrets.token_hex(8)}"
                await (presence := Presence(self._server, channel)).begin()
                self._presence, self._channel = presence, channel
        return await self._ask("take_lock", name)

    async def _give_back(self, name: str) -> bool:
        return await self._ask("give_back_lock", name)

    async def _ask(self, operation: str, name: str) -> bool:
        channel = self._channel
        try:
            done = await self._server.write(operation, {"name": name, "channel": channel})
        except StoreError:
            if channel == self._channel:
                await self._leave()  # or it might keep a lock that nobody gives back
            raise
        return bool(done) and channel == self._channel

    async def _leave(self) -> None:
        presence, self._presence, self._channel = self._presence, None, ""
        if presence:
            await presence.end()
