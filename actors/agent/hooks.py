"""Hooks: functions that see a turn at fixed points, and may change or stop it."""

import copy
import inspect
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from perdure.actors.agent import threads
from perdure.actors.agent.context import Context
from perdure.actors.agent.decorated import Decorated
from perdure.actors.agent.options import GenerateOptions
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import as_text, describe_error
from perdure.projections.messages import Message, Part, ResultState, ToolUse

logger = logging.getLogger("perdure")


@dataclass(slots=True)
class HookEvent:
    context: Context


@dataclass(slots=True)
class Decidable(HookEvent):
    """Hooks change its fields. A stop, a denial or a retry skips the hooks that follow."""

    _verdict: tuple[Literal["stop", "retry", "deny", "ask"], str] | None = field(
        default=None, init=False, repr=False
    )

    def stop(self, reply: str) -> None:
        """End the turn with this reply, and the reason `HOOK_STOP`."""
        self._verdict = ("stop", as_text(reply))

    def _says(self, verdict: str) -> str | None:
        return self._verdict[1] if self._verdict and self._verdict[0] == verdict else None


@dataclass(slots=True)
class PreCall(Decidable):
    """A turn begins, or a steered or injected message is about to reach the model."""

    messages: list[Message]
    """The user's new messages. A change holds for all later steps and turns."""


@dataclass(slots=True)
class Compactable(Decidable):
    """With a `cut` and a `summary`, that replaces so many of the first messages for good."""

    messages: tuple[Message, ...]
    cut: int = 0
    summary: str = ""


@dataclass(slots=True)
class PreContext(Compactable):
    """A step is about to take the working context."""


@dataclass(slots=True)
class ContextOverflow(Compactable):
    """The model has refused it as too long. If it is compacted, the step is tried once more."""


@dataclass(slots=True)
class PreModel(Decidable):
    """A change holds for this step only."""

    instructions: str
    messages: list[Message]
    tools: list[str]
    """The names of those on offer. Remove some."""
    options: GenerateOptions


@dataclass(slots=True)
class PreReasoning(PreModel):
    """The model is about to be called."""


@dataclass(slots=True)
class PreSummary(PreModel):
    """The model is about to sum up, because the turn has used up its steps or calls."""


@dataclass(slots=True)
class PostModel(Decidable):
    reply: Message

    def retry(self, feedback: str) -> None:
        """Run none of the reply's calls, and have the model try again."""
        self._verdict = ("retry", as_text(feedback))


@dataclass(slots=True)
class PostReasoning(PostModel):
    """The model has replied."""


@dataclass(slots=True)
class PostSummary(PostModel):
    """The model has summed up."""


@dataclass(slots=True)
class PostCall(PostModel):
    """This reply is about to end the turn."""


@dataclass(slots=True)
class PreActing(Decidable):
    """The model asks for a call. Permissions are checked afterwards, on the changed arguments."""

    call: ToolUse
    """As the model made it."""
    arguments: dict[str, Any]

    def deny(self, reason: str) -> None:
        """The call does not run, and the model is told why."""
        self._verdict = ("deny", as_text(reason))

    def ask(self, reason: str) -> None:
        """The call waits for a person's approval."""
        self._verdict = ("ask", as_text(reason))


@dataclass(slots=True)
class PostActing(Decidable):
    """A tool has returned or failed. Only what hooks leave of its result is stored."""

    call: ToolUse
    state: ResultState
    text: str
    media: list[Part]


@dataclass(slots=True)
class ChunkEvent(HookEvent):
    text: str
    kind: Literal["text", "thinking", "arguments"]


@dataclass(slots=True)
class ReasoningChunk(ChunkEvent):
    """More of a reply, not yet committed."""


@dataclass(slots=True)
class SummaryChunk(ChunkEvent):
    """More of a summary, not yet committed."""


@dataclass(slots=True)
class ActingChunk(HookEvent):
    """A tool's progress note."""

    call: ToolUse
    note: str


@dataclass(slots=True)
class Error(HookEvent):
    """An attempt at a model or tool call failed, or a hook did."""

    source: Literal["model", "tool", "hook"]
    message: str
    error: BaseException | None
    """None if it was raised in the process of an isolated tool."""
    call: ToolUse | None = None


POINTS: tuple[type[HookEvent], ...] = (
    *(PreCall, PostCall, PreReasoning, PostReasoning, PreSummary, PostSummary),
    *(PreContext, ContextOverflow),
    *(PreActing, PostActing, ReasoningChunk, SummaryChunk, ActingChunk, Error),
)


class Hook(Decorated):
    """Make one with `hook`."""

    def __init__(
        self, function: Callable[..., Any], points: tuple[type[HookEvent], ...], priority: float
    ) -> None:
        if isinstance(function, Hook) or not callable(function):
            raise ConfigurationError("hook() takes a plain function. List all points in one call.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError(f"The hook {function.__name__} must not be a generator.")
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__).lstrip("_")
        self.points = points
        self.priority = priority

    def __call__(self, event: Any) -> Any:
        return self.function(event)


def hook(*points: type[HookEvent], priority: float = 100) -> Callable[[Callable[..., Any]], Hook]:
    """Make a function, sync or async, a hook. It is called with an event of one of `points`.

    Hooks run by ascending priority, and in the order of their definition within one.
    """
    if not points or any(point not in POINTS for point in points):
        names = ", ".join(point.__name__ for point in POINTS)
        raise ConfigurationError(f"Write @hook(POINT), with one or more of: {names}.")
    if not isinstance(priority, int | float):
        raise ConfigurationError(f"A hook's priority is a number, not {priority!r}.")
    return lambda function: Hook(function, points, priority)


class HookError(Exception):
    """A hook, or other code around a call, failed. The message names it."""


class Hooks:
    def __init__(self, hooks: Iterable[Hook]) -> None:
        self._by_point: dict[type[HookEvent], list[Hook]] = {}
        for each in sorted(hooks, key=lambda each: each.priority):
            for point in each.points:
                self._by_point.setdefault(point, []).append(each)

    def __bool__(self) -> bool:
        return bool(self._by_point)

    def __contains__(self, point: type[HookEvent]) -> bool:
        return point in self._by_point

    async def decide(self, event: Decidable) -> tuple[str, ...]:
        """Returns the names of the hooks that changed something. Raises `HookError`."""
        changed = []
        for each in self._by_point.get(type(event), ()):
            before = _snapshot(event)
            try:
                if (value := await threads.call(each.function, event)) not in (None, event):
                    raise TypeError(f"It must change its event, and not return {value!r:.60}.")
            except (Exception, SystemExit) as error:
                message = f"The hook {each.name} failed: {describe_error(error)}"
                await self.notify(Error(event.context, "hook", message, error))
                raise HookError(message) from None
            if _snapshot(event) != before:
                changed.append(each.name)
            if event._verdict and event._says("ask") is None:
                break
        return tuple(changed)

    async def notify(self, event: HookEvent) -> None:
        for each in self._by_point.get(type(event), ()):
            try:
                await threads.call(each.function, event)
            except (Exception, SystemExit) as error:
                logger.warning("The hook %s failed: %s", each.name, describe_error(error))


def _snapshot(event: Decidable) -> list[Any]:
    values = [getattr(event, each.name) for each in fields(event)]
    # Messages are frozen, so only arguments can change below the surface.
    return [
        copy.deepcopy(each)
        if isinstance(each, dict)
        else each[:]
        if isinstance(each, list)
        else each
        for each in values
    ]
