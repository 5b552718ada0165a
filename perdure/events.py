"""A committed event as users see it."""

from typing import Any, Self

from pydantic_core import from_json

from perdure.eventstore.events import Data, Record
from perdure.projections.events import ModelChunk


class Source(Data):
    """The descendant that an event comes from."""

    agent: str
    session_id: str
    parent_session_id: str
    call_id: str
    """The parent's call that it is doing."""
    depth: int
    """1 for a child."""
    path: str
    """The root's session id and the agents below it, such as `order-17/planner/executor`."""


class Event(Data):
    """One entry of a session's log. `docs/events.md` lists the types and their payloads."""

    schema_version: int
    event_id: str
    """Unique across sessions."""
    seq: int
    occurred_at: int
    """Milliseconds since the epoch."""
    type: str
    turn_id: str | None
    run_id: str | None
    payload: dict[str, Any]
    source: Source | None = None
    """None for the session's own events."""
    cursor: str = ""
    """Pass it to `events(after=...)` to go on from here, in the session and its descendants."""

    @property
    def text(self) -> str:
        """The text that a `model/chunk` adds to the reply. Empty for any other event."""
        if self.type != ModelChunk.type:
            return ""
        return "".join(block.get("text", "") for block in self.payload["chunk"]["content"])

    @classmethod
    def _of(
        cls, log_id: str, record: Record, source: Source | None = None, cursor: str = ""
    ) -> Self:
        id = f"{log_id}:{record.seq}"
        return cls(
            schema_version=record.version,
            event_id=id,
            seq=record.seq,
            occurred_at=record.at,
            type=record.type,
            turn_id=record.turn_id,
            run_id=record.run_id,
            payload=from_json(record.data),
            source=source,
            cursor=cursor or id,
        )
