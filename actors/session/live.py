"""A session in memory: decide, commit, and only then answer, publish and act."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from perdure.actors.channel import BrokenChannelError
from perdure.actors.effects import Report
from perdure.actors.errors import InputError, MovedError, StateError, UnavailableError, check_user
from perdure.actors.limits import LARGE_CHARS, Limits
from perdure.actors.pulse import Pulse
from perdure.actors.session.child_orders import ChildOrders, SessionRouter
from perdure.actors.session.commands import (
    TOOL_AWAITED,
    Activated,
    ChildOrder,
    Fork,
    Receipt,
    Request,
    Update,
    standing,
)
from perdure.actors.session.decision import Decision, World
from perdure.actors.session.links import AgentLinks
from perdure.actors.session.obeying import check_same, is_overtaken
from perdure.actors.session.orders import Orders
from perdure.actors.session.rules import deadline, decide, has_work, media_keys, wake_at
from perdure.actors.telemetry.context import SCENE, Scene
from perdure.actors.telemetry.measuring import Meter
from perdure.actors.text import describe_error
from perdure.eventstore.errors import (
    DamagedLogError,
    FencedError,
    LogDeletedError,
    PerdureError,
    StoreError,
    StoreOwnedError,
)
from perdure.eventstore.events import Entry, Record, new_id, now_ms
from perdure.eventstore.store import Append, EventStore, Fence, LogInfo, Summary, current_log
from perdure.projections import events as ev
from perdure.projections.replay import to_checkpoint
from perdure.projections.state import FINISHED, SessionState, Turn, evolve
from perdure.projections.turns import Outcome, is_live, live_outcome, read_outcome

CHECKPOINT_EVERY = 128
RECENT_EVENTS = 64

logger = logging.getLogger("perdure")


class _Asked(NamedTuple):
    request: Request
    answer: asyncio.Future[Receipt | None]


class _Draft:
    """The decisions of one step, which commit together."""

    def __init__(self, state: SessionState, keys: set[str]) -> None:
        self.state = state
        self.records: list[Record] = []
        self.decided: list[tuple[Turn | None, Entry]] = []
        self.large = False
        self._keys = keys

    def add(self, decision: Decision) -> list[Record]:
        self.state = decision.state
        self.records += (new := list(map(Entry.encode, decision.entries)))
        self.decided += zip(decision.turns, decision.entries, strict=True)
        for record in new:
            self.large |= len(record.data) > LARGE_CHARS
            if record.key:
                self._keys.add(record.key)
        return new


class LiveSession:
    """One activation of a log. After any failure it is dropped, and the next one replays."""

    def __init__(
        self,
        store: EventStore,
        links: AgentLinks,
        log: LogInfo,
        fence: Fence,
        replayed: tuple[SessionState, int],
        limits: Limits,
        meter: Meter,
        closed: Callable[[], None],
        router: SessionRouter,
    ) -> None:
        self.fence = fence
        self.state, self._checkpointed = replayed
        self.touched_at = time.monotonic()
        self.stepping = True
        self._store = store
        self._links = links
        self._key, self._agent = log.key, log.key.agent
        self._limits = limits
        self._meter = meter
        self._closed = closed
        self._orders = Orders(log, self.state, links, self._heard)
        self._child_orders = ChildOrders(log, router, self._heard)
        self._recent: deque[Record] = deque(maxlen=RECENT_EVENTS)
        self._asked: list[_Asked] = []  # stays here until answered
        self._reports: list[Report | Activated] = [Activated()]
        self._woken = asyncio.Event()
        self._committed = Pulse()
        self._error: PerdureError | None = None
        self._task = asyncio.create_task(self._run())

    @property
    def busy(self) -> bool:
        return bool(self.stepping or self._asked) or has_work(self.state)

    def wake(self) -> None:
        self._woken.set()

    async def command(self, request: Request) -> Receipt | None:
        """Returns once the command is durable; None if there was nothing for it to do."""
        return await self._ask(request)

    def _ask(self, request: Request) -> asyncio.Future[Receipt | None]:
        self._check_open()
        self._asked.append(asked := _Asked(request, asyncio.get_running_loop().create_future()))
        self.wake()
        return asked.answer

    async def serve(self, order: ChildOrder) -> Outcome | None:
        """Obey a parent, and wait for what it does not know yet. None if that is that this runs."""
        if not self.state.seq and order.if_new:
            raise InputError(order.if_new)
        parent = order.parent
        if not self.state.seq and not await current_log(self._store, parent.key, parent.log_id):
            raise StateError("Its parent was deleted.")
        # All in one step, so that nothing starts that one of the orders stops.
        receipts = await asyncio.gather(*map(self._ask, (*order.messages, *order.commands)))
        if not (said := receipts[len(order.messages) - 1]) or not said.turn_id:
            return Outcome(turn_id="", status="completed", reason="OBSERVED")
        while True:
            self._check_open()
            if outcome := await self._outcome(said.turn_id):
                if awaited := outcome.status not in FINISHED and has_work(self.state):
                    outcome = outcome.model_copy(update={"reason": TOOL_AWAITED})
                if standing(outcome.status, outcome.pending, awaited) != order.known:
                    return outcome
            elif order.known:
                return None
            await self._committed.wait()

    async def watch(self, after: int | None, turn_id: str | None) -> Update:
        """Returns once there are events beyond `after`, or the turn has come to rest."""
        while True:
            self._check_open()
            turn = self.state.turn
            running = turn and turn.id == turn_id and turn.status == "running"
            outcome = await self._outcome(turn_id) if turn_id and not running else None
            head = self.state.seq
            if outcome or (after is not None and after < head):
                lacking = 0 if after is None else head - after
                records = tuple(self._recent)[-lacking:] if 0 < lacking <= len(self._recent) else ()
                return Update(self.fence.log_id, head, records, outcome)
            await self._committed.wait()

    def close(self, error: PerdureError) -> None:
        """Leave memory. Everyone who still waits gets `error`."""
        if self._error is not None:
            return
        self._error = error
        self._task.cancel()
        del self._task  # its traceback will refer to this session
        self._child_orders.place(SessionState())
        self._committed.fire()
        for asked in self._asked:
            _answer(asked, error)
        self._closed()

    def discard(self) -> None:
        """The log is gone, so nothing is wanted of the workers any more."""
        self._orders.place(SessionState(seq=self.state.seq + 1), ())
        self.close(StateError("The session was deleted."))

    def _fail(self, error: BaseException) -> None:
        if turn := self.state.turn:
            SCENE.set(Scene(self._key.id, self.fence.log_id, turn.id, turn.trace, turn.run_id))
        if isinstance(error, LogDeletedError):
            self.discard()
        elif isinstance(error, FencedError):
            self.close(MovedError())
        elif isinstance(error, StoreOwnedError):
            self.close(error)
        elif isinstance(error, PerdureError):
            logger.warning("A session of %s is set aside for now: %s", self._agent, error)
            self.close(error)
        else:
            logger.error("A session of %s failed", self._agent, exc_info=error)
            self.close(UnavailableError(f"Internal error in a session: {describe_error(error)}"))

    def _check_open(self) -> None:
        if self._error is not None:
            raise self._error.with_traceback(None)

    async def _outcome(self, turn_id: str) -> Outcome | None:
        if is_live(self.state, turn_id):
            return live_outcome(self.state, turn_id)
        if outcome := await read_outcome(self._store, self.fence.log_id, turn_id):
            return outcome
        raise StateError(f"This session has no turn {turn_id}. Was the session deleted?")

    def _heard(self, reports: asyncio.Future[list[Report]]) -> None:
        if reports.cancelled():
            return
        try:
            self._reports += reports.result()
        except BrokenChannelError:
            pass  # The links wake us when they know what became of the worker.
        except Exception as error:
            self._fail(error)
        self.wake()

    async def _run(self) -> None:
        try:
            while True:
                self._woken.clear()
                self.stepping = True
                now = await self._step()
                self.stepping, self.touched_at = False, time.monotonic()
                await self._sleep(deadline(self.state, after=now))
        except Exception as error:
            self._fail(error)

    async def _sleep(self, until: int | None) -> None:
        loop = asyncio.get_running_loop()
        alarm = loop.call_later((until - now_ms()) / 1000, self.wake) if until else None
        try:
            await self._woken.wait()
        finally:
            if alarm:
                alarm.cancel()

    async def _step(self) -> int:
        """Returns the time as of which it decided."""
        batch = self._asked.copy()
        requests = [asked.request for asked in batch]
        earlier = await self._find_all([ev.request_key(each.id) for each in requests])
        reports, self._reports = self._reports, []
        working = [dispatch.worker for dispatch in self.state.dispatches]
        workers = self._links.workers(self._agent, self.fence.log_id, working)
        stored = set(await self._find_all(media_keys([*reports, *requests])))
        # The workers come into it only at the end. So a dead one's last reports still count, and
        # nothing is dispatched that a command of the same batch stops.
        world = World(self._agent, now_ms(), new_id, None, stored, self._limits, self.fence.log_id)

        draft = _Draft(self.state, stored)
        for report in reports:
            draft.add(decide(draft.state, report, world))
        answers: list[Receipt | PerdureError | None] = []
        for request in requests:
            key = ev.request_key(request.id)
            try:
                if first := earlier.get(key):
                    check_user(request.user, draft.state.user)
                    if not request.parent:
                        check_same(request, first)
                elif not is_overtaken(request, earlier, draft.state):
                    new = await self._obey(draft, request, world)
                    if first := next((each for each in new if each.key == key), None):
                        earlier[key] = first
                answers.append(first and Receipt(self.fence.log_id, first.seq, first.turn_id))
            except (InputError, StateError, DamagedLogError) as error:
                answers.append(error)

        draft.add(decide(draft.state, None, world._replace(workers=workers)))
        if draft.records:
            await self._commit(draft)
        elif batch:
            await self._check_current()
        del self._asked[: len(batch)]
        for asked, answer in zip(batch, answers, strict=True):
            _answer(asked, answer)
        self._orders.place(self.state, self._recent)
        self._child_orders.place(self.state)
        return world.now

    async def _check_current(self) -> None:
        """A refusal commits nothing, so the fence would not stop a replaced actor's."""
        log = await self._store.describe(self._key)
        if log is None or (log.id, log.epoch) != self.fence[:2]:
            raise FencedError

    async def _find_all(self, keys: list[str]) -> dict[str, Record]:
        if not keys or not self.state.seq:
            return {}
        finds = [self._store.find(self.fence.log_id, key) for key in keys]
        found = await asyncio.gather(*finds) if len(keys) > 1 else [await finds[0]]
        return {key: record for key, record in zip(keys, found, strict=True) if record}

    async def _obey(self, draft: _Draft, request: Request, world: World) -> list[Record]:
        state, copied = draft.state, []
        if isinstance(fork := request.command, Fork):
            if state.seq:
                raise StateError("A session with the fork's id exists. Choose another id.")
            async for record in self._store.scan(fork.source_log, after=0, through=fork.through):
                copied.append(record)
                state = evolve(state, ev.decode(record))
        decision = decide(state, request, world)
        draft.records += copied
        draft.large |= bool(copied)
        return draft.add(decision)

    async def _commit(self, draft: _Draft) -> None:
        state, records, started = draft.state, draft.records, time.monotonic()
        due = state.seq - self._checkpointed >= CHECKPOINT_EVERY
        summary = Summary(state.status, state.title, state.user, wake_at(state))
        append = Append(
            self.fence, self.state.seq, records, summary, to_checkpoint(state) if due else None
        )
        try:
            shared = await self._append(append)
        except (StoreError, FencedError) as error:
            self._meter.refused(error)
            raise
        self._meter.committed(self._agent, draft.decided, time.monotonic() - started, shared or 1)
        # A runtime names such turns as it starts, but a parent can set one going after that.
        if state.status == "running" != self.state.status and not self._links.knows(self._agent):
            logger.warning(
                "A turn waits for the agent %r, which is not registered yet. If the agent was "
                "removed, give a Runtime one of that name, or cancel the turn at its root.",
                self._agent,
            )
        self.state = state
        if due:
            self._checkpointed = state.seq
        self._recent += records
        if draft.large:
            self._recent.clear()  # watchers and workers then read the store
        self._committed.fire()

    async def _append(self, append: Append) -> int | None:
        try:
            return await self._store.append(append)
        except StoreError:
            # It may have been committed all the same. The store recognises a repeat.
            return await self._store.append(append)


def _answer(asked: _Asked, answer: Receipt | PerdureError | None) -> None:
    if asked.answer.done():
        return
    if isinstance(answer, PerdureError):
        asked.answer.set_exception(answer)
    else:
        asked.answer.set_result(answer)
