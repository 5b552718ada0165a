"""Performs one agent's effects for any number of sessions. `AgentActor` serves this."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial

from perdure.actors import limits
from perdure.actors.agent.acting import Ending, act
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.jobs import Job
from perdure.actors.agent.reasoning import reason
from perdure.actors.agent.signature import ToolContext
from perdure.actors.effects import (
    CutOff,
    Greeting,
    ModelFailed,
    News,
    Order,
    Reason,
    Report,
    Returned,
    RunTool,
    Suspended,
)
from perdure.actors.errors import ConfigurationError
from perdure.actors.settings import Settings
from perdure.actors.text import describe_error, excerpt
from perdure.eventstore.errors import FencedError, LogDeletedError, StoreError
from perdure.eventstore.events import Record, new_id
from perdure.eventstore.store import EventStore
from perdure.projections.events import decode
from perdure.projections.messages import ToolUse
from perdure.projections.replay import replay
from perdure.projections.transcript import MESSAGE_TYPES, WorkingContext

# Long enough for a dispatch that was being committed during a handover to arrive.
RETIRE_AFTER_SECONDS = 2

Isolator = Callable[[ToolUse, ToolContext], Awaitable[Ending]]
"""Runs a call in a process of its own."""


class _Desk:
    """What a worker holds for one session."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.jobs: dict[int, Job] = {}
        self.context = WorkingContext()
        self.context_seq = 0
        self.listeners = 0
        self.heard_at = time.monotonic()
        self.changed = asyncio.Event()

    def notify(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def learn(self, record: Record) -> None:
        if record.seq > self.context_seq:
            self.context.apply(decode(record))
            self.context_seq = record.seq


class AgentWorker:
    """An agent that no longer loads after a restart still gets a worker, which says why."""

    def __init__(
        self,
        agent: Definition | ConfigurationError,
        store: EventStore,
        settings: Settings,
        isolate: Isolator,
    ) -> None:
        self._id = new_id()
        self._agent = agent
        self._store = store
        self._settings = settings
        self._isolate = isolate
        self._desks: dict[str, _Desk] = {}
        self._sweeper = asyncio.create_task(self._sweep())

    async def check(self) -> None:
        if isinstance(self._agent, ConfigurationError):
            raise self._agent

    async def greet(self) -> Greeting:
        agent = self._agent
        return Greeting(self._id, agent.max_iterations if isinstance(agent, Definition) else 1)

    async def retire(self) -> None:
        """Returns once this worker, which gets no new work, has finished what it had."""
        while True:
            await asyncio.sleep(RETIRE_AFTER_SECONDS)
            if not any(desk.jobs for desk in self._desks.values()):
                return

    async def fill(self, order: Order) -> list[Report]:
        """Do what the order says. Returns with reports, or with none once it is out of date."""
        if order.log_id not in self._desks and not (
            order.effects and await self._is_current(order)
        ):
            return []
        desk = self._desks.setdefault(order.log_id, _Desk(order))
        _check_epoch(order, desk.order.epoch)
        if (order.epoch, order.head) < (desk.order.epoch, desk.order.head):
            return []
        self._take(desk, order)
        desk.listeners += 1
        try:
            while desk.jobs and desk.order is order:
                if reports := [report for job in desk.jobs.values() for report in job.reports()]:
                    return reports
                await desk.changed.wait()
        finally:
            desk.listeners -= 1
            desk.heard_at = time.monotonic()
        _check_epoch(order, desk.order.epoch)
        return []

    async def _is_current(self, order: Order) -> bool:
        """With no desk, only the store can tell a late order from a new one."""
        log = await self._store.describe(order.key)
        if log is None or log.id != order.log_id:
            raise LogDeletedError("The log was deleted.")
        _check_epoch(order, log.epoch)
        return order.head == log.head

    def _take(self, desk: _Desk, order: Order) -> None:
        desk.order = order
        desk.notify()
        if order.messages_after is not None and order.messages_after <= desk.context_seq:
            for record in order.messages:
                desk.learn(record)
            desk.context_seq = order.head
        wanted = {effect.dispatch.seq: effect for effect in order.effects}
        for seq in desk.jobs.keys() - wanted.keys():
            desk.jobs.pop(seq).cancel()
        for seq, effect in wanted.items():
            # A job is kept until it is no longer listed, so one that is not here never started.
            if (job := desk.jobs.get(seq)) is None:
                assert effect.dispatch.worker == self._id
                job = desk.jobs[seq] = Job(effect, desk.notify)
                if isinstance(effect, Reason):
                    job.start(partial(self._reason, desk, effect, job))
                else:
                    job.start(partial(self._act, order, effect, job))
            job.effect = effect
            if isinstance(effect, RunTool) and effect.stop:
                job.stop(self._settings.grace_seconds, at_once=self._is_idempotent(effect.call))

    async def _reason(self, desk: _Desk, effect: Reason, job: Job) -> News:
        if isinstance(self._agent, ConfigurationError):
            return ModelFailed(str(self._agent))
        try:
            seq = effect.dispatch.seq
            missed = self._store.scan(
                desk.order.log_id, after=desk.context_seq, through=seq, types=MESSAGE_TYPES
            )
            async for record in missed:
                desk.learn(record)
            desk.context_seq = max(desk.context_seq, seq)
            return await reason(self._agent, desk.context.messages, effect, job.emit)
        except BaseException as error:  # After a real cancellation, nobody reads this.
            return ModelFailed(excerpt(describe_error(error), limits.PROGRESS_NOTE_CHARS))

    async def _act(self, order: Order, effect: RunTool, job: Job) -> News:
        call = effect.call
        if effect.stop:
            return CutOff("stopped")  # the stop overtook the first order, so do not begin now
        if isinstance(self._agent, ConfigurationError):
            return Returned("error", f"This attempt did not run. {self._agent}")
        tool = self._agent.tools.get(call.name)
        if effect.repeat and tool and not tool.idempotent and call.content is None:
            return CutOff("redeclared")
        if tool and tool.approval and not effect.approved and call.content is None:
            # New code has taken over since the model asked for the call.
            return Suspended("This tool now needs approval.", "confirmation")
        key = f"{order.log_id}:{call.id}"
        context = ToolContext(key, call.id, effect.turn_id, order.key.id, order.user, job.progress)
        if tool and (tool.isolated or effect.isolate):
            return await self._isolate(call, context)
        return await act(self._agent, call, context)

    def _is_idempotent(self, call: ToolUse) -> bool:
        tools = self._agent.tools if isinstance(self._agent, Definition) else {}
        return call.name in tools and tools[call.name].idempotent

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(self._settings.idle_seconds / 4)
            for log_id, desk in list(self._desks.items()):
                with contextlib.suppress(StoreError):
                    if await self._is_deserted(desk):
                        for job in self._desks.pop(log_id).jobs.values():
                            job.cancel()

    async def _is_deserted(self, desk: _Desk) -> bool:
        order, silence = desk.order, time.monotonic() - desk.heard_at
        if desk.listeners or silence < self._settings.idle_seconds:
            return False
        if not desk.jobs:
            return True
        # A session actor that died just after a commit never sent its last order. Forgetting a
        # job that the log still waits for would start it again, so ask the log.
        log = await self._store.describe(order.key)
        if log is not None and log.id == order.log_id:
            state, _ = await replay(self._store, log.id, log.head)
            if any(dispatch.seq in desk.jobs for dispatch in state.dispatches):
                return False
        return desk.order is order


def _check_epoch(order: Order, latest: int) -> None:
    if order.epoch < latest:
        raise FencedError("The session has a newer writer.")
