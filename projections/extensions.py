"""The events that hooks, tools and capabilities record. Part of the format."""

from typing import Any

from pydantic import JsonValue

from perdure.eventstore.events import Data, Payload
from perdure.projections.messages import Message, Usage

CUSTOM = "custom/"


class Span(Data):
    """A run of the messages that a hook was given, by their ids."""

    first: str
    last: str


class HookDecided(Payload):
    """What the hooks of one point decided. What they left alone is left out."""

    type = "hook/decision"
    point: str
    changed_by: tuple[str, ...]
    tool_call_id: str | None = None
    stop: str | None = None
    """The turn ends with this reply."""
    replaced: tuple[str, ...] | None = None
    """The ids of the messages that `messages` replace for good."""
    messages: tuple[Span | Message, ...] | None = None
    instructions: str | None = None
    tools: tuple[str, ...] | None = None
    options: dict[str, Any] | None = None


class ContextCompacted(Payload):
    """From here on the model is sent the summary in place of the messages before `first_kept`."""

    type = "context/compacted"
    summary: Message
    first_kept: str
    removed: int
    """How many messages that is, an earlier summary included."""


class ModelConsulted(Payload):
    """An attempt at a model call whose reply is no part of the conversation."""

    type = "model/consulted"
    purpose: str
    model: str
    started_at: int
    ended_at: int
    usage: Usage | None = None
    error: str | None = None


class NoteEntry(Data):
    """One row of a note, such as a source or a step of a plan."""

    label: str
    detail: str | None = None
    state: str | None = None


class Note(Data):
    """Something for people to see in the conversation. No model does."""

    text: str
    topic: str | None = None
    entries: tuple[NoteEntry, ...] = ()
    warning: bool = False


class NoteShown(Payload):
    type = "note/shown"
    note: Note


class Custom(Payload):
    """An event of a capability's. Only that capability's reducers look into `data`."""

    type = f"{CUSTOM}*"
    name: str
    data_version: int
    required: bool
    data: JsonValue

    @property
    def stored_type(self) -> str:
        return CUSTOM + self.name
