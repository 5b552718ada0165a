"""Reading a Chat Completions stream, in the many shapes that compatible servers give it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perdure.actors.agent.model import ToolCallChunk
from perdure.projections.messages import Usage

if TYPE_CHECKING:
    from openai.types.chat.chat_completion_chunk import ChatCompletionChunk, ChoiceDeltaToolCall

# Servers have many words for giving up ("abort", "network_error"), so list those for finishing.
_FINISHED = {"stop", "tool_calls", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token"}


class ModelServiceError(Exception):
    """The service gave no complete reply. The message is fit for the log: it holds no key."""


class Reply:
    """Reads one stream. The SDK validates nothing, so a field may be absent or mistyped."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._has_text = False
        self._finish_reason = ""

    def read(self, chunk: "ChatCompletionChunk") -> Iterator[str | ToolCallChunk | Usage]:
        if str(chunk.object) == "error":  # the SDK raises only for a field of that name
            raise ModelServiceError(f"The stream reported an error: {chunk.model_extra}")
        if (usage := chunk.usage) and (usage.prompt_tokens or usage.completion_tokens):
            yield Usage(
                input_tokens=usage.prompt_tokens or 0, output_tokens=usage.completion_tokens or 0
            )
        for choice in chunk.choices or ():
            if error := getattr(choice, "error", None):
                raise ModelServiceError(f"The stream reported an error: {error}")
            if delta := choice.delta:
                if text := _text(delta.content or delta.refusal):
                    self._has_text = True
                    yield text
                yield from map(self._extend_call, delta.tool_calls or ())
            # A closing "stop" from a proxy must not hide the failure before it.
            if choice.finish_reason and self._finish_reason in ("", *_FINISHED):
                self._finish_reason = choice.finish_reason.lower()

    def check_complete(self) -> None:
        reason = self._finish_reason
        if not reason:
            raise ModelServiceError("The stream ended before the reply was complete.")
        # Text that reached the length limit is still of use. Half a call is not.
        if reason not in _FINISHED and (reason != "length" or self._calls or not self._has_text):
            raise ModelServiceError(f"The reply was cut off (finish_reason {reason!r}).")

    def _extend_call(self, delta: "ChoiceDeltaToolCall") -> ToolCallChunk:
        name = (delta.function and delta.function.name) or ""
        given: object = delta.function and delta.function.arguments
        text = given if isinstance(given, str) else "" if given is None else json.dumps(given)
        call = self._addressed(delta, name)
        if call is None or call.is_followed_by(delta.id, name, text):
            self._calls.append(call := _Call(len(self._calls), delta.index, delta.id))
        return call.extend(name, text)

    def _addressed(self, delta: "ChoiceDeltaToolCall", name: str) -> "_Call | None":
        """The latest call that a delta may belong to. Indexes and ids may repeat or be absent."""
        by_index = [call for call in self._calls if delta.index in (None, call.index)]
        by_id = [call for call in by_index if delta.id and call.id == delta.id]
        if found := by_id or by_index:
            return found[-1]
        # Some servers count fragments instead of calls.
        if self._calls and not name and (not delta.id or delta.id == self._calls[-1].id):
            return self._calls[-1]
        return None


@dataclass
class _Call:
    number: int
    index: int | None
    id: str | None
    name: str = ""
    text: str = ""

    def is_followed_by(self, id: str | None, name: str, text: str) -> bool:
        """Whether a delta starts the next call. Some servers send a name, or a new id, on each."""
        if not (name and self.name):
            return False
        if id and id != self.id:
            return name != self.name or not text or _json_object(self.text) is not None
        if name != self.name:
            return bool(self.text)  # before any arguments, it is the rest of the name
        return text.startswith("{") and bool(_json_object(self.text)) and not self._repeats(text)

    def extend(self, name: str, text: str) -> ToolCallChunk:
        if name != self.name:
            self.name += name
        if self.text in ("", "{}"):
            # "{}" may be a placeholder for what follows. Held back, it means the same.
            self.text = text or self.text
            return ToolCallChunk(self.number, self.name, "" if text == "{}" else text)
        fragment = "" if self._repeats(text) else text
        self.text += fragment
        return ToolCallChunk(self.number, self.name, fragment)

    def _repeats(self, text: str) -> bool:
        """Some servers close a call by sending its arguments again, or an empty object."""
        if (again := _json_object(text)) is None or (whole := _json_object(self.text)) is None:
            return False
        return again in (whole, {})


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _text(content: str | list[dict[str, Any]] | None) -> str:
    """Some reasoning models send a list of parts, their thinking among them."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""
