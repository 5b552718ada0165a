"""Reaching a PostgreSQL server: connecting, checking that it can keep the promises, retrying."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import asyncpg
from sqlalchemy.exc import DBAPIError

from perdure.eventstore import forks
from perdure.eventstore.errors import ConflictError, StoreError
from perdure.eventstore.outages import ride_out
from perdure.eventstore.store import without_secrets

T = TypeVar("T")
if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

OLDEST_VERSION = 12  # the first with tcp_user_timeout
CONNECT_SECONDS = 10
STATEMENT_SECONDS = 60
OUTAGE_SECONDS = 30

_SETTINGS = """
    -- A frozen process must not keep its locks, nor a lost machine its claim.
    SET idle_in_transaction_session_timeout = '5s';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '11s';
    -- A connection that holds a lock is idle, and must stay. The setting came with version 14.
    SELECT set_config('idle_session_timeout', '0', false)
    WHERE current_setting('idle_session_timeout', true) <> '0';
    -- The fence relies on a statement seeing what committed while it waited for a lock.
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config('application_name', 'perdure', false)
    WHERE current_setting('application_name') = ''"""

_ERRORS = (
    DBAPIError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
)
# A lost connection, a deadlock, too many connections, a server that is stopping or starting, one
# that has become a standby, and a transaction that was ended for idling.
_PASSING = ("08", "40", "53300", "57P", "25006", "25P03")
_UNIQUE_VIOLATION = "23505"
# How the ValueErrors begin that are about TLS. Any other may quote a password.
_ABOUT_TLS = ("[SSL", "`ssl", "root certificate", "direct TLS")

logger = logging.getLogger("perdure")


class Server:
    def __init__(self, url: str) -> None:
        self._dsn = "postgresql://" + url.partition("://")[2]
        self._name = without_secrets(url)

    async def connect(self) -> Connection:
        connection = await self._connect()
        try:
            if not connection.is_closed():  # asyncpg has no public way to its socket
                transport = connection._transport  # type: ignore[attr-defined]
                forks.hide(transport.get_extra_info("socket").fileno())
            await connection.execute(_SETTINGS)
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def _connect(self, **options: Any) -> Connection:
        try:
            connection: Connection = await asyncpg.connect(
                self._dsn, timeout=CONNECT_SECONDS, command_timeout=STATEMENT_SECONDS, **options
            )
        except (ValueError, IndexError) as error:
            if str(error).startswith(_ABOUT_TLS):
                raise StoreError(
                    f"Cannot use TLS with the store {self._name}: {_first_line(error)}. Check "
                    "sslmode, and that sslrootcert=PATH names the certificate of the server's "
                    "authority."
                ) from None
            raise StoreError(
                "The store's URL is not valid. Write postgresql://USER:PASSWORD@HOST/DATABASE, "
                "with any @, / or ? in the password percent-encoded."
            ) from None
        return connection

    async def check(self, *, writing: bool) -> None:
        async with contextlib.AsyncExitStack() as opened:
            first, second = [await self._probe(opened) for _ in range(2)]
            if (version := first.get_server_version().major) < OLDEST_VERSION:
                raise StoreError(
                    f"{self._name} is version {version}. Use PostgreSQL {OLDEST_VERSION} or later."
                )
            backend = await _ask(first, "SELECT pg_backend_pid()")
            async with second.transaction():
                backends = [await second.fetchval("SELECT pg_backend_pid()")]
                if backend in backends or backend != await _ask(first, "SELECT pg_backend_pid()"):
                    raise StoreError(
                        f"{self._name} is behind a pooler in transaction mode, such as PgBouncer. "
                        "A runtime holds its store with a lock on a connection of its own, so "
                        "connect directly, or set pool_mode = session."
                    )
            if (encoding := await first.fetchval("SHOW server_encoding")) != "UTF8":
                raise StoreError(
                    f"{self._name} has the encoding {encoding}, which cannot hold all text. "
                    "Create a database with ENCODING 'UTF8'."
                )
            if writing and await first.fetchval("SHOW fsync") != "on":
                logger.warning(
                    "%s runs with fsync off, so a crash of its machine can lose what was "
                    "acknowledged. Set fsync = on.",
                    self._name,
                )

    async def _probe(self, opened: contextlib.AsyncExitStack) -> Connection:
        """It leaves no setting or statement on a connection that a pooler lends to others."""
        connection = await self._connect(statement_cache_size=0)
        opened.push_async_callback(hang_up, connection)
        return connection

    async def persist(self, action: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Rides out a restart or a failover. The attempt must be safe to repeat."""
        with self.explained(action):
            return await ride_out(attempt, _passes, OUTAGE_SECONDS)

    @contextlib.contextmanager
    def explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except _ERRORS as error:
            cause = _cause(error)
            if isinstance(cause, asyncpg.DataError):
                # Not a StoreError, which would fail the other sessions' writes in its batch.
                raise ValueError("PostgreSQL cannot hold one of these values.") from None
            if _state(cause) == _UNIQUE_VIOLATION:
                raise ConflictError("The store already has that log or event.") from None
            raise StoreError(
                f"Cannot {action} the store {self._name}: {_first_line(cause)}. "
                "Check the URL, the role's rights, and that the server is up and has room."
            ) from None


async def hang_up(connection: Connection) -> None:
    with contextlib.suppress(*_ERRORS):
        await connection.close(timeout=CONNECT_SECONDS)


async def _ask(connection: Connection, query: str) -> Any:
    async with connection.transaction():  # or a pooler could part its preparing from its running
        return await connection.fetchval(query)


def _cause(error: BaseException) -> BaseException:
    """The driver's own error, which SQLAlchemy wraps twice."""
    if isinstance(error, DBAPIError) and error.orig:
        return error.orig.__cause__ or error.orig
    return error


def _first_line(error: BaseException) -> str:
    """The others may quote rows."""
    return (str(error) or "it did not answer in time").splitlines()[0].rstrip(".")


def _state(error: BaseException) -> str:
    return getattr(error, "sqlstate", None) or ""


def _passes(raised: Exception) -> bool:
    if not isinstance(raised, _ERRORS):
        return False
    error = _cause(raised)
    if isinstance(error, asyncpg.PostgresError):
        return _state(error).startswith(_PASSING)
    return not isinstance(error, ValueError)
