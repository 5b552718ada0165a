"""One history: the production client, supervisor, session hosts and workers, under one seed."""

import asyncio
import contextlib
import contextvars
import logging
import random
from functools import partial
from unittest import mock

from perdure import Limits, PerdureError
from perdure.actors.agent.delegation import with_descendants
from perdure.actors.driver import Driver
from perdure.actors.errors import closed_error
from perdure.actors.settings import Charter, Needs, Settings
from perdure.models import resolve
from perdure.projections.replay import replay
from perdure.testing.processes import CURRENT
from tests.simulation.agent import AGENTS, FAMILY, HISTORY, TEAMS
from tests.simulation.checker import Checker
from tests.simulation.faults import Faults
from tests.simulation.fleet import FaultyFleet
from tests.simulation.loop import SimulatedLoop, StuckError
from tests.simulation.people import Person
from tests.simulation.store import Disk, SimulatedStore
from tests.simulation.teams import check_team

CHECKPOINT_EVERY = 16  # so that short histories have some
SETTLING_SECONDS = 200
FAMILY_EVERY = 10  # seeds, of which the last has children and grandchildren
FAMILY_SEEDS = range(FAMILY_EVERY - 1, 300 * FAMILY_EVERY, FAMILY_EVERY)
TEAM_SEEDS = range(18, 10**9, 20)  # those of a workflow, a hub or a graph
EPOCH_NS = 1_800_000_000 * 10**9
VICTIMS = ["self", "self", "session", "agent", "agent", "supervisor", "everything"]


class History:
    """With `crash_at`, the only fault is that `victim` dies at that crash point."""

    def __init__(self, seed, crash_at=None, victim=None):
        self.random = random.Random(seed)
        self.loop = SimulatedLoop()
        self.faults = Faults(self.random)
        self.disk = Disk()
        self.checker = Checker(self.disk, self.loop, CHECKPOINT_EVERY)
        self.crash_points = 0
        self.driver = None
        self._crash_at, self._victim = crash_at, victim
        self.has_children = seed % FAMILY_EVERY == FAMILY_EVERY - 1
        agents = FAMILY if self.has_children else [self.random.choice(AGENTS)]
        self.team = self.random.choice(list(TEAMS)) if seed in TEAM_SEEDS else None
        if self.team:
            self.has_children, agents = True, with_descendants([TEAMS[self.team]])
        self._agents = {each.name: partial(resolve, each) for each in agents}
        placement = self.random.choice(["pooled", "pooled", "pooled", "dedicated"])
        idle_seconds = self.random.choice([0.6, 30, 30])
        limits = self.random.choice([Limits()] * 4 + [Limits(active_sessions=1, queue_length=2)])
        self._settings = Settings(placement, self.random.choice([1, 2]), idle_seconds, 0.5, limits)
        self.checker.most_active = limits.active_sessions
        self._needs = Needs(replicas=self.random.choice([1, 1, 1, 2]))
        self._runtimes = []
        self._operations = []
        if crash_at is not None:
            self.faults.stop()

    def run(self):
        """Returns what went wrong."""
        with self._seeded():
            for part in (self._main, self._tear_down):
                try:
                    contextvars.Context().run(self.loop.run, part())
                except StuckError as error:
                    self.loop.problems.append(f"at {self.loop.now:.4f} s: {error}")
        self.loop.tasks.clear()  # so that one whose error nobody saw says so now
        return self.checker.violations + self.loop.problems

    @contextlib.contextmanager
    def _seeded(self):
        loop, bits = self.loop, self.random.getrandbits
        replacements = {
            "time.monotonic": loop.time,
            "time.time_ns": lambda: EPOCH_NS + round(loop.now * 1e9),
            "secrets.token_hex": lambda size: f"{bits(8 * size):0{2 * size}x}",
            "secrets.randbits": bits,
            "random.uniform": self.random.uniform,
            "perdure.actors.agent.threads._in": _without_a_thread,
            "perdure.actors.session.live.CHECKPOINT_EVERY": CHECKPOINT_EVERY,
        }
        with contextlib.ExitStack() as undo:
            for name, replacement in replacements.items():
                undo.enter_context(mock.patch(name, replacement))
            undo.enter_context(mock.patch.object(logging.getLogger("perdure"), "_log", self._log))
            yield

    def _log(self, level, message, args, exc_info=None):
        if level >= logging.ERROR:
            self.loop.problems.append(f"{message % args}: {exc_info!r}")

    async def _main(self):
        HISTORY.set(self)
        self._outside = contextvars.copy_context()
        await self._launch()
        people = [Person(self, self.random.choice("aab")) for _ in range(self.random.randint(1, 2))]
        if self.random.random() < (0.7 if self.has_children else 0.4):
            asyncio.create_task(people[0].follow())  # noqa: RUF006 (the loop keeps every task)
        await asyncio.gather(*(each.act(self.random.randint(1, 4)) for each in people))
        await self._settle(3 if self.has_children else 0.3)

        self.faults.stop()
        # A follower wakes no session, so this is still recovery with nobody's help.
        family = self.checker.family
        await self._settle(SETTLING_SECONDS, lambda: people[0].lags() or family.lags())
        if people[0].lags():
            self.checker.violations.append("promise 2: a follower never caught up")
        for id, log in list(self.disk.by_id.items()):
            if not self.checker.violations:  # or a replay that raises would hide its cause
                state, _ = await replay(SimulatedStore(self.disk), id, log.info.head)
                self.checker.replayed(id, state)
        self.checker.finish()
        self.checker.check_refusals()
        if self.team:
            self.checker.violations += check_team(self.team, self.checker)

    async def _settle(self, seconds, lagging=bool):
        end, pause = self.loop.now + seconds, 0.05
        while (self.checker.restless() or lagging()) and self.loop.now < end:
            await asyncio.sleep(pause := pause * 1.5)

    async def _tear_down(self):
        own = {asyncio.current_task()}
        for runtime in self._runtimes:
            _kill(*runtime)
        while tasks := [each for each in self.loop.tasks if not (each.done() or each in own)]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _launch(self):
        """As a driver does, which finds the store free or takes it over."""
        store = SimulatedStore(self.disk, self.checker.committed)
        await store.hold(generation := await store.claim("driver"))
        charter = Charter("", "", "", generation, False, self._settings)
        self._fleet = fleet = FaultyFleet(charter, store, self._agents, self)
        self.driver = self._outside.copy().run(Driver, fleet.store, charter, fleet)
        self._runtimes.append((fleet, self.driver))
        await self._deploy()

    async def _deploy(self):
        driver = self.driver
        while driver is self.driver:
            with contextlib.suppress(PerdureError):
                await driver.register({name: name for name in self._agents}, {"clerk": self._needs})
                return
            await asyncio.sleep(0.1)

    def _operate(self, work):
        self._outside.copy().run(lambda: self._operations.append(asyncio.create_task(work())))

    def crash_point(self, name):
        """Raises `CancelledError` if the caller's own process dies here."""
        process, faults = CURRENT.get(), self.faults
        self.crash_points += 1
        if self.crash_points == self._crash_at or faults.strike("crash"):
            faults.struck[f"crash {name}"] += 1
            self._crash(self._victim or self.random.choice(VICTIMS))
        if faults.strike("freeze") and (actor := self._pick(self.random.choice(VICTIMS[:-1]))):
            self.loop.freeze(actor)
            thaw = self.loop.thaw
            self.loop.call_later(faults.long_delay(), thaw, actor, context=self._outside.copy())
        if faults.strike("takeover"):
            self._operate(self._launch)
        if faults.strike("deploy"):
            self._operate(self._deploy)
        if not process.alive:
            raise asyncio.CancelledError

    def _crash(self, victim):
        if victim == "everything":
            _kill(self._fleet, self.driver)
            self._operate(self._launch)
        elif actor := self._pick(victim):
            self._outside.copy().run(self._fleet.crash, actor.name)

    def _pick(self, victim):
        actors = self._fleet.actors.values()
        meant = [each for each in actors if each.role == victim or each is CURRENT.get()]
        meant = [each for each in meant if victim in ("self", each.role)]
        return meant and self.random.choice(meant)


async def _without_a_thread(_, function):
    """A workflow plans in one, and other tasks run meanwhile."""
    await HISTORY.get().faults.delay()
    return function()


def _kill(fleet, driver):
    driver.router.close(closed_error())
    fleet.disband()
