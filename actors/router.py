"""The way to sessions, from a driver or a parent. It rides out deaths and moves."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from perdure.actors import limits
from perdure.actors.channel import RECONNECT_SECONDS, BrokenChannelError, Caller
from perdure.actors.errors import MovedError, UnavailableError
from perdure.actors.fleet import SUPERVISOR, Fleet
from perdure.actors.session.commands import ChildOrder, Update
from perdure.actors.session.host import SessionHost
from perdure.actors.supervisor.supervisor import Supervisor
from perdure.eventstore.errors import PerdureError
from perdure.eventstore.store import SessionKey
from perdure.projections.turns import Outcome

R = TypeVar("R")

OUTAGE_SECONDS = 45  # a driver whose cluster's head is gone is ended by Ray after a minute
REMEMBERED_ROUTES = 100_000


class Router:
    """Everything sent through here must be safe to send twice."""

    def __init__(
        self, fleet: Fleet, check_owner: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._fleet = fleet
        self._check_owner = check_owner
        self._callers: dict[str, Caller[Any]] = {}
        self._routes: dict[SessionKey, str] = {}
        self.large_commands = asyncio.Semaphore(limits.LARGE_COMMANDS)
        self._ended: PerdureError | None = None

    async def to_supervisor(self, ask: Callable[[Caller[Supervisor]], Awaitable[R]]) -> R:
        return await self._persist(lambda: ask(self._caller(SUPERVISOR)))

    async def to_session(
        self, key: SessionKey, ask: Callable[[Caller[SessionHost]], Awaitable[R]]
    ) -> R:
        return await self._persist(lambda: self._ask(key, Supervisor.locate, ask))

    async def watch(self, key: SessionKey, after: int) -> Update:
        """Wait for events beyond `after`, without activating the session."""
        return await self._persist(
            lambda: self._ask(
                key,
                Supervisor.wait_active,
                lambda host: host.ask(SessionHost.watch, key, after, None),
            )
        )

    async def serve(self, key: SessionKey, order: ChildOrder) -> Outcome | None:
        return await self.to_session(key, lambda host: host.ask(SessionHost.serve, key, order))

    def check_open(self) -> None:
        if self._ended is not None:
            raise self._ended.with_traceback(None) from None

    def close(self, error: PerdureError) -> None:
        """Every call, waiting or yet to come, raises this."""
        self._ended = error
        for caller in self._callers.values():
            caller.close()

    async def _ask(
        self,
        key: SessionKey,
        find: Callable[[Supervisor, SessionKey], Awaitable[str]],
        ask: Callable[[Caller[SessionHost]], Awaitable[R]],
    ) -> R:
        if (actor := self._routes.get(key)) is None:
            actor = await self._caller(SUPERVISOR).ask(find, key)
            if len(self._routes) >= REMEMBERED_ROUTES:
                self._routes.clear()
            self._routes[key] = actor
        try:
            return await ask(self._caller(actor))
        except (BrokenChannelError, MovedError):
            self._routes.pop(key, None)
            raise

    def _caller(self, actor: str) -> Caller[Any]:
        self.check_open()
        if (caller := self._callers.get(actor)) is None or caller.broken:
            caller = self._callers[actor] = Caller(self._fleet.endpoint(actor))
        return caller

    async def _persist(self, attempt: Callable[[], Awaitable[R]]) -> R:
        failing_since = None
        while True:
            started = time.monotonic()
            try:
                return await attempt()
            except (BrokenChannelError, MovedError) as error:
                now = time.monotonic()
                reached = error.reached
            # A wait that ends in a move is no outage. The first retry is usually the last.
            if failing_since is None or (reached and now - started > 1):
                failing_since = now
                continue
            self.check_open()
            if self._check_owner:
                await self._check_owner()
            if now - failing_since > OUTAGE_SECONDS:
                raise UnavailableError(
                    f"The runtime's actors have not answered for {OUTAGE_SECONDS} s. What was "
                    "acknowledged is safe. On a cluster, they go on once a node has room for "
                    "them. Otherwise close this Runtime, and open a new one."
                )
            await asyncio.sleep(RECONNECT_SECONDS)
