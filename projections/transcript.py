"""The conversation as people read it, and as the model is given it."""

from collections.abc import Iterable

from perdure.eventstore.events import Entry
from perdure.projections.events import (
    AssistantMessage,
    ContextCompacted,
    HookDecided,
    ToolFinished,
    UserMessage,
)
from perdure.projections.messages import Message

WITH_MESSAGE = (UserMessage, AssistantMessage, ToolFinished)
CONTEXT_TYPES = frozenset(
    payload.type for payload in (*WITH_MESSAGE, HookDecided, ContextCompacted)
)


def transcript(entries: Iterable[Entry]) -> list[Message]:
    """Every complete message, in the order of the log."""
    return [entry.payload.message for entry in entries if isinstance(entry.payload, WITH_MESSAGE)]


def added_by(decided: HookDecided | ContextCompacted) -> int:
    """How many messages the working context gains by this."""
    if isinstance(decided, ContextCompacted):
        return 1 - decided.removed
    return 0 if decided.replaced is None else len(decided.messages or ()) - len(decided.replaced)


class WorkingContext:
    """What the model is sent: each tool call is followed by exactly one result, in call order.

    A reply that calls tools joins the context together with the last of its results, so the
    context is valid after any prefix of the log.
    """

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._reply: Message | None = None
        self._results: dict[str, Message] = {}

    def apply(self, entry: Entry) -> None:
        match entry.payload:
            case AssistantMessage(message=message) if message.tool_calls:
                self._reply = message
            case UserMessage(message=message) | AssistantMessage(message=message):
                self.messages.append(message)
            case ToolFinished(tool_call_id=call_id, message=message) if self._reply:
                self._results[call_id] = message
                calls = self._reply.tool_calls
                if len(self._results) == len(calls):
                    self.messages += [self._reply, *(self._results[call.id] for call in calls)]
                    self._reply, self._results = None, {}
            case HookDecided(replaced=tuple(replaced), messages=tuple(messages)):
                while self.messages and self.messages[-1].id in replaced:
                    self.messages.pop()
                self.messages += [each for each in messages if isinstance(each, Message)]
            case ContextCompacted(summary=summary, first_kept=id):
                # A reader that began after that message keeps all that it has.
                at = next((at for at, each in enumerate(self.messages) if each.id == id), 0)
                self.messages = [summary, *self.messages[at:]]
