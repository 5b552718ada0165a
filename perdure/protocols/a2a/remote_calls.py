"""The tools that a remote agent's turn is made of. Each records where the task then stands."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import ToolContext
from perdure.actors.agent.custom import reducer
from perdure.actors.agent.line import JobLine
from perdure.actors.agent.tools import tool
from perdure.eventstore.events import new_id
from perdure.protocols.a2a.remote_state import (
    Problem,
    RefusedError,
    RemoteError,
    Sighting,
    Standing,
)

if TYPE_CHECKING:
    from perdure.protocols.a2a.remote_link import Link

STOP_SECONDS = 3  # for each request that a stop waits for
POLL_SECONDS = (0.05, 5)  # the first pause and the longest
UPTAKE_SECONDS = 10  # for which a task may still show the question that was answered


class Calls(Capability):
    name = "a2a"
    initial_state = Standing()

    def __init__(self, seconds: float | None) -> None:
        super().__init__()
        self._seconds = seconds

    @reducer(Standing)
    def stand(self, _: Standing, standing: Standing) -> Standing:
        return standing

    @tool(idempotent=True, sequential=True)
    async def a2a_send(self, message: str, context: ToolContext) -> str:
        """Send a message to the remote agent."""
        return await self._record(context, _send(message, context))

    @tool(idempotent=True, sequential=True)
    async def a2a_wait(self, context: ToolContext) -> str:
        """Wait until the remote task ends or needs something."""
        standing: Standing = context.state(self)
        # A call that was cut off twice runs isolated, where a stop would kill it unheard. Ending
        # that one makes the plan ask for a fresh call.
        if standing.phase != "working" or standing.problem or context._services is None:
            return standing.phase
        return await self._record(context, _wait(context))

    @tool(idempotent=True, sequential=True)
    async def a2a_ask(self, question: str, context: ToolContext) -> str:
        """Put the remote agent's question to a person."""
        answer = await context.ask(question)
        context.emit(context.state(self).but(phase="unsent", text=answer, message_id=new_id()))
        return answer

    async def _record(self, context: ToolContext, work: Awaitable[Standing]) -> str:
        standing: Standing = context.state(self)
        try:
            async with asyncio.timeout(self._seconds):
                standing = await work
        except RemoteError as error:
            standing = standing.but(problem=error.problem)
            if error.problem.reason == "REMOTE_LOST":
                standing = standing.but(phase="ended")
        except TimeoutError:
            text = f"has not finished in {self._seconds:g} s. Resume to wait for longer."
            standing = standing.but(problem=Problem(reason="REMOTE_TIMEOUT", text=text))
        context.emit(standing)
        return standing.problem.reason if standing.problem else standing.phase


async def _send(message: str, context: ToolContext["Link"]) -> Standing:
    link, stop = context.deps, asyncio.Event()
    standing: Standing = context.state(Calls)
    if standing.leftover:
        # A server may hold the context's next task back until this one is over.
        with contextlib.suppress(RemoteError, TimeoutError):
            await asyncio.wait_for(link.cancel(standing.leftover), STOP_SECONDS)
    sending = asyncio.create_task(_deliver(message, standing, link, stop))
    try:
        return await asyncio.shield(sending)
    except asyncio.CancelledError:
        if _is_stopping(context):
            # Only the reply has the id of the task that is to be cancelled.
            stop.set()
            with contextlib.suppress(RemoteError, TimeoutError):
                standing = await asyncio.wait_for(sending, STOP_SECONDS)
            if standing.phase != "unsent":
                return await _withdraw(standing, link)
        raise
    finally:
        sending.cancel()


async def _deliver(message: str, standing: Standing, link: "Link", stop: asyncio.Event) -> Standing:
    id, task_id = standing.message_id, standing.task_id
    seen = await link.get(task_id) if task_id else None
    # An earlier attempt may have delivered the answer, and few servers would notice a repeat.
    if seen is None or (_still_asks(seen, standing) and id not in seen.heard):
        try:
            seen = await link.send(message, id, standing.context_id, task_id, stop)
        except RefusedError as error:
            if seen is None:
                raise
            again = f"{seen.text}\n\nThe remote agent {error.problem.text}"
            return standing.seeing(seen._replace(text=again))
    if seen.state == "input_required" and seen.status.is_still(standing.question):
        seen = seen._replace(state="working")
    return standing.but(leftover="").seeing(seen)


def _still_asks(seen: Sighting, standing: Standing) -> bool:
    """Goes by the message alone, since a server may stamp a status each time that it shows it."""
    asked = standing.question.message_id if standing.question else ""
    return seen.state == "input_required" and seen.status.message_id in ("", asked)


async def _wait(context: ToolContext["Link"]) -> Standing:
    link, look = context.deps, asyncio.Event()
    standing: Standing = context.state(Calls)
    (pause, longest), uptake = POLL_SECONDS, time.monotonic() + UPTAKE_SECONDS
    watching: asyncio.Task[None] | None = None
    try:
        while True:
            look.clear()
            seen = await link.get(standing.task_id)
            stale = seen.state == "input_required" and seen.status.is_still(standing.question)
            now = standing if stale and time.monotonic() < uptake else standing.seeing(seen)
            if now.phase != "working" or now.problem:
                return now
            if watching is None:  # only now, since a task that is over refuses a subscriber
                watching = asyncio.create_task(link.watch(seen.task_id, context.progress, look))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await look.wait()
            pause = min(pause * 1.5, longest)
    except asyncio.CancelledError:
        if not _is_stopping(context):
            raise
        return await _withdraw(standing, link)
    finally:
        if watching:
            watching.cancel()


async def _withdraw(standing: Standing, link: "Link") -> Standing:
    """If the server does not answer, the task stays open for a resume or the next turn."""
    if standing.open_task:
        standing = standing.but(withdrawn=True)
        with contextlib.suppress(RemoteError, TimeoutError):
            return standing.seeing(
                await asyncio.wait_for(link.cancel(standing.task_id), STOP_SECONDS)
            )
    return standing


def _is_stopping(context: ToolContext["Link"]) -> bool:
    """A call is also cancelled when its process ends, and then the task must live on."""
    return isinstance(context._line, JobLine) and context._line.stopping
