"""Running a tool's function, here or in an isolated process, whatever it does."""

import asyncio
import inspect
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import to_json

from perdure.actors import limits
from perdure.actors.agent import threads
from perdure.actors.agent.admission import wrong_arguments
from perdure.actors.agent.context import ToolContext
from perdure.actors.agent.retries import Policy
from perdure.actors.agent.tools import OutcomeUnknown, Suspend, Tool
from perdure.actors.effects import CutOff, Suspended
from perdure.actors.text import as_text, brief, describe_error, error_detail, excerpt
from perdure.eventstore.events import Payload
from perdure.projections.media import Audio, Image, Video
from perdure.projections.messages import Part, Text, ToolUse


class Gave(NamedTuple):
    text: str
    media: tuple[Part, ...] = ()
    events: tuple[Payload, ...] = ()


class Failed(NamedTuple):
    text: str
    wait: float | None = None  # until the next attempt, if there is one
    error: BaseException | None = None


Ran = Gave | Failed | Suspended | CutOff


class Attempt(NamedTuple):
    tool: Tool[..., Any]
    call: ToolUse
    policy: Policy
    number: int
    as_json: bool = False

    def failed(self, error: BaseException) -> Failed | CutOff:
        if self.tool.idempotent:
            return Failed(describe_error(error), self.policy.next_wait(error, self.number), error)
        if isinstance(error, OutcomeUnknown):
            detail = brief(error_detail(error))
            return CutOff("undetermined", detail or None)
        return Failed(describe_error(error), None, error)


async def run(attempt: Attempt, context: ToolContext) -> Ran:
    """Cancelling this stops an async tool. A blocking one runs on, and its result is returned."""
    value, error = None, None
    try:
        try:
            bound = attempt.tool._bind(attempt.call.input_json, context)
        except ValidationError as wrong:
            return Failed(wrong_arguments(wrong))
        if attempt.tool.external:
            return Suspended("The result of this tool comes from outside.")
        value, error = (
            (bound(), None) if inspect.iscoroutinefunction(bound) else await _block(bound)
        )
        if inspect.isawaitable(value):
            value = await value
    except BaseException as raised:  # sys.exit() in a tool must not take the process along
        error = raised
    if isinstance(error, Suspend):
        reason = excerpt(error_detail(error), limits.in_force().tool_result_chars)
        return Suspended(reason or "The tool waits for an answer.")
    if error is not None:
        return CutOff("stopped") if _is_from_a_stop(error) else attempt.failed(error)
    try:
        if attempt.as_json and not _is_plainly_text(value):
            value = to_json(value, inf_nan_mode="null").decode()
        return Gave(*_text_and_media(value), context._ledger.take())
    except BaseException as raised:
        return Failed(f"The tool ran, but its result has no text form ({describe_error(raised)}).")


def _is_plainly_text(value: object) -> bool:
    """Text that no reader could take for JSON needs no quotes, and people see it too."""
    if not isinstance(value, str):
        return False
    try:
        json.loads(value)
    except (ValueError, RecursionError) as error:
        return isinstance(error, ValueError)
    return False


def _text_and_media(value: object) -> tuple[str, tuple[Part, ...]]:
    parts = value if isinstance(value, list | tuple) else [value]
    if not any(isinstance(each, Text | Image | Audio | Video) for each in parts):
        return as_text(value), ()
    media = tuple(each for each in parts if isinstance(each, Image | Audio | Video))
    rest = [each for each in parts if not isinstance(each, Image | Audio | Video)]
    return "\n".join(as_text(each.text if isinstance(each, Text) else each) for each in rest), media


def _is_from_a_stop(error: BaseException) -> bool:
    # `cancelling` alone does not tell: before Python 3.13, a TaskGroup that fails leaves it set.
    task = asyncio.current_task()
    cancelled = any(isinstance(each, asyncio.CancelledError) for each in (error, error.__context__))
    return cancelled and task is not None and task.cancelling() > 0


async def _block(function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    def whole() -> Any:
        value = function()
        # A lazy result is the rest of the tool's work: it may block, and it may raise.
        return list(value) if isinstance(value, Iterator) else value

    return await threads.see_through(threads.start(whole))
