"""Why each turn ended, so that a client can tell a hook's stop or a limit from a plain reply."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from perdure.eventstore.events import Data, Entry
from perdure.eventstore.store import EventStore
from perdure.projections import events as ev
from perdure.projections.state import SessionState
from perdure.projections.turns import TurnState

_ENDINGS = (ev.TurnCompleted, ev.TurnFailed)
_STATUSES = {each.status for each in _ENDINGS}
_TYPES = [each.type for each in _ENDINGS]


class Turn(TurnState):
    reason: str | None = Field(None, description="Why it completed or failed.")


class SetReason(Data):
    op: Literal["reason"] = "reason"
    turn_id: str
    reason: str


def reason_changes(entry: Entry) -> list[SetReason]:
    if isinstance(entry.payload, _ENDINGS) and entry.turn_id:
        return [SetReason(turn_id=entry.turn_id, reason=entry.payload.reason)]
    return []


async def with_reasons(
    store: EventStore,
    log_id: str,
    turns: Sequence[TurnState],
    *,
    start: int | None,
    through: int,
    state: SessionState | None = None,
) -> tuple[Turn, ...]:
    """For the turns of a page that begins at `start`. The latest may lie far past the page."""
    ended = {turn.turn_id: turn.status for turn in turns if turn.status in _STATUSES}
    reasons: dict[str, str] = {}
    if state and state.turn and ended.pop(state.turn.id, None):
        reasons[state.turn.id] = state.turn.reason
    if missing := set(ended):
        async for record in store.scan(
            log_id, after=(start or 1) - 1, through=through, types=_TYPES
        ):
            id, ending = record.turn_id or "", ev.decode(record).payload
            if id not in ended and not missing:
                break  # no sooner, because a failed turn may be resumed and end again
            if isinstance(ending, _ENDINGS) and ending.status == ended.get(id):
                reasons[id] = ending.reason
                missing.discard(id)
    return tuple(Turn(**dict(turn), reason=reasons.get(turn.turn_id)) for turn in turns)
