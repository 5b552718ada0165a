"""Rebuilding a session's state from its checkpoint and the events after it."""

import zlib

from pydantic import TypeAdapter, ValidationError

from perdure.eventstore.store import Checkpoint, EventStore
from perdure.projections.events import decode
from perdure.projections.state import SessionState, evolve

# Raise this when the state's shape or `evolve` changes: older checkpoints are then ignored.
CHECKPOINT_VERSION = 7

_STATE = TypeAdapter(SessionState, config={"defer_build": True})


def to_checkpoint(state: SessionState) -> Checkpoint:
    data = _STATE.dump_json(state).decode()
    return Checkpoint(state.seq, CHECKPOINT_VERSION, f"{_checksum(data)} {data}")


def from_checkpoint(checkpoint: Checkpoint | None) -> SessionState:
    """The saved state. A checkpoint is a cache, so a useless one just means starting from 0."""
    if checkpoint is None or checkpoint.version != CHECKPOINT_VERSION:
        return SessionState()
    checksum, _, data = checkpoint.data.partition(" ")
    try:
        return _STATE.validate_json(data) if checksum == _checksum(data) else SessionState()
    except ValidationError:
        return SessionState()


async def replay(store: EventStore, log_id: str, head: int) -> tuple[SessionState, int]:
    """The state after event `head`, and the seq of the checkpoint that it started from."""
    state = from_checkpoint(await store.checkpoint(log_id) if head else None)
    if state.seq > head:
        # The writer saved a checkpoint after the caller read the head.
        head = state.seq
    start = state.seq
    async for record in store.scan(log_id, after=start, through=head):
        state = evolve(state, decode(record))
    return state, start


def _checksum(data: str) -> str:
    return f"{zlib.crc32(data.encode()):08x}"
