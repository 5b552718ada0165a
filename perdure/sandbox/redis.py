"""Snapshots and a guard in Redis or Valkey."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator

from perdure.actors.errors import ConfigurationError
from perdure.sandbox.box import SandboxError
from perdure.sandbox.redis_client import Client, UsesRedis
from perdure.sandbox.snapshots import SnapshotStore

RENEWALS_PER_LEASE = 4

_IF_OURS = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call({})"
_RENEW = _IF_OURS.format("'PEXPIRE', KEYS[1], ARGV[2]")
_RELEASE = _IF_OURS.format("'DEL', KEYS[1]")


class RedisSnapshots(UsesRedis, SnapshotStore):
    """A sandbox's are the fields of the hash `perdure:sandbox:snapshots:SCOPE:VALUE`."""

    async def names(self, key: str) -> list[str]:
        client = self._client()
        found = await client.run("list snapshots", "HKEYS", _key(client, "snapshots", key))
        return [each.decode(errors="replace") for each in found]

    async def get(self, key: str, name: str) -> bytes | None:
        client = self._client()
        archive: bytes | None = await client.run(
            "read a snapshot", "HGET", _key(client, "snapshots", key), name
        )
        return archive

    async def put(self, key: str, name: str, archive: bytes) -> None:
        client = self._client()
        await client.run("save a snapshot", "HSET", _key(client, "snapshots", key), name, archive)

    async def delete(self, key: str, name: str) -> None:
        client = self._client()
        await client.run("delete a snapshot", "HDEL", _key(client, "snapshots", key), name)


class RedisGuard(UsesRedis):
    """A lease on `perdure:sandbox:lock:SCOPE:VALUE`, which its holder keeps renewing.

    Args:
        lease_seconds: How long a holder that died or stalled keeps the others waiting.
    """

    def __init__(self, url: str, *, lease_seconds: float = 15) -> None:
        super().__init__(url)
        if type(lease_seconds) not in (int, float) or not 0.1 <= lease_seconds <= 86_400:
            raise ConfigurationError("lease_seconds is a number from 0.1 to 86400.")
        self._lease_seconds = lease_seconds

    @contextlib.asynccontextmanager
    async def hold(self, key: str) -> AsyncIterator[None]:
        client = self._client()
        lease = _Lease(client, _key(client, "lock", key), self._lease_seconds)
        async with client.locks.hold(key, lease.take, lease.give_back):
            yield


class _Lease:
    def __init__(self, client: Client, key: str, seconds: float) -> None:
        self._run, self._key = client.run, key
        self._token = secrets.token_hex(16).encode()
        self._milliseconds = round(seconds * 1000)
        self._pause = seconds / RENEWALS_PER_LEASE
        self._over = asyncio.Event()

    async def take(self) -> bool:
        # With GET, a repeat after a lost answer finds its own token. `get` has redis-py pass it on.
        command = ("SET", self._key, self._token, "NX", "PX", self._milliseconds, "GET")
        if await self._run("take the guard", *command, get=True) not in (None, self._token):
            return False
        self._renewer = asyncio.create_task(self._renew())
        return True

    async def give_back(self) -> bool:
        self._over.set()  # on Python 3.11, a send can swallow the cancellation
        self._renewer.cancel()
        return await self._script("release the guard", _RELEASE)

    async def _renew(self) -> None:
        while not self._over.is_set():
            await asyncio.sleep(self._pause)
            # The lease outlasts a failed renewal, and the release tells whether it was lost.
            with contextlib.suppress(SandboxError, TimeoutError):
                async with asyncio.timeout(self._pause):
                    if not await self._script("renew the guard", _RENEW):
                        return

    async def _script(self, action: str, source: str) -> bool:
        arguments = (self._key, self._token, self._milliseconds)
        return bool(await self._run(action, "EVAL", source, 1, *arguments))


def _key(client: Client, kind: str, key: str) -> str:
    """A sandbox's key is its scope, a hyphen and a value. The global one has no value."""
    return f"{client.prefix}{kind}:{key.replace('-', ':', 1)}"
