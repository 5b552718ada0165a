"""Tool calls in a Chat Completions stream, however a compatible server labels their pieces."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from perdure.actors.agent.model import ToolCallChunk


class Calls:
    def __init__(self) -> None:
        self._calls: list[_Call] = []

    def __len__(self) -> int:
        return len(self._calls)

    def read(self, delta: dict[str, Any]) -> ToolCallChunk:
        index, id, function = delta.get("index"), delta.get("id"), delta.get("function") or {}
        name, given = function.get("name") or "", function.get("arguments")
        text = given if isinstance(given, str) else "" if given is None else json.dumps(given)
        call = self._addressed(index, id, name)
        if call is None or call.is_followed_by(id, name, text):
            self._calls.append(call := _Call(len(self._calls), index, id))
        chunk = call.extend(name, text)
        # Gemini's thought signature is in `extra_content`.
        found = {"id": call.id and str(call.id), "extra_content": delta.get("extra_content")}
        data = call.data | {key: value for key, value in found.items() if value}
        if data == call.data:
            return chunk
        call.data = data
        return replace(chunk, provider_data=data)

    def _addressed(self, index: int | None, id: str | None, name: str) -> "_Call | None":
        """The latest call that a delta may belong to. Indexes and ids may repeat or be absent."""
        by_index = [call for call in self._calls if index in (None, call.index)]
        by_id = [call for call in by_index if id and call.id == id]
        if found := by_id or by_index:
            return found[-1]
        # Some servers count fragments instead of calls.
        if self._calls and not name and (not id or id == self._calls[-1].id):
            return self._calls[-1]
        return None


@dataclass
class _Call:
    number: int
    index: int | None
    id: str | None
    name: str = ""
    text: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    """The `provider_data` reported so far."""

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
