"""What a driver does on entering and on leaving a runtime."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from operator import methodcaller
from typing import Any

from perdure.actors.cluster.connection import Embedded
from perdure.actors.errors import UnavailableError, closed_error
from perdure.actors.fleet import ROSTER, SUPERVISOR, Fleet
from perdure.actors.router import Router
from perdure.actors.settings import Charter, Needs
from perdure.actors.supervisor.placement import host_name
from perdure.actors.supervisor.supervisor import Supervisor
from perdure.actors.telemetry import environment
from perdure.actors.telemetry.metrics import Tally
from perdure.actors.telemetry.monitor import TelemetryConfig
from perdure.actors.telemetry.traces import FLUSH_SECONDS
from perdure.eventstore.errors import PerdureError, taken_over
from perdure.eventstore.events import new_id
from perdure.eventstore.store import EventStore, SessionKey
from perdure.eventstore.threads import in_daemon_thread

DRAIN_SLACK_SECONDS = 5  # beyond the grace period, for actors that are slow to answer
HEAD_POLL_SECONDS = 0.5
SLOW_START_SECONDS = 30
_WAITING = (
    "The runtime's actors have not all started yet. They may be waiting for a node with the "
    "resources that they ask for, which 'ray status' shows."
)

logger = logging.getLogger("perdure")


class Driver:
    def __init__(
        self, store: EventStore, charter: Charter, fleet: Fleet, embedded: Embedded | None = None
    ) -> None:
        self._store = store
        self.agents: list[str] = []
        self.adopted: set[str] = set()  # its own, which it left as another driver had deployed them
        self.limits = charter.settings.limits
        self._charter = charter
        self._fleet = fleet
        self.router = Router(self._fleet, self._check_owner)
        self._embedded = embedded
        self._watcher = asyncio.create_task(self._watch_ray())
        self._telemetry: TelemetryConfig | None = None
        self._relay: asyncio.Task[None] | None = None

    @property
    def store(self) -> EventStore:
        self.router.check_open()
        return self._store

    @property
    def on_a_cluster(self) -> bool:
        return self._embedded is None

    async def register(
        self,
        agents: Mapping[str, object],
        needs: Mapping[str, Needs] = {},
        telemetry: TelemetryConfig | None = None,
    ) -> None:
        """Takes each agent's name, and what its actors are to load."""
        self._fleet.spawn("supervisor", SUPERVISOR)
        # The supervisor would start the pool too, but only once it has started itself.
        for number in range(self._charter.settings.pool_size):
            self._fleet.spawn("session", host_name(number))
        # First, so that the turns that the agents take up are traced.
        registering = [self._observe(telemetry)] if telemetry else []
        registering += [self._register(n, e, needs.get(n, Needs())) for n, e in agents.items()]
        hint = asyncio.get_running_loop().call_later(SLOW_START_SECONDS, logger.warning, _WAITING)
        try:
            for error in await asyncio.gather(*registering, return_exceptions=True):
                if error is not None:
                    raise error
            self.agents = await self.router.to_supervisor(lambda to: to.ask(Supervisor.agents))
        finally:
            hint.cancel()

    async def has(self, agent: str) -> bool:
        """Another driver may have registered it since this one entered."""
        if agent not in self.agents:
            self.agents = await self.router.to_supervisor(lambda to: to.ask(Supervisor.agents))
        return agent in self.agents

    async def erase(self, key: SessionKey, log_id: str) -> None:
        await self.router.to_supervisor(lambda to: to.ask(Supervisor.erase, key, log_id))

    async def metrics(self) -> Tally:
        return await self.router.to_supervisor(lambda to: to.ask(Supervisor.metrics))

    async def check(self) -> None:
        """Returns once turns can run. Raises if they no longer can."""
        await self._check_owner()
        await self.router.to_supervisor(lambda to: to.ask(Supervisor.agents))

    async def leave(self) -> None:
        """The last driver out of a runtime that is not detached lets tools finish and ends it."""
        try:
            async with self._store.ownership_lock():
                await self._store.release()
                owner = await self._store.owner()
                deposed = owner.generation != self._charter.generation
                if deposed or not (owner.alive or self._charter.detached):
                    await self._end_runtime(drain=not deposed)
                    return
            if self._telemetry:
                await self._ask_last(Supervisor.flush, 0)
        finally:
            for task in filter(None, (self._watcher, self._relay)):
                task.cancel()
            self.router.close(closed_error())

    async def _end_runtime(self, *, drain: bool) -> None:
        try:
            if drain:
                await self._ask_last(Supervisor.drain, self._charter.settings.grace_seconds)
        finally:
            self.router.close(closed_error())
            with contextlib.suppress(UnavailableError):
                self._check_ray()
                self._fleet.disband()

    async def _ask_last(
        self, method: Callable[[Supervisor], Awaitable[None]], seconds: float
    ) -> None:
        seconds += DRAIN_SLACK_SECONDS + (FLUSH_SECONDS if self._telemetry else 0)
        with contextlib.suppress(PerdureError, TimeoutError):
            async with asyncio.timeout(seconds):
                await self.router.to_supervisor(lambda to: to.ask(method))

    async def _observe(self, telemetry: TelemetryConfig) -> None:
        if provider := environment.own_provider():
            self._relay = asyncio.create_task(self._feed(provider))
        await self.router.to_supervisor(lambda to: to.ask(Supervisor.observe, telemetry))
        self._telemetry = telemetry

    async def _feed(self, provider: Any) -> None:
        from perdure.actors.telemetry.delivery import feed

        received = ""
        with contextlib.suppress(PerdureError):  # which every other call raises too
            while True:
                ask = methodcaller("ask", Supervisor.spans, received)
                received, spans = await self.router.to_supervisor(ask)
                await asyncio.wrap_future(in_daemon_thread(partial(feed, provider, spans)))

    async def _register(self, agent: str, parcel: object, needs: Needs) -> None:
        # Started from here, the actors belong to this driver's job and get its runtime_env.
        actors = [f"agent-{new_id()}" for _ in range(needs.replicas)]
        try:
            for actor in actors:
                self._fleet.remember(actor, parcel)
                self._fleet.spawn("agent", actor, **needs.ray_options)
            await self.router.to_supervisor(lambda to: to.ask(Supervisor.register, agent, actors))
        except (PerdureError, asyncio.CancelledError):
            # Left waiting for resources, they would keep the autoscaler adding nodes.
            self._check_ray()
            if actors not in (self._fleet.recall(ROSTER) or {}).get(agent, ()):
                for actor in actors:
                    self._fleet.kill(actor)
            raise

    def _check_ray(self) -> None:
        """A call to a Ray whose head is dead does not fail. It waits."""
        if self._embedded:
            self._embedded.check_alive()

    async def _watch_ray(self) -> None:
        try:
            while self._embedded:
                self._check_ray()
                await asyncio.sleep(HEAD_POLL_SECONDS)
        except UnavailableError as error:
            self.router.close(error)

    async def _check_owner(self) -> None:
        if (await self._store.owner()).generation != self._charter.generation:
            raise taken_over()
