"""Reaching a Redis server: its URL, a few connections, running scripts, retrying."""

import asyncio
import contextlib
import json
import re
from collections.abc import Awaitable, Callable, Iterator
from importlib.resources import files
from typing import Any, TypeVar
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Connection, Redis
from redis.asyncio.connection import parse_url

from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.outages import ride_out
from perdure.eventstore.store import without_secrets

T = TypeVar("T")

FORMAT = 1
DEFAULT_PREFIX = "perdure"

CONNECTIONS = 4  # of one process, besides those that hold its locks
CONNECT_SECONDS = 10
COMMAND_SECONDS = 60
COMMAND_BYTES = 2**29  # the default of proto-max-bulk-len
OUTAGE_SECONDS = 30

ERRORS = (exceptions.RedisError, OSError)

_ADVICE = {
    "OOM": "Raise the server's maxmemory, and delete sessions to stay below it.",
    "NOPERM": "Give the user the rights that docs/stores.md lists.",
    "STOREGONE": "The server was flushed, evicted keys or restarted without persistence. "
    "Restore the store from a backup.",
    "WRONGTYPE": "Another program writes under the store's prefix. Give the store another one.",
}
_USUAL_ADVICE = "Check the URL and its password, and that the server is up and has room."


class Server:
    def __init__(self, url: str) -> None:
        self.name = without_secrets(url)
        self.pool, prefix = pool_and_prefix(url)
        self.prefix = f"{prefix}:"
        # Unlike keys, channels are shared by all the databases of a server.
        self.channels = f"{prefix}:{self.pool.connection_kwargs.get('db', 0)}:"
        self.client = Redis(connection_pool=self.pool)
        self._calls: set[asyncio.Task[Any]] = set()
        self._reading = self.client.register_script(_source("reads", "no-writes"))
        self._growing = self.client.register_script(_source("writes"))
        self._writing = self.client.register_script(_source("writes", "allow-oom"))

    async def read(self, operation: str, argument: object = None) -> Any:
        return await self._run("read", self._reading, operation, argument)

    async def grow(self, operation: str, argument: object) -> Any:
        """A write that a full server refuses before it starts."""
        return await self._run("write to", self._growing, operation, argument)

    async def write(self, operation: str, argument: object = None) -> Any:
        """A small write, which a full server takes too. Otherwise nobody could make room."""
        return await self._run("write to", self._writing, operation, argument)

    async def _run(
        self, action: str, script: Callable[..., Awaitable[Any]], operation: str, argument: object
    ) -> Any:
        # The server would hang up, which looks like an outage and holds up every write behind it.
        if len(data := to_json(argument).encode()) > COMMAND_BYTES:
            raise StoreError(
                f"Cannot {action} the store {self.name}: one command can hold "
                f"{COMMAND_BYTES >> 20} MiB, and this has {len(data) >> 20}. "
                "Keep sessions and snapshots smaller, or use another kind of store."
            )
        arguments = [self.prefix, FORMAT, operation, data]
        # Let each call finish: cancelled, it would cost its connection.
        call = asyncio.create_task(self.persist(action, lambda: script(args=arguments)))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return await asyncio.shield(call)

    async def persist(self, action: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Rides out a restart or a failover. The attempt must be safe to repeat."""

        async def at_the_primary() -> T:
            try:
                return await attempt()
            except exceptions.ReadOnlyError:  # the name may lead elsewhere by now
                await self.pool.disconnect(inuse_connections=False)
                raise

        with self.explained(action):
            return await ride_out(at_the_primary, is_passing, OUTAGE_SECONDS)

    @contextlib.contextmanager
    def explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except ERRORS as error:
            raise self.explain(action, error) from None

    def explain(self, action: str, error: Exception) -> StoreError:
        said, code = words_of(error), _code(error)
        if code == "OOM":
            said = "the server is out of memory"
        kind = DamagedLogError if code == "WRONGTYPE" or "XADD is equal" in said else StoreError
        advice = _ADVICE.get(code, _USUAL_ADVICE)
        return kind(f"Cannot {action} the store {self.name}: {said}. {advice}")

    async def close(self) -> None:
        await asyncio.gather(*self._calls, return_exceptions=True)
        with contextlib.suppress(*ERRORS):
            await self.pool.disconnect()


def new_connection(pool: BlockingConnectionPool) -> Connection:
    """One outside the pool, which connects when it is first used."""
    connection: Connection = pool.make_connection()  # type: ignore[no-untyped-call]
    return connection


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _source(name: str, flags: str = "") -> str:
    shared, own = (files(__package__).joinpath(f"{each}.lua") for each in ("shared", name))
    return f"#!lua flags={flags}\n{shared.read_text()}{own.read_text()}return run()"


def pool_and_prefix(url: str) -> tuple[BlockingConnectionPool, str]:
    try:
        parts = urlsplit(url)
        # redis-py would take part of a password for an address, or fall back on database 0.
        misplaced = "#" in url or "@" in parts.query or not re.fullmatch(r"/?\d*", parts.path)
        if misplaced or not parts.hostname:
            raise ValueError
        options: dict[str, Any] = {
            "max_connections": CONNECTIONS,
            "socket_connect_timeout": CONNECT_SECONDS,
            "socket_timeout": COMMAND_SECONDS,
            **parse_url(url),
        }
        prefix = options.pop("prefix", DEFAULT_PREFIX)
        # Bytes that are no UTF-8 are replaced, and then fail their event's checksum.
        options.update(protocol=2, timeout=None, decode_responses=True, encoding_errors="replace")
        pool = BlockingConnectionPool(**options)
        new_connection(pool)  # which refuses an unknown option
    except (ValueError, TypeError, exceptions.RedisError):  # their messages may quote a password
        raise StoreError(
            "The store's URL is not valid. Write redis://USER:PASSWORD@HOST:PORT/DATABASE, with a "
            "number for the database and any @, /, ? or # in the password percent-encoded. "
            "Its options are prefix and those of redis-py."
        ) from None
    # With a colon, one store's keys could be another's.
    if not re.fullmatch(r"[\w.-]+", prefix, re.ASCII):
        raise StoreError("A store's prefix may hold only letters, digits, '_', '.' and '-'.")
    return pool, prefix


def _code(error: Exception) -> str:
    return getattr(error, "status_code", None) or str(error).partition(" ")[0]


def words_of(error: Exception) -> str:
    """Without the script's hash or the command's arguments that may follow them."""
    return re.split(r" script: |, with args", str(error))[0].rstrip(". ") or "no answer"


def is_passing(error: Exception) -> bool:
    if isinstance(error, exceptions.AuthenticationError | exceptions.AuthorizationError):
        return False
    if isinstance(error, exceptions.ResponseError):
        return _code(error) in ("BUSY", "MASTERDOWN", "NOSCRIPT", "READONLY")
    return isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError | OSError)
