"""The sessions of one process. `SessionActor` serves this; a test can run it without Ray."""

import asyncio
import contextlib
import time
from functools import partial

from perdure.actors.errors import MovedError
from perdure.actors.fleet import Fleet
from perdure.actors.session.child_orders import SessionRouter
from perdure.actors.session.commands import ChildOrder, Receipt, Request, Update
from perdure.actors.session.links import AgentLinks
from perdure.actors.session.live import LiveSession
from perdure.actors.settings import Charter
from perdure.actors.telemetry import metrics
from perdure.actors.telemetry.measuring import Meter
from perdure.eventstore.errors import StoreError
from perdure.eventstore.store import EventStore, Fence, SessionKey
from perdure.projections.replay import replay
from perdure.projections.turns import Outcome, live_turn

DRAIN_POLL_SECONDS = 0.02


class SessionHost:
    def __init__(
        self, charter: Charter, store: EventStore, fleet: Fleet, router: SessionRouter
    ) -> None:
        self._router = router
        self._store = store
        self._generation = charter.generation
        self._limits = charter.settings.limits
        self._links = AgentLinks(fleet, self._wake_sessions_of)
        self._meter = Meter()
        self._sessions: dict[SessionKey, LiveSession] = {}
        self._released: dict[SessionKey, asyncio.Event] = {}
        self._sweeper = asyncio.create_task(self._sweep(charter.settings.idle_seconds))

    # The supervisor calls these.

    async def enrol(self) -> list[SessionKey]:
        """Learn the agents' actors. Returns the sessions here, for a supervisor that restarted."""
        self._links.refresh()
        return list(self._sessions)

    async def adopt(self, key: SessionKey) -> None:
        """Fence the session's earlier writer, replay its log, and go on with its open turn."""
        if key in self._sessions:
            return
        try:
            log = await self._store.activate(key, self._generation)
        except StoreError as error:
            self._meter.refused(error)
            raise
        replayed = await replay(self._store, log.id, log.head)
        if rival := self._sessions.get(key):
            if rival.fence.epoch > log.epoch:
                return
            rival.close(MovedError())
        self._links.account_for(key.agent, replayed[0].dispatches)
        fence = Fence(log.id, log.epoch, self._generation)
        self._released[key] = asyncio.Event()
        closed = partial(self._forget, key)
        self._sessions[key] = LiveSession(
            self._store,
            self._links,
            log,
            fence,
            replayed,
            self._limits,
            self._meter,
            closed,
            self._router,
        )

    async def wait_released(self, key: SessionKey) -> None:
        while released := self._released.get(key):
            await released.wait()

    async def release_idle(self, idle_seconds: float) -> None:
        deadline = time.monotonic() - idle_seconds
        for session in list(self._sessions.values()):
            if session.touched_at < deadline and not session.busy:
                session.close(MovedError())

    async def drain(self, grace_seconds: float) -> None:
        """Start nothing more, and wait until the running tools' results are committed."""
        self._links.draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                while any(map(_runs_a_tool, self._sessions.values())):
                    await asyncio.sleep(DRAIN_POLL_SECONDS)

    async def discard(self, key: SessionKey, log_id: str) -> None:
        """The log was deleted: stop its work, and tell whoever waits."""
        if (session := self._sessions.get(key)) and session.fence.log_id == log_id:
            session.discard()

    async def counts(self) -> metrics.Tally:
        """Returns once there are some that the supervisor has not had."""
        return await self._meter.next()

    async def survey(self) -> metrics.Tally:
        """Those counts at once, and the gauges."""
        tally = self._meter.take()
        for key, session in self._sessions.items():
            tally.add((metrics.ACTIVE_SESSIONS, key.agent))
            tally.add((metrics.QUEUE_DEPTH, key.agent), len(session.state.queue))
        return tally

    # Clients call these.

    async def command(self, key: SessionKey, request: Request) -> Receipt | None:
        session = self._session(key)
        receipt = await session.command(request)
        return receipt and receipt._replace(turn=live_turn(session.state, receipt.turn_id))

    async def call(self, key: SessionKey, request: Request) -> Outcome:
        """A command and the outcome of its turn, in one round trip."""
        session = self._session(key)
        receipt = await session.command(request)
        assert receipt is not None
        outcome = (await session.watch(None, receipt.turn_id)).outcome
        assert outcome is not None
        return outcome

    async def watch(self, key: SessionKey, after: int | None, turn_id: str | None) -> Update:
        return await self._session(key).watch(after, turn_id)

    # A parent's host calls this.

    async def serve(self, key: SessionKey, order: ChildOrder) -> Outcome | None:
        return await self._session(key).serve(order)

    def _session(self, key: SessionKey) -> LiveSession:
        if (session := self._sessions.get(key)) is None:
            raise MovedError
        return session

    def _forget(self, key: SessionKey) -> None:
        del self._sessions[key]
        self._released.pop(key).set()

    def _wake_sessions_of(self, agent: str) -> None:
        for key, session in self._sessions.items():
            if key.agent == agent:
                session.wake()

    async def _sweep(self, idle_seconds: float) -> None:
        while True:
            await asyncio.sleep(idle_seconds / 4)
            await self.release_idle(idle_seconds)


def _runs_a_tool(session: LiveSession) -> bool:
    # A step in progress may be committing a dispatch.
    calls = session.state.turn.calls if session.state.turn else ()
    return session.stepping or any(call.dispatch and not call.asking for call in calls)
