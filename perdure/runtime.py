"""The runtime, for asyncio."""

import contextlib
import logging
import math
import os
from collections import Counter
from collections.abc import Iterable
from typing import Any, Self, get_args

from perdure import reading
from perdure.actors.agent.agent import Agent
from perdure.actors.agent.delegation import with_descendants
from perdure.actors.agent.parcel import pack, refuse_while_loading
from perdure.actors.driver import Driver
from perdure.actors.errors import ConfigurationError, InputError, closed_error
from perdure.actors.limits import Limits
from perdure.actors.membership import Terms, take_part
from perdure.actors.settings import ONE_OFF, Placement, Settings
from perdure.actors.telemetry.monitor import TelemetryConfig
from perdure.actors.text import storable
from perdure.actors.validation import whole
from perdure.checks import Input, checked_id, checked_session_id, checked_store
from perdure.eventstore.codec import Codec
from perdure.eventstore.events import new_id, now_ms
from perdure.eventstore.opening import MEMORY, open_store
from perdure.eventstore.store import EventStore, SessionKey
from perdure.models import resolve
from perdure.projections.turns import Outcome
from perdure.reading import SessionInfo
from perdure.session import AsyncSession
from perdure.turn import TurnTimeoutError

IDLE_SECONDS = 30.0
GRACE_SECONDS = 5.0
MOST_DEFAULT_SESSION_ACTORS = 4  # more only queue for SQLite's one write lock

logger = logging.getLogger("perdure")


class AsyncRuntime:
    """Runs agents over a store. Use it with `async with`, or await `start` and `close`.

    Args:
        agents: Each takes over the stored sessions of its name. Those that they call come along.
        store: A SQLite file's path, a URL such as `postgresql://HOST/DATABASE`, or `memory://`
            for a store that lasts as long as the runtime. By default `PERDURE_STORE`, or else
            `.perdure/sessions.db`.
        codec: What is stored passes through it, such as `Encryption(key)`. By default
            `PERDURE_KEYS` or `PERDURE_CODEC` gives it.
        address: A Ray cluster to use. By default: the Ray that is initialised, the one that
            `RAY_ADDRESS` names, or an embedded one.
        placement: With `pooled`, sessions share actors once there are more than `pool_size`.
            With `dedicated` they never do.
        pool_size: Session actors kept warm. By default one per core, up to 4.
        max_pool_size: The pool grows up to this, by one actor for every 100 active sessions. By
            default 16 where actors spread over a cluster, and elsewhere it does not grow.
        idle_seconds: How long a session with nothing to do stays in memory.
        grace_seconds: How long a running tool may take to finish when its turn is stopped or the
            runtime closes.
        take_over: Fence a live runtime that holds the store, instead of joining it.
        limits: Bounds on sizes, queues and active sessions, in place of the default ones.
    """

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        *,
        store: str | os.PathLike[str] | None = None,
        codec: Codec | None = None,
        address: str | None = None,
        placement: Placement = "pooled",
        pool_size: int | None = None,
        max_pool_size: int | None = None,
        idle_seconds: float = IDLE_SECONDS,
        grace_seconds: float = GRACE_SECONDS,
        take_over: bool = False,
        limits: Limits | None = None,
    ) -> None:
        if pool_size is None:
            pool_size = min(os.cpu_count() or 1, MOST_DEFAULT_SESSION_ACTORS)
        limits = Limits() if limits is None else limits
        settings = Settings(placement, pool_size, idle_seconds, grace_seconds, limits)
        _check_settings(settings)
        if max_pool_size is not None:
            whole(max_pool_size, "max_pool_size", pool_size)
            settings = settings._replace(max_pool_size=max_pool_size)
        self._agents = _checked_agents(agents)
        self._family = _checked_agents(with_descendants(self._agents))
        self._location = checked_store(store, codec)
        self._codec = codec
        self._terms = Terms(settings, address, take_over, temporary_store=self._location == MEMORY)
        self._exits = contextlib.AsyncExitStack()
        self._started: Driver | None = None

    async def start(self) -> None:
        """Open the store, start or join its runtime, and let open turns continue."""
        if self._started is not None:
            return
        self._terms = self._terms._replace(telemetry=TelemetryConfig.here())
        try:
            self._started = await self._enter()
            await self._warn_of_waiting_turns()
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        """Leave. The last driver of an embedded runtime lets running tools finish, then ends it."""
        self._started = None
        await self._exits.aclose()

    def session(self, agent: Agent | str, id: str, *, user: str | None = None) -> AsyncSession:
        """A handle on a conversation. With `user`, it creates and reaches only that user's."""
        key = SessionKey(self._name_of(agent), checked_session_id(id))
        return self._session(key, None if user is None else checked_id(user, "user"))

    async def call(
        self,
        agent: Agent | str,
        message: Input,
        *,
        timeout: float | None = None,
        output: Any = None,
    ) -> Outcome:
        """One turn, in a session that is deleted when this returns or raises."""
        session = self._session(SessionKey(self._name_of(agent), ONE_OFF + new_id()), None)
        try:
            return await session.call(message, timeout=timeout, output=output)
        except TurnTimeoutError:
            raise TurnTimeoutError(f"The one-off call was given up after {timeout:g} s.") from None
        finally:
            await session.delete()

    async def sessions(
        self,
        agent: Agent | str | None = None,
        *,
        user: str | None = None,
        after: SessionInfo | None = None,
        limit: int = 100,
    ) -> list[SessionInfo]:
        """A page of stored sessions, ordered by agent and id. `after` is the last of a page."""
        name = agent.name if isinstance(agent, Agent) else agent
        user = None if user is None else checked_id(user, "user")
        return await reading.list_sessions(self._driver.store, name, after, limit, user)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _enter(self) -> Driver:
        # What can be wrong without Ray fails first, and fast.
        refuse_while_loading()
        parcels = [pack(resolve(agent)) for agent in self._family]
        store = await self._open_store()
        return await self._exits.enter_async_context(take_part(store, parcels, self._terms))

    async def _open_store(self) -> EventStore:
        store = await open_store(self._location, codec=self._codec)
        self._exits.push_async_callback(store.close)
        return store

    @property
    def _driver(self) -> Driver:
        if self._started is None:
            raise closed_error()
        return self._started

    @property
    def _limits(self) -> Limits:
        """Those in force, which are another's if this one has joined it."""
        return self._started.limits if self._started else self._terms.settings.limits

    def _session(self, key: SessionKey, user: str | None) -> AsyncSession:
        agent = next((each for each in self._family if each.name == key.agent), None)
        return AsyncSession(self._driver, key, user, agent)

    def _name_of(self, agent: Agent | str) -> str:
        name = agent.name if isinstance(agent, Agent) else agent
        if name not in self._driver.agents:
            known = ", ".join(self._driver.agents) or "none"
            raise InputError(
                f"There is no agent named {name!r} in this runtime (it has: {known}). "
                "Pass it to Runtime([...])."
            )
        return storable(name)

    async def _warn_of_waiting_turns(self) -> None:
        due = await self._driver.store.due(now_ms())
        for agent, count in Counter(key.agent for key in due).items():
            if agent not in self._driver.agents:
                logger.warning(
                    "%d open turn(s) wait for the agent %r, which nobody has registered. "
                    "They continue once a Runtime is given an agent of that name.",
                    count,
                    agent,
                )


def _checked_agents(agents: Iterable[Agent]) -> list[Agent]:
    listed = list(agents) if isinstance(agents, Iterable) else [None]
    checked = [agent for agent in listed if isinstance(agent, Agent)]
    if len(checked) != len(listed):
        raise ConfigurationError("A runtime takes a list of agents: Runtime([agent, ...]).")
    for name, count in Counter(agent.name for agent in checked).items():
        if count > 1:
            raise ConfigurationError(f"{count} agents are named {name!r}. Give each its own name.")
    return checked


def _check_settings(settings: Settings) -> None:
    placement, pool_size, idle, grace, limits, _ = settings
    if type(limits) is not Limits:
        raise ConfigurationError("limits is a Limits, such as Limits(queue_length=10).")
    if placement not in get_args(Placement):
        raise ConfigurationError(f"placement is 'pooled' or 'dedicated', not {placement!r}.")
    whole(pool_size, "pool_size", 1)
    if not isinstance(idle, int | float) or not 0 < idle < math.inf:
        raise ConfigurationError(f"idle_seconds must be a number above 0, not {idle!r}.")
    if not isinstance(grace, int | float) or not 0 <= grace < math.inf:
        raise ConfigurationError(f"grace_seconds must be a number from 0, not {grace!r}.")
