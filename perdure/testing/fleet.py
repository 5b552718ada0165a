"""A fleet without Ray. Its actors serve what Ray's do, over the same channels."""

import asyncio
import contextlib
import pickle
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import Any, cast

from perdure.actors.agent import running
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.worker import AgentWorker
from perdure.actors.channel import Endpoint, Exchange, Server
from perdure.actors.fleet import Fleet, Role
from perdure.actors.router import Router
from perdure.actors.session.host import SessionHost
from perdure.actors.settings import Charter
from perdure.actors.supervisor.supervisor import Supervisor
from perdure.eventstore.store import EventStore
from perdure.testing.processes import CURRENT, Process


class LocalActor(Process):
    """One life of an actor."""

    def __init__(
        self, role: Role, name: str, serve: Callable[[Role, str], Awaitable[object]]
    ) -> None:
        super().__init__(name)
        self.role: Role = role
        self.server = self.call(Server, partial(serve, role, name))


class LocalFleet(Fleet):
    """`agents` makes each definition anew, as a restart does. Register each under its name."""

    def __init__(
        self, charter: Charter, store: EventStore, agents: Mapping[str, Callable[[], Definition]]
    ) -> None:
        self.actors: dict[str, LocalActor] = {}
        self.dead: list[LocalActor] = []
        self.store = cast(EventStore, _Connection(store, self._use_store))
        self._charter = charter
        self._agents = agents
        self._memory: dict[str, bytes] = {}

    def crash(self, name: str) -> None:
        """As SIGKILL does, after which Ray starts it again."""
        role = self.actors[name].role
        self._end(name)
        self.spawn(role, name)

    def spawn(self, role: Role, name: str, **wanted: Any) -> None:
        if name not in self.actors:
            self.actors[name] = LocalActor(role, name, self._serve)

    def is_down(self, name: str) -> bool:
        return name not in self.actors

    def endpoint(self, name: str) -> Endpoint:
        @contextlib.asynccontextmanager
        async def open_channel(channel: str) -> AsyncIterator[Exchange]:
            (actor := self.actors[name]).server.open(channel)
            yield partial(self._exchange, actor, channel)

        return open_channel

    def names(self) -> list[str]:
        return list(self.actors)

    def kill(self, name: str) -> None:
        self._end(name)
        self._memory.pop(name, None)

    def disband(self) -> None:
        self._memory.clear()
        for name in self.names():
            self._end(name)

    def remember(self, name: str, value: object) -> None:
        self._memory[name] = pickle.dumps(value)

    def recall(self, name: str) -> Any:
        return (stored := self._memory.get(name)) and pickle.loads(stored)

    def _end(self, name: str) -> None:
        if actor := self.actors.pop(name, None):
            actor.kill()
            self.dead = [each for each in (*self.dead, actor) if each.tasks]

    async def _serve(self, role: Role, name: str) -> object:
        settings = self._charter.settings
        if role == "agent":
            return AgentWorker(self._agents[self.recall(name)](), self.store, settings, running.run)
        if role == "session":
            return SessionHost(self._charter, self.store, self, Router(self))
        return Supervisor(self._charter, self.store, self)

    def _exchange(
        self, actor: LocalActor, channel: str, serial: int, requests: bytes
    ) -> asyncio.Future[bytes]:
        """A death cancels the task, which breaks the channel."""
        answer = actor.start(actor.server.exchange(channel, serial, requests))
        if (sender := CURRENT.get()) and not sender.alive:
            answer.cancel()
        return answer

    async def _use_store(self, method: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        # The store's own tasks serve every process, so they must not die with this one.
        token = CURRENT.set(None)
        try:
            return await method(*args, **keywords)
        finally:
            CURRENT.reset(token)


class _Connection:
    """Stands in for a store, and sends each call of a coroutine method through `use`."""

    scan = EventStore.scan
    name = EventStore.name

    def __init__(self, store: EventStore, use: Callable[..., Awaitable[Any]]) -> None:
        self.local, self.annex, self.url = store.local, store.annex, store.url
        self.ownership_lock, self.lock = store.ownership_lock, store.lock
        self._store = store
        self._use = use

    def __getattr__(self, name: str) -> Any:
        return partial(self._use, getattr(self._store, name))
