"""A session host's channels to the agents' workers, and what it knows of them."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from perdure.actors.agent.worker import AgentWorker
from perdure.actors.channel import RECONNECT_SECONDS, BrokenChannelError, Caller
from perdure.actors.effects import Greeting, Workers
from perdure.actors.fleet import ROSTER, Fleet
from perdure.actors.settings import Roster
from perdure.eventstore.errors import PerdureError
from perdure.projections.state import Dispatch

PROBE_SECONDS = 1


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
        self._down: set[str] = set()  # actors that have no process, and so no running call
        self._doubts: dict[str, asyncio.Future[Greeting]] = {}
        self._dead: set[str] = set()  # workers
        self.draining = False

    def refresh(self) -> None:
        """The roster is read and not sent, since a late copy would make a live worker seem dead."""
        roster: Roster = self._fleet.recall(ROSTER) or {}
        earlier, self._roster = self._roster, roster
        wanted = {actor: agent for agent in roster for actor in self._actors_of(agent)}
        for actor in sorted(self._tasks.keys() - wanted.keys()):
            self._tasks.pop(actor).cancel()
            self._down.discard(actor)
        for actor in sorted(wanted.keys() - self._tasks.keys()):
            self._tasks[actor] = asyncio.create_task(self._keep(wanted[actor], actor))
        for agent in earlier | roster:
            if earlier.get(agent) != roster.get(agent):
                self._changed(agent)

    def account_for(self, agent: str, dispatches: Iterable[Dispatch]) -> None:
        """A session's earlier host may have heard of a new worker before this one has."""
        if all(each.worker in self._dead or self.caller(each.worker) for each in dispatches):
            return
        self._down.clear()
        self.refresh()
        # A channel may lead to a process that has died, and not show it yet.
        for actor in self._actors_of(agent):
            if link := self._links.get(actor):
                doubt = self._doubts[actor] = link.caller.ask(AgentWorker.greet)
                doubt.add_done_callback(partial(self._settle, agent, actor))

    def _settle(self, agent: str, actor: str, doubt: asyncio.Future[Greeting]) -> None:
        doubt.exception()  # a broken channel speaks for itself
        if self._doubts.get(actor) is doubt:
            del self._doubts[actor]
            self._changed(agent)

    def workers(self, agent: str, log_id: str, working: Iterable[str]) -> Workers | None:
        """None while one of the session's workers may be in an actor that is out of reach."""
        reached: dict[str, Greeting] = {}
        all_known = True
        for actor in self._actors_of(agent):
            if (link := self._links.get(actor)) and not link.caller.broken:
                reached[actor] = link.greeting
            if actor in self._doubts or not (actor in reached or actor in self._down):
                all_known = False
        alive = frozenset(greeting.worker for greeting in reached.values())
        if missing := set(working) - alive - self._dead:
            if not all_known:
                return None
            self._dead |= missing
        replicas = [reached[each] for each in self._roster.get(agent, [[]])[-1] if each in reached]
        if self.draining or not replicas:
            return Workers(alive, None)
        # A session stays with one replica, which has its context in memory.
        return Workers(alive, replicas[int(log_id, 16) % len(replicas)])

    def knows(self, agent: str) -> bool:
        return agent in self._roster

    def _actors_of(self, agent: str) -> list[str]:
        return [actor for deployment in self._roster.get(agent, ()) for actor in deployment]

    def caller(self, worker: str) -> Caller[AgentWorker] | None:
        for caller, greeting in self._links.values():
            if greeting.worker == worker and not caller.broken:
                return caller
        return None

    async def _keep(self, agent: str, actor: str) -> None:
        while True:
            caller: Caller[AgentWorker] = Caller(self._fleet.endpoint(actor))
            greeting = caller.ask(AgentWorker.greet)
            try:
                # One whose node is lost may wait long for another, while its replicas could go on.
                while not (await asyncio.wait([greeting], timeout=PROBE_SECONDS))[0]:
                    if actor not in self._down and self._fleet.is_down(actor):
                        self._down.add(actor)
                        self._changed(agent)
                self._links[actor] = _Link(caller, greeting.result())
                self._down.discard(actor)
                self._changed(agent)
                await caller.wait_broken()
            except (BrokenChannelError, PerdureError):
                pass
            finally:
                greeting.cancel()
                self._links.pop(actor, None)
                caller.close()
            await asyncio.sleep(RECONNECT_SECONDS)
