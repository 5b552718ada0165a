"""The supervisor's session actors, and which sessions each one has."""

import asyncio
import contextlib
import copy
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakValueDictionary

from perdure.actors.channel import RECONNECT_SECONDS, BrokenChannelError, Caller
from perdure.actors.errors import MovedError, NotReadyError, UnavailableError
from perdure.actors.fleet import Fleet
from perdure.actors.session.host import SessionHost
from perdure.actors.settings import Settings
from perdure.actors.supervisor.placement import HOST_PREFIX, choose_host, wanted_hosts
from perdure.actors.telemetry.metrics import Tally
from perdure.eventstore.errors import PerdureError
from perdure.eventstore.store import SessionKey
from perdure.projections.family import CHILD

PATIENCE_SECONDS = 10  # so that one silent actor does not hold up the others
REDISCOVERY_SECONDS = 3
SURVEY_SECONDS = 1.5
BUSY_ACTOR_CPUS = 1  # one that is added because the others are full will use it


class _Host:
    def __init__(self, name: str) -> None:
        self.name = name
        self.caller: Caller[SessionHost] | None = None
        self.enrolled = asyncio.Event()
        self.sessions: set[SessionKey] = set()
        self.keeper: asyncio.Task[None] | None = None

    @property
    def ready(self) -> bool:
        return self.enrolled.is_set() and self.caller is not None and not self.caller.broken


class _Stay:
    """One session's time in one actor."""

    def __init__(self, host: _Host) -> None:
        self.host = host
        self.settled = asyncio.Event()
        self.error: PerdureError | None = None
        self.task: asyncio.Task[None] | None = None


class Pool:
    """`count` takes a host's counts, and gives back its gauges."""

    def __init__(
        self,
        fleet: Fleet,
        settings: Settings,
        rescan: Callable[[], None],
        count: Callable[[Tally], Tally],
    ) -> None:
        self._count = count
        self._fleet = fleet
        self._settings = settings
        self._rescan = rescan
        self._hosts: dict[str, _Host] = {}
        self._stays: dict[SessionKey, _Stay] = {}
        self._children = 0  # among the stays
        self._arrivals: WeakValueDictionary[SessionKey, asyncio.Event] = WeakValueDictionary()
        self._warm = wanted_hosts(0, settings)
        found = [name for name in fleet.names() if name.startswith(HOST_PREFIX)]
        for name in dict.fromkeys(self._warm + found):
            self._add(name)
        # After a restart, what the actors hold must be known before anything is placed.
        self._rediscovered = asyncio.create_task(self._wait_for_hosts())

    @property
    def room(self) -> int:
        """Children take none, or one that waits for an answer could keep its root out."""
        return max(self._settings.limits.active_sessions - len(self._stays) + self._children, 0)

    def has(self, key: SessionKey) -> bool:
        return key in self._stays

    async def place(self, key: SessionKey) -> str:
        await asyncio.shield(self._rediscovered)
        # A child is let in regardless, since its busy parent may hold the last place.
        exempt = key.id.startswith(CHILD)
        if key not in self._stays and not ((self.room or exempt) and self._choose()):
            await self._ask_all(lambda caller: caller.ask(SessionHost.release_idle, 0))
            await asyncio.sleep(RECONNECT_SECONDS)  # for the actors to say what they released
        if key not in self._stays:
            if not (self.room or exempt):
                raise UnavailableError(
                    f"{len(self._stays) - self._children:,} sessions are busy, which is the limit "
                    "active_sessions. Try again later, or raise it."
                )
            if (name := self._choose()) is None:
                raise UnavailableError(
                    f"All {len(self._hosts)} dedicated session actors are busy. "
                    "Try again later, raise pool_size, or use placement='pooled'."
                )
            self._lodge(key, self._hosts.get(name) or self._add(name))
            self._resize()
        return await self._settled(self._stays[key])

    async def wait_placed(self, key: SessionKey) -> str:
        while key not in self._stays:
            arrival = self._arrivals.setdefault(key, asyncio.Event())
            await arrival.wait()
        return await self._settled(self._stays[key])

    async def discard(self, key: SessionKey, log_id: str) -> None:
        if (stay := self._stays.get(key)) and (caller := stay.host.caller):
            with contextlib.suppress(BrokenChannelError):
                await caller.ask(SessionHost.discard, key, log_id)

    async def announce(self) -> None:
        """Tell the actors that the roster changed. One that is away learns it when it enrols."""
        await self._ask_all(lambda caller: caller.ask(SessionHost.enrol))

    async def drain(self) -> None:
        grace = self._settings.grace_seconds
        await self._ask_all(
            lambda caller: caller.ask(SessionHost.drain, grace), grace + PATIENCE_SECONDS
        )

    async def survey(self) -> Tally:
        """Collect the latest counts. A silent actor's gauges are left out, and its counts late."""
        gauges = Tally()

        async def ask(caller: Caller[SessionHost]) -> None:
            gauges.merge(self._count(await caller.ask(SessionHost.survey)))

        await self._ask_all(ask, SURVEY_SECONDS)
        return copy.deepcopy(gauges)

    async def _ask_all(
        self,
        ask: Callable[[Caller[SessionHost]], Awaitable[Any]],
        seconds: float = PATIENCE_SECONDS,
    ) -> None:
        answers = {
            host: asyncio.gather(ask(host.caller), return_exceptions=True)
            for host in self._hosts.values()
            if host.caller
        }
        # One that has not started may be waiting for a node.
        if awaited := [answer for host, answer in answers.items() if host.ready]:
            await asyncio.wait(awaited, timeout=seconds)

    async def _wait_for_hosts(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(REDISCOVERY_SECONDS):
                for host in list(self._hosts.values()):
                    await host.enrolled.wait()

    def _choose(self) -> str | None:
        loads = {name: len(host.sessions) for name, host in self._hosts.items()}
        ready = [name for name, host in self._hosts.items() if host.ready]
        return choose_host(loads, ready, self._settings)

    def _add(self, name: str) -> _Host:
        host = self._hosts[name] = _Host(name)
        host.keeper = asyncio.create_task(self._keep(host))
        return host

    async def _keep(self, host: _Host) -> None:
        grown = self._settings.placement == "pooled" and host.name not in self._warm
        while True:
            self._fleet.spawn(
                "session", host.name, **{"num_cpus": BUSY_ACTOR_CPUS} if grown else {}
            )
            caller = host.caller = Caller(self._fleet.endpoint(host.name))
            try:
                for key in await caller.ask(SessionHost.enrol):
                    if key not in self._stays:
                        self._lodge(key, host)
                host.enrolled.set()
                self._rescan()
                while True:
                    self._count(await caller.ask(SessionHost.counts))
            except (BrokenChannelError, PerdureError):
                pass
            finally:
                host.enrolled.clear()
                caller.close()
            await asyncio.sleep(RECONNECT_SECONDS)

    def _lodge(self, key: SessionKey, host: _Host) -> None:
        stay = self._stays[key] = _Stay(host)
        self._children += key.id.startswith(CHILD)
        host.sessions.add(key)
        stay.task = asyncio.create_task(self._attend(key, stay))
        if arrival := self._arrivals.pop(key, None):
            arrival.set()

    async def _attend(self, key: SessionKey, stay: _Stay) -> None:
        host = stay.host
        try:
            await asyncio.wait_for(host.enrolled.wait(), PATIENCE_SECONDS)
            caller = host.caller
            assert caller is not None
            await caller.ask(SessionHost.adopt, key)
            stay.settled.set()
            await caller.ask(SessionHost.wait_released, key)
        except (BrokenChannelError, TimeoutError) as error:
            stay.error = NotReadyError() if isinstance(error, TimeoutError) else MovedError()
            self._rescan()
        except PerdureError as error:
            stay.error = error
        finally:
            stay.settled.set()
            del self._stays[key]
            self._children -= key.id.startswith(CHILD)
            host.sessions.discard(key)
        self._resize()

    def _resize(self) -> None:
        for name in wanted_hosts(len(self._stays), self._settings):
            if name not in self._hosts:
                self._add(name)
        # With a margin, or a load that hovers would keep starting and ending one actor.
        for name in sorted(self._hosts.keys() - wanted_hosts(2 * len(self._stays), self._settings)):
            if not (host := self._hosts[name]).sessions and host.keeper:
                host.keeper.cancel()
                del self._hosts[name]
                self._fleet.kill(name)

    async def _settled(self, stay: _Stay) -> str:
        await stay.settled.wait()
        if stay.error is not None:
            raise stay.error
        return stay.host.name
