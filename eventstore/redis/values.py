"""Logs and events as the scripts take and give them."""

import json
from collections.abc import Sequence
from typing import Any

from perdure.eventstore.errors import DamagedLogError
from perdure.eventstore.events import Record
from perdure.eventstore.redis.server import to_json
from perdure.eventstore.store import Checkpoint, Fence, LogInfo, SessionKey, Summary

RESTORE = "Restore the store from a backup, or delete this session."


def session_name(key: SessionKey) -> str:
    """NUL sorts first and UTF-8 sorts by code point, so these names sort as keys do."""
    if "\0" in key.agent:
        raise ValueError("An agent's name cannot hold NUL.")
    return f"{key.agent}\0{key.id}"


def session_key(name: str) -> SessionKey:
    agent, _, id = name.partition("\0")
    return SessionKey(agent, id)


def user_name(user: str) -> str:
    """With its length, so that no user's name starts with another's."""
    return f"{len(user)}:{user}"


def summary_text(updated_at: int, summary: Summary) -> str:
    return to_json([updated_at, *summary])


def fence_fields(fence: Fence) -> dict[str, str]:
    return {"id": fence.log_id, "epoch": str(fence.epoch), "generation": str(fence.generation)}


def growth(
    records: Sequence[Record], updated_at: int, summary: Summary, checkpoint: Checkpoint | None
) -> dict[str, Any]:
    """What an append or an insert adds to a log."""
    fields: dict[str, Any] = {
        "events": [
            (f"{each.seq:d}", each.type, each.key, _envelope(each), each.data) for each in records
        ],
        "summary": summary_text(updated_at, summary),
    }
    if summary.user is not None:
        fields["user"] = user_name(summary.user)
    if summary.wake_at is not None:
        fields["wake_at"] = repr(float(summary.wake_at))  # a score that Redis cannot refuse
    if checkpoint:
        fields["checkpoint"] = to_json(checkpoint)
    return fields


def _envelope(record: Record) -> str:
    return to_json([*record[1:-1], record.checksum()])


def record_of(entry: Any) -> Record:
    position, fields = entry
    seq = int(position.partition("-")[0])
    if not fields:
        raise DamagedLogError(f"Event {seq} is missing. {RESTORE}")
    try:
        _, envelope, _, data = fields
        *middle, checksum = json.loads(envelope)
        if (record := Record._make([seq, *middle, data])).checksum() == checksum:
            return record
    except (ValueError, TypeError):
        pass
    raise DamagedLogError(f"Event {seq} does not match its checksum. {RESTORE}")


def log_of(fields: Any) -> LogInfo:
    id, session, epoch, head, text = fields
    key = session_key(session)
    try:
        updated_at, *summary = json.loads(text)
        return LogInfo(key, id, int(epoch), int(head), updated_at, Summary._make(summary))
    except (ValueError, TypeError):
        raise DamagedLogError(f"The summary of {'/'.join(key)} is unreadable. {RESTORE}") from None


def checkpoint_of(text: str | None) -> Checkpoint | None:
    try:
        return Checkpoint._make(json.loads(text)) if text else None
    except (ValueError, TypeError):
        return None  # it is only a cache
