"""One tool call: check it, run it, and turn whatever happens into a report."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import ValidationError

from perdure.actors import limits
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.signature import ToolContext
from perdure.actors.agent.tools import Suspend
from perdure.actors.effects import CutOff, Returned, Suspended
from perdure.actors.text import as_text, describe_error, error_detail, excerpt, problems, storable
from perdure.projections.messages import ToolUse

Ending = Returned | Suspended | CutOff

# The default executor has a handful of threads, which slow tools would take from everyone.
_THREADS = ThreadPoolExecutor(limits.TOOL_THREADS, thread_name_prefix="tool")


async def act(agent: Definition, call: ToolUse, context: ToolContext) -> Ending:
    """Cancelling this stops an async tool. A blocking one runs on, and its result is returned."""
    if (tool := agent.tools.get(call.name)) is None:
        known = ", ".join(agent.tools) or "none"
        return _error(f"There is no tool named {call.name!r}. Available tools: {known}.")
    if call.content is not None:
        return _error(
            "The tool was not run: its arguments must be one JSON object, "
            f"nested at most {limits.ARGUMENT_DEPTH} deep."
        )
    try:
        try:
            bound = tool.bind(call.arguments, context)
        except ValidationError as error:
            return _error(f"The tool was not run: its arguments are wrong. {problems(error)}")
        if tool.external:
            return Suspended("The result of this tool comes from outside.")
        value = bound() if inspect.iscoroutinefunction(bound) else await _in_thread(bound)
        if inspect.isawaitable(value):
            value = await value
    except Suspend as signal:
        reason = excerpt(error_detail(signal), limits.TOOL_RESULT_CHARS)
        return Suspended(reason or "The tool waits for an answer.")
    except _ThreadError as error:
        return _error(describe_error(error.args[0]))
    except BaseException as error:  # sys.exit() in a tool must not take the process along
        return CutOff("stopped") if _is_from_a_stop(error) else _error(describe_error(error))
    try:
        return Returned("success", excerpt(as_text(value), limits.TOOL_RESULT_CHARS))
    except BaseException as error:
        return _error(f"The tool ran, but its result has no text form ({describe_error(error)}).")


def _is_from_a_stop(error: BaseException) -> bool:
    # `cancelling` alone does not tell: before Python 3.13, a TaskGroup that fails leaves it set.
    task = asyncio.current_task()
    cancelled = any(isinstance(each, asyncio.CancelledError) for each in (error, error.__context__))
    return cancelled and task is not None and task.cancelling() > 0


class _ThreadError(Exception):
    """Holds what a blocking tool raised, since a future cannot carry StopIteration."""


async def _in_thread(function: Callable[[], Any]) -> Any:
    def run() -> Any:
        try:
            value = function()
            # A lazy result is the rest of the tool's work: it may block, and it may raise.
            return list(value) if isinstance(value, Iterator) else value
        except Suspend:
            raise
        except BaseException as error:
            raise _ThreadError(error) from None

    done = asyncio.wrap_future(_THREADS.submit(contextvars.copy_context().run, run))
    while not done.done():
        try:
            await asyncio.wait([done])
        except asyncio.CancelledError:
            continue  # A thread cannot be stopped, so its real outcome is the one to report.
    return done.result()


def _error(text: str) -> Returned:
    return Returned("error", excerpt(storable(text), limits.TOOL_RESULT_CHARS))
