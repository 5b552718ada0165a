"""Reaching the Redis server of a sandbox's snapshots or guard."""

import asyncio
import contextlib
from functools import partial
from typing import TYPE_CHECKING, Any

from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import require
from perdure.eventstore.errors import StoreError
from perdure.eventstore.outages import ride_out
from perdure.eventstore.polled_locks import PolledLocks
from perdure.eventstore.store import without_secrets
from perdure.sandbox.box import SandboxError

if TYPE_CHECKING:
    from redis.asyncio import BlockingConnectionPool

OUTAGE_SECONDS = 5

_MISSING = "A sandbox's use of Redis needs redis-py: pip install 'perdure[redis]'."
_BAD_URL = (
    "Write redis://USER:PASSWORD@HOST:PORT/DATABASE?prefix=NAME, with a number for the database, "
    "any @, /, ? or # in the password percent-encoded, and only letters, digits, '_', '.' and '-' "
    "in the prefix."
)


class Client:
    """One event loop's connections."""

    def __init__(self, url: str) -> None:
        try:
            from redis.asyncio import Redis
        except ImportError:
            raise SandboxError(_MISSING) from None
        self.name = without_secrets(url)
        self._pool, prefix = _pool_and_prefix(url)
        self._redis: Any = Redis(connection_pool=self._pool)
        self.prefix = f"{prefix}:sandbox:"
        self.locks = PolledLocks()

    async def run(self, action: str, *command: object, **options: object) -> Any:
        """It rides out a short outage, so the command must be safe to repeat."""
        from redis import exceptions

        from perdure.eventstore.redis.server import is_passing, words_of

        attempt = partial(self._redis.execute_command, *command, **options)
        try:
            return await ride_out(attempt, is_passing, OUTAGE_SECONDS)
        except (exceptions.RedisError, OSError) as error:
            if isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError):
                fix = f"Check the URL's user and password, and its rights to {self.prefix}*."
            elif isinstance(error, exceptions.OutOfMemoryError):
                fix = "Raise the server's maxmemory, or lower keep_snapshots."
            elif isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError | OSError):
                fix = "Check the URL, and that the server is up."
            else:
                fix = f"It must be a primary of version 7 or later, with {self.prefix}* left to us."
            problem = f"Cannot {action} in {self.name}: {words_of(error)}. {fix}"
            raise SandboxError(problem) from None

    async def close(self) -> None:
        from redis.exceptions import RedisError

        with contextlib.suppress(RedisError, OSError):
            await self._pool.disconnect()


class UsesRedis:
    """Runtimes in one process may share an object, but a connection belongs to one event loop."""

    def __init__(self, url: str) -> None:
        if not (isinstance(url, str) and url.startswith(("redis://", "rediss://"))):
            raise ConfigurationError(f"{type(self).__name__} takes a URL. {_BAD_URL}")
        require(type(self).__name__, "redis", "redis")
        self._url = url
        self._clients: dict[asyncio.AbstractEventLoop, Client] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({without_secrets(self._url)!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_clients": {}}

    def _client(self) -> Client:
        if (loop := asyncio.get_running_loop()) not in self._clients:
            self._clients[loop] = Client(self._url)
        return self._clients[loop]

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.close()


def _pool_and_prefix(url: str) -> "tuple[BlockingConnectionPool, str]":
    from perdure.eventstore.redis.server import pool_and_prefix

    try:
        pool, prefix = pool_and_prefix(url)
    except StoreError:
        raise SandboxError(f"The sandbox's Redis URL is not valid. {_BAD_URL}") from None
    pool.connection_kwargs["decode_responses"] = False  # archives are not text
    return pool, prefix
