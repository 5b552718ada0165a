"""Performs one agent's effects for any number of sessions. `AgentActor` serves this."""

import asyncio
import contextlib
import time
from functools import partial

from perdure.actors import limits
from perdure.actors.agent.acting import Act, Isolator, result
from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.custom import Reducers
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.hooks import HookError
from perdure.actors.agent.jobs import Job
from perdure.actors.agent.line import JobLine
from perdure.actors.agent.outside_state import OutsideStateSync
from perdure.actors.agent.reasoning import Step
from perdure.actors.agent.services import AgentServices
from perdure.actors.agent.session_view import SessionView
from perdure.actors.effects import (
    CallModel,
    CutOff,
    Effect,
    Ending,
    Greeting,
    ModelFailed,
    Order,
    Report,
    RunTool,
    Suspended,
)
from perdure.actors.errors import ConfigurationError
from perdure.actors.pulse import Pulse
from perdure.actors.settings import Settings
from perdure.actors.telemetry import tools
from perdure.actors.telemetry.context import Scene, acting_in
from perdure.actors.text import brief, describe_error, storable
from perdure.eventstore.errors import FencedError, LogDeletedError, StoreError
from perdure.eventstore.events import new_id
from perdure.eventstore.store import EventStore, current_log
from perdure.projections.replay import replay

# Long enough for a dispatch that was being committed during a handover to arrive.
RETIRE_AFTER_SECONDS = 2


class _Desk:
    """What a worker holds for one session."""

    def __init__(self, order: Order, view: SessionView) -> None:
        self.order = order
        self.view = view
        self.jobs: dict[int, Job] = {}
        self.listeners = 0
        self.heard_at = time.monotonic()
        self.changed = Pulse()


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
        self._outside_state = (
            OutsideStateSync(agent.agent, store) if isinstance(agent, Definition) else None
        )
        self._sweeper = asyncio.create_task(self._sweep())

    async def check(self) -> None:
        if isinstance(self._agent, ConfigurationError):
            raise self._agent

    async def greet(self) -> Greeting:
        if isinstance(self._agent, ConfigurationError):
            return Greeting(self._id, 1)
        agent = self._agent.agent
        return Greeting(
            self._id, agent.max_iterations, agent.max_tool_calls, self._agent.model_names
        )

    async def retire(self) -> None:
        """Returns once this worker, which gets no new work, has finished what it had."""
        while True:
            await asyncio.sleep(RETIRE_AFTER_SECONDS)
            if not any(desk.jobs for desk in self._desks.values()):
                return await self.close()

    async def close(self) -> None:
        if isinstance(self._agent, Definition) and self._outside_state:
            await self._outside_state.close()  # while its capabilities still have their connections
            await asyncio.gather(self._agent.close(), tools.flush())

    async def fill(self, order: Order) -> list[Report]:
        """Do what the order says. Returns with reports, or with none once it is out of date."""
        if order.log_id not in self._desks and not (
            order.effects and await self._is_current(order)
        ):
            return []
        desk = self._desks.get(order.log_id)
        # Between two writers, the log may have been restored to an earlier state.
        if desk is None or (order.epoch > desk.order.epoch and not desk.jobs):
            desk = self._desks[order.log_id] = self._new_desk(order)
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
        if not (log := await current_log(self._store, order.key, order.log_id)):
            raise LogDeletedError("The log was deleted.")
        _check_epoch(order, log.epoch)
        return order.head == log.head

    def _take(self, desk: _Desk, order: Order) -> None:
        desk.order = order
        desk.changed.fire()
        desk.view.brief(order)
        wanted = {effect.dispatch.seq: effect for effect in order.effects}
        for seq in desk.jobs.keys() - wanted.keys():
            desk.jobs.pop(seq).cancel()
        for seq, effect in wanted.items():
            # A job is kept until it is no longer listed, so one that is not here never started.
            if (job := desk.jobs.get(seq)) is None:
                assert effect.dispatch.worker == self._id
                job = desk.jobs[seq] = Job(effect, desk.changed.fire)
                job.start(partial(self._perform, desk, effect, job))
            job.update(effect)
            if isinstance(effect, RunTool) and effect.stop:
                job.stop(self._settings.grace_seconds)

    async def _perform(self, desk: _Desk, effect: Effect, job: Job) -> Ending:
        order = desk.order
        scene = Scene(order.key.id, order.log_id, effect.turn_id, order.trace, effect.dispatch.seq)
        with limits.applied(self._settings.limits), acting_in(scene):
            return await self._end_somehow(desk, effect, job)

    async def _end_somehow(self, desk: _Desk, effect: Effect, job: Job) -> Ending:
        if isinstance(effect, RunTool) and effect.stop:
            return CutOff("unstarted")  # the stop overtook the first order, so do not begin now
        try:
            return await self._attempt(desk, effect, job)
        except BaseException as error:
            if isinstance(effect, RunTool) and isinstance(error, asyncio.CancelledError):
                raise
            named = isinstance(error, HookError | ConfigurationError)
            text = storable(str(error)) if named else describe_error(error)
        if isinstance(effect, RunTool) and effect.approved and named:
            # With an error result, fixing the agent would not bring back what a person approved.
            again = f"This call could not start. Approve it again once this is fixed: {text}"
            return Suspended(brief(again), "confirmation")
        if isinstance(effect, RunTool):
            return result("error", f"This attempt did not run. {text}")
        return ModelFailed(brief(text))

    async def _attempt(self, desk: _Desk, effect: Effect, job: Job) -> Ending:
        if isinstance(agent := self._agent, ConfigurationError):
            raise agent.with_traceback(None)
        order, view = desk.order, desk.view
        await view.catch_up(order, effect.dispatch.seq)
        facts = (order.key.id, effect.turn_id, order.user, await agent.deps(), view.ledger())
        services = AgentServices(agent, view, self._store, order)
        if isinstance(effect, CallModel):
            context = Context(*facts, _services=services)
            return await Step(agent, view, effect, context, services, order.rules, job).run()
        line, id = JobLine(job), effect.call.id
        its_context = ToolContext(*facts, id, f"{order.log_id}:{id}", line, _services=services)
        return await Act(agent, effect, its_context, line, job).run(order.rules, self._isolate)

    def _new_desk(self, order: Order) -> _Desk:
        reducers, window = Reducers({}, ()), None
        if isinstance(self._agent, Definition):
            reducers, window = self._agent.reducers, self._agent.agent.window
        return _Desk(order, SessionView(self._store, order.log_id, reducers, window))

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
        if log := await current_log(self._store, order.key, order.log_id):
            state, _ = await replay(self._store, log.id, log.head)
            if any(dispatch.seq in desk.jobs for dispatch in state.dispatches):
                return False
        return desk.order is order


def _check_epoch(order: Order, latest: int) -> None:
    if order.epoch < latest:
        raise FencedError("The session has a newer writer.")
