"""One attempt at a tool call: its last checks, its timeout, and the hooks after it."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import get_args

from perdure.actors import limits
from perdure.actors.agent import hooks
from perdure.actors.agent.admission import rule_on, unfit
from perdure.actors.agent.context import ToolContext
from perdure.actors.agent.custom import Ledger
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.jobs import Job
from perdure.actors.agent.line import JobLine
from perdure.actors.agent.running import Attempt, Failed, Gave, Ran, run
from perdure.actors.agent.threads import see_through
from perdure.actors.effects import CutOff, Ending, Retry, Returned, Ruling, RunTool, Suspended
from perdure.actors.errors import InputError
from perdure.actors.media import detach
from perdure.actors.text import as_text, brief, describe_error, excerpt
from perdure.eventstore.events import Payload
from perdure.projections.events import HookDecided
from perdure.projections.media import Audio, Image, Video
from perdure.projections.messages import ResultState
from perdure.projections.permissions import Rule

Isolator = Callable[[Attempt, ToolContext], Awaitable[Ran]]
"""Runs a call in a process of its own."""


class Act:
    def __init__(
        self, agent: Definition, effect: RunTool, context: ToolContext, line: JobLine, job: Job
    ) -> None:
        self._agent = agent
        self._effect = effect
        self._call = effect.call
        self._context = context
        self._line = line
        self._job = job

    async def run(self, remembered: Sequence[Rule], isolate: Isolator) -> Ending:
        """Raises `HookError`, but only before the tool has started."""
        agent, effect, call = self._agent, self._effect, self._call
        tools = await agent.tools(self._context, call.name)
        if problem := unfit(call, tools):
            return result("error", problem)
        tool = tools[call.name]
        if tool._delegate:
            return result("error", f"{call.name} has become an agent since it was asked for.")
        if effect.repeat and not tool.idempotent:
            return CutOff("redeclared")
        # New code, or a person's edit, may have met a rule since the call was admitted.
        approval = Ruling("allow") if effect.approved else None
        ruling = await rule_on(agent, tool, call, remembered, None, approval)
        if ruling and ruling.behavior == "deny":
            return result("denied", f"This attempt was denied, so it did not run. {ruling.reason}")
        if ruling and ruling.behavior == "error" and effect.edited:
            # The mistake is the person's, and the model could only start all over.
            return Suspended(f"Edit the arguments again. {ruling.reason}", "confirmation")
        if ruling and ruling.behavior == "error":
            return result("error", ruling.reason)
        if ruling and ruling.behavior == "ask":
            return Suspended(ruling.reason, "confirmation", ruling.expires_in)

        if hooks.ActingChunk in agent.hooks:
            self._line.listener = self._tell
        self._job.stops_at_once = tool.idempotent
        attempt = Attempt(tool, call, agent.policy(tool), effect.failures + 1, agent.is_plan)
        ran = await self._in_time(attempt, isolate if tool.isolated or effect.isolate else run)
        if not (agent.hooks or getattr(ran, "media", None)):
            return await self._conclude(ran)
        # The tool's outcome is known now, and a stop must not lose it.
        return await see_through(asyncio.create_task(self._conclude(ran)))

    async def _in_time(self, attempt: Attempt, runner: Isolator) -> Ran:
        work = asyncio.ensure_future(runner(attempt, self._context))
        seconds, start = attempt.policy.seconds, time.monotonic()
        if await _wait(work, lambda: seconds and start + seconds + self._line.waited):
            return _outcome(work)
        work.cancel()
        self._job.hang_up()
        overdue = f"The tool ran past its timeout of {seconds:g} s."
        end = time.monotonic() + limits.UNWIND_SECONDS
        if not await _wait(work, lambda: end) and not attempt.tool.idempotent:
            self._job.end(CutOff("abandoned", overdue))  # a late result still settles it
            await _wait(work, lambda: None)
        if work.done() and (ran := _outcome(work)) != CutOff("stopped"):
            return ran
        if attempt.tool.idempotent:
            return attempt.failed(TimeoutError(f"{overdue} It may have taken effect."))
        return CutOff("stopped", overdue)

    async def _conclude(self, ran: Ran) -> Ending:
        await self._line.finish()
        if isinstance(ran, Suspended | CutOff):
            return ran
        # What a failed attempt emitted is dropped, and an isolated one emitted elsewhere.
        ledger = Ledger(self._agent.reducers, self._context._ledger.committed)
        context = replace(self._context, _ledger=ledger)
        call = self._call.model_copy(deep=True) if self._agent.hooks else self._call
        if isinstance(ran, Failed):
            await self._agent.hooks.notify(hooks.Error(context, "tool", ran.text, ran.error, call))
            if ran.wait is not None:
                return Retry(brief(ran.text), ran.wait)
        state: ResultState = "success" if isinstance(ran, Gave) else "error"
        ran = ran if isinstance(ran, Gave) else Gave(ran.text)
        event = hooks.PostActing(context, call, state, ran.text, list(ran.media))
        try:
            for each in ran.events:
                ledger.add(each)
            return await self._after_hooks(event)
        except Exception as error:
            text = str(error) if isinstance(error, hooks.HookError) else describe_error(error)
            # The hook may be what removes secrets, so the result cannot go on without it.
            withheld = result("error", f"The tool ran, but its result is withheld. {text}")
            return withheld._replace(events=ran.events)

    async def _after_hooks(self, event: hooks.PostActing) -> Returned:
        changed_by = await self._agent.hooks.decide(event)
        events: list[Payload] = [*event.context._ledger.take()]
        if changed_by:
            stop, id = event._says("stop"), self._call.id
            events.append(
                HookDecided(point="PostActing", changed_by=changed_by, tool_call_id=id, stop=stop)
            )
        if event.state not in get_args(ResultState):
            raise ValueError(f"A result's state is one of {get_args(ResultState)}.")
        if not all(type(each) in (Image, Audio, Video) for each in event.media):
            raise ValueError("A result's media are Image, Audio and Video blocks.")
        try:
            media, stored = (
                await asyncio.to_thread(detach, event.media) if event.media else ((), ())
            )
        except InputError as error:
            text = f"The tool ran, but its media is left out. {error}\n{as_text(event.text)}"
            return result("error", text)._replace(events=tuple(events))
        return result(event.state, event.text)._replace(media=media, events=(*stored, *events))

    async def _tell(self, note: str) -> None:
        await self._agent.hooks.notify(hooks.ActingChunk(self._context, self._call, note))


def result(state: ResultState, text: object) -> Returned:
    return Returned(state, excerpt(as_text(text), limits.in_force().tool_result_chars))


async def _wait(work: asyncio.Future[Ran], deadline: Callable[[], float | None]) -> bool:
    """Whether it ended in time. A cancellation is passed on to it, and the wait goes on."""
    while not work.done():
        if (end := deadline()) and end <= time.monotonic():
            return False
        try:
            await asyncio.wait([work], timeout=end and max(end - time.monotonic(), 0.01))
        except asyncio.CancelledError:
            work.cancel()
    return True


def _outcome(work: asyncio.Future[Ran]) -> Ran:
    with contextlib.suppress(asyncio.CancelledError):  # before its first step
        return work.result()
    return CutOff("stopped")
