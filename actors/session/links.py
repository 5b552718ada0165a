"""A session host's channels to the agents' workers, and what it knows of them."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from perdure.actors.agent.worker import AgentWorker
from perdure.actors.channel import RECONNECT_SECONDS, BrokenChannelError, Caller, Endpoint
from perdure.actors.effects import Greeting, Workers
from perdure.actors.settings import Roster
from perdure.eventstore.errors import PerdureError


class _Link(NamedTuple):
    caller: Caller[AgentWorker]
    greeting: Greeting


class AgentLinks:
    def __init__(self, endpoint: Callable[[str], Endpoint], changed: Callable[[str], None]) -> None:
        self._endpoint = endpoint
        self._changed = changed
        self._roster: Roster = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._links: dict[str, _Link] = {}
        self.draining = False

    def update(self, roster: Roster) -> None:
        earlier, self._roster = self._roster, roster
        wanted = {actor: agent for agent, actors in roster.items() for actor in actors}
        for actor in self._tasks.keys() - wanted.keys():
            self._tasks.pop(actor).cancel()
        for actor in wanted.keys() - self._tasks.keys():
            self._tasks[actor] = asyncio.create_task(self._keep(wanted[actor], actor))
        for agent in earlier.keys() | roster.keys():
            if earlier.get(agent) != roster.get(agent):
                self._changed(agent)

    def workers(self, agent: str) -> Workers | None:
        """None while an actor is out of reach, since its calls may well be running."""
        greetings = []
        for actor in self._roster.get(agent, ()):
            if (link := self._links.get(actor)) is None or link.caller.broken:
                return None
            greetings.append(link.greeting)
        current = greetings[-1] if greetings and not self.draining else None
        return Workers(frozenset(greeting.worker for greeting in greetings), current)

    def caller(self, worker: str) -> Caller[AgentWorker] | None:
        for caller, greeting in self._links.values():
            if greeting.worker == worker and not caller.broken:
                return caller
        return None

    async def _keep(self, agent: str, actor: str) -> None:
        while True:
            caller: Caller[AgentWorker] = Caller(self._endpoint(actor))
            try:
                self._links[actor] = _Link(caller, await caller.ask(AgentWorker.greet))
                self._changed(agent)
                await caller.wait_broken()
            except (BrokenChannelError, PerdureError):
                pass
            finally:
                self._links.pop(actor, None)
                caller.close()
            await asyncio.sleep(RECONNECT_SECONDS)
