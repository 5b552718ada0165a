"""A committed event as users see it."""

from typing import Any, Self

from pydantic_core import from_json

from perdure.eventstore.events import Data, Record
from perdure.projections.events import ModelChunk


class Event(Data):
    """One entry of a session's log. `docs/events.md` lists the types and their payloads."""

    schema_version: int
    event_id: str
    """Unique across sessions. It also serves as a cursor for `events(after=...)`."""
    seq: int
    occurred_at: int
    """Milliseconds since the epoch."""
    type: str
    turn_id: str | None
    run_id: str | None
    payload: dict[str, Any]

    @property
    def text(self) -> str:
        """The text that a `model/chunk` adds to the reply. Empty for any other event."""
        if self.type != ModelChunk.type:
            return ""
        return "".join(block.get("text", "") for block in self.payload["chunk"]["content"])

    @classmethod
    def _of(cls, log_id: str, record: Record) -> Self:
        return cls(
            schema_version=record.version,
            event_id=f"{log_id}:{record.seq}",
            seq=record.seq,
            occurred_at=record.at,
            type=record.type,
            turn_id=record.turn_id,
            run_id=record.run_id,
            payload=from_json(record.data),
        )
