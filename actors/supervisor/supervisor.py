"""Places sessions, registers agents, and wakes open turns. No turn's hot path comes through here.

All of its state can be rebuilt: the actors are named, the session actors know what they hold,
and the store knows what is due.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Coroutine
from typing import Any

from perdure.actors import limits
from perdure.actors.agent.parcel import dies_loading
from perdure.actors.agent.worker import AgentWorker
from perdure.actors.channel import RECONNECT_SECONDS, BrokenChannelError, Caller
from perdure.actors.errors import MovedError
from perdure.actors.fleet import ROSTER, TELEMETRY, Fleet
from perdure.actors.settings import ONE_OFF, STOP_NOTE, Charter, Roster
from perdure.actors.supervisor.erasing import Eraser
from perdure.actors.supervisor.pool import Pool
from perdure.actors.telemetry.metrics import Tally
from perdure.actors.telemetry.monitor import Monitor, TelemetryConfig
from perdure.actors.telemetry.relay import Shipment
from perdure.eventstore.errors import FencedError, PerdureError, StoreError
from perdure.eventstore.events import now_ms
from perdure.eventstore.store import EventStore, SessionKey, current_log

SCAN_SECONDS = 2  # catches what no death announces, such as a disk that has room again
RETIRE_SECONDS = 60  # then it looks again whether the actor has lost its node
RECONNECTING_SECONDS = 3  # for a driver to take its claim up again after a database's restart
WAVE = 32
WAVE_SECONDS = 0.5  # so that a silent actor does not hold up the waves after it

logger = logging.getLogger("perdure")


class Supervisor:
    def __init__(self, charter: Charter, store: EventStore, fleet: Fleet) -> None:
        self._charter = charter
        self._store = store
        self._fleet = fleet
        self._roster: Roster = self._fleet.recall(ROSTER) or {}
        self._scan_now = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._monitor = Monitor(store, lambda: list(self._roster), lambda: self._pool.survey())
        self._pool: Pool = Pool(fleet, charter.settings, self._scan_now.set, self._monitor.count)
        self._eraser = Eraser(
            store, charter.generation, self._pool, lambda: list(self._roster), self._monitor.rescue
        )
        if telemetry := fleet.recall(TELEMETRY):
            self._background(self._monitor.configure(telemetry))
        for agent, deployments in self._roster.items():
            for actor in itertools.chain(*deployments[:-1]):
                self._background(self._retire(agent, actor))
        self._background(self._wake_sessions())
        self._background(self._finish_erasing())

    async def register(self, agent: str, actors: list[str]) -> None:
        """Give an agent's new work to these actors. Those before them finish their calls."""
        if self._knows(agent, actors):
            return
        # The others may be waiting for a node.
        checks = [asyncio.create_task(self._check_loaded(agent, each)) for each in actors]
        try:
            await asyncio.wait(checks, return_when=asyncio.FIRST_COMPLETED)
            next(check for check in checks if check.done()).result()
        finally:
            for check in checks:
                check.cancel()
        if not self._knows(agent, actors):
            deployments = self._roster.setdefault(agent, [])
            predecessors = list(deployments[-1]) if deployments else []
            deployments.append(actors)
            await self._publish()
            self._scan_now.set()
            for actor in predecessors:
                self._background(self._retire(agent, actor))

    def _knows(self, agent: str, actors: list[str]) -> bool:
        return not set(actors).isdisjoint(itertools.chain(*self._roster.get(agent, ())))

    async def agents(self) -> list[str]:
        return list(self._roster)

    async def locate(self, key: SessionKey) -> str:
        """The actor that has the session, which is activated if none has."""
        return await self._pool.place(key)

    async def wait_active(self, key: SessionKey) -> str:
        """Like `locate` for a reader, which starts nothing and waits until someone else does."""
        return await self._pool.wait_placed(key)

    async def erase(self, key: SessionKey, log_id: str) -> None:
        """Delete a log, damaged or not, and its children. The id spares its successor."""
        if log := await current_log(self._store, key, log_id):
            try:
                await self._eraser.erase(log)
            except FencedError:
                raise MovedError from None
        else:  # an earlier attempt may have come only so far
            await self._eraser.finish()
        await self._pool.discard(key, log_id)
        # On a server this is too heavy for each session, and its own upkeep gets to it.
        if self._store.local and not key.id.startswith(ONE_OFF):
            await self._store.scrub()

    async def drain(self) -> None:
        await self._pool.drain()
        deployments = itertools.chain(*self._roster.values())
        await asyncio.gather(self.flush(), *map(self._close, itertools.chain(*deployments)))

    async def observe(self, telemetry: TelemetryConfig) -> None:
        """Export telemetry from now on."""
        earlier = self._fleet.recall(TELEMETRY)
        # Or this driver's sampler and opt-in would apply to the other's traces.
        if telemetry.traces or not (earlier and earlier.traces):
            self._fleet.remember(TELEMETRY, telemetry)
            await self._monitor.configure(telemetry)

    async def metrics(self) -> Tally:
        return await self._monitor.reading()

    async def spans(self, received: str) -> Shipment:
        """For a driver's own provider, which takes the place of the exporters while it asks."""
        return await self._monitor.relay.next(received)

    async def flush(self) -> None:
        await self._monitor.flush()

    async def _close(self, actor: str) -> None:
        caller: Caller[AgentWorker] = Caller(self._fleet.endpoint(actor))
        with contextlib.closing(caller), contextlib.suppress(BrokenChannelError, TimeoutError):
            await asyncio.wait_for(caller.ask(AgentWorker.close), limits.CLOSE_SECONDS)

    async def _check_loaded(self, agent: str, actor: str) -> None:
        for _ in range(limits.LOAD_ATTEMPTS):
            caller: Caller[AgentWorker] = Caller(self._fleet.endpoint(actor))
            try:
                return await caller.ask(AgentWorker.check)
            except BrokenChannelError:
                await asyncio.sleep(1)
            finally:
                caller.close()
        raise dies_loading(agent)

    async def _retire(self, agent: str, actor: str) -> None:
        while not self._fleet.is_down(actor):
            caller: Caller[AgentWorker] = Caller(self._fleet.endpoint(actor))
            with contextlib.closing(caller), contextlib.suppress(BrokenChannelError, TimeoutError):
                await asyncio.wait_for(caller.ask(AgentWorker.retire), RETIRE_SECONDS)
                break
            await asyncio.sleep(RECONNECT_SECONDS)
        # Killed first: once it is off the roster, its calls count as lost.
        self._fleet.kill(actor)
        remaining = ([each for each in all if each != actor] for all in self._roster[agent])
        self._roster[agent] = list(filter(None, remaining))
        await self._publish()

    async def _publish(self) -> None:
        self._fleet.remember(ROSTER, self._roster)
        await self._pool.announce()

    async def _wake_sessions(self) -> None:
        while True:
            self._scan_now.clear()
            try:
                if await self._is_over():
                    self._fleet.disband()
                    return
                due = await self._store.due(now_ms())
                asleep = [k for k in due if k.agent in self._roster and not self._pool.has(k)]
                # In a full pool, the one that is tried has the idle ones released.
                await self._wake_in_waves(asleep[: self._pool.room or 1])
            except StoreError as error:
                logger.warning("Open turns cannot be woken: %s", error)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._scan_now.wait(), SCAN_SECONDS)

    async def _finish_erasing(self) -> None:
        while True:
            if self._eraser.unfinished:
                with contextlib.suppress(PerdureError):
                    await self._eraser.finish()
            await asyncio.sleep(SCAN_SECONDS)

    async def _is_over(self) -> bool:
        """Whether it is taken over or stopped, or its last driver died without ending it."""
        owner = await self._store.owner()
        if owner.generation != self._charter.generation:
            return True
        if (await self._store.notes([STOP_NOTE])).get(STOP_NOTE) == str(owner.generation):
            await self.drain()
            await self._store.write_notes({STOP_NOTE: None})
            return True
        if owner.alive or self._charter.detached:
            return False
        await asyncio.sleep(RECONNECTING_SECONDS)
        # No driver can join a dead claim, but one that is leaving holds this while it drains.
        async with self._store.ownership_lock():
            return not (await self._store.owner()).alive

    async def _wake_in_waves(self, keys: list[SessionKey]) -> None:
        """All at once, the first turn's next step would queue behind everyone's replay."""
        for start in range(0, len(keys), WAVE):
            wave = [self._background(self._wake(key)) for key in keys[start : start + WAVE]]
            await asyncio.wait(wave, timeout=WAVE_SECONDS)

    async def _wake(self, key: SessionKey) -> None:
        # The next scan tries again, and a client that asks gets the error.
        with contextlib.suppress(PerdureError):
            await self._pool.place(key)

    def _background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task
