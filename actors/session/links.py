"""A session host's channels to the agents' workers, and what it knows of them."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NamedTuple

from perdure.actors.agent.worker import AgentWorker
from perdure.actors.channel import RECONNECT_SECONDS, BrokenChannelError, Caller
from perdure.actors.effects import Greeting, Workers
from perdure.actors.fleet import ROSTER, Fleet
from perdure.actors.settings import Roster
from perdure.eventstore.errors import PerdureError
from perdure.projections.state import Dispatch


class _Link(NamedTuple):
    caller: Caller[AgentWorker]
    greeting: Greeting


class AgentLinks:
    def __init__(self, fleet: Fleet, changed: Callable[[str], None]) -> None:
        self._fleet = fleet
        self._changed = changed
        self._roster: Roster = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._links: dict[str, _Link] = {}
        self.draining = False

    def refresh(self) -> None:
        """The roster is read and not sent, since a late copy would make a live worker seem dead."""
        roster: Roster = self._fleet.recall(ROSTER) or {}
        earlier, self._roster = self._roster, roster
        wanted = {actor: agent for agent, actors in roster.items() for actor in actors}
        for actor in sorted(self._tasks.keys() - wanted.keys()):
            self._tasks.pop(actor).cancel()
        for actor in sorted(wanted.keys() - self._tasks.keys()):
            self._tasks[actor] = asyncio.create_task(self._keep(wanted[actor], actor))
        for agent in earlier | roster:
            if earlier.get(agent) != roster.get(agent):
                self._changed(agent)

    def account_for(self, dispatches: Iterable[Dispatch]) -> None:
        """A session's earlier host may have heard of a new worker before this one has."""
        if any(self.caller(dispatch.worker) is None for dispatch in dispatches):
            self.refresh()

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
            caller: Caller[AgentWorker] = Caller(self._fleet.endpoint(actor))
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
