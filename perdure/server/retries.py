"""The calls that wait out a backoff, so that a client can say why nothing moves."""

from typing import Annotated, Literal

from pydantic import Field

from perdure.eventstore.events import Data, Entry
from perdure.eventstore.store import EventStore
from perdure.projections import events as ev
from perdure.projections.state import SessionState

MODEL = "model"

_TOOL_ATTEMPTS = (ev.ToolRetried, ev.ToolDispatched, ev.ToolFinished)
_TYPES = [each.type for each in (ev.ModelRetried, ev.RunEnded, *_TOOL_ATTEMPTS)]


class Retry(Data):
    id: str = Field(description="`model`, or the id of a tool call's item.")
    reason: str
    retry_at: int


class AddRetry(Data):
    op: Literal["retry"] = "retry"
    retry: Retry


class DropRetry(Data):
    """It comes with every attempt, so that a stream can start anywhere without looking back."""

    op: Literal["unretry"] = "unretry"
    id: str


RetryChange = Annotated[AddRetry | DropRetry, Field(discriminator="op")]


def retry_changes(entry: Entry) -> list[RetryChange]:
    match entry.payload:
        case ev.ModelRetried(reason=reason, retry_at=int(at)):
            return [AddRetry(retry=Retry(id=MODEL, reason=reason, retry_at=at))]
        case ev.ModelDispatched() | ev.RunEnded():
            return [DropRetry(id=MODEL)]
        case ev.ToolRetried(tool_call_id=id, reason=reason, retry_at=at):
            return [AddRetry(retry=Retry(id=_card(entry, id), reason=reason, retry_at=at))]
        case ev.ToolDispatched(tool_call_id=id) | ev.ToolFinished(tool_call_id=id):
            return [DropRetry(id=_card(entry, id))]
    return []


async def read_retries(store: EventStore, log_id: str, state: SessionState) -> tuple[Retry, ...]:
    """The state knows that a call has failed, but only the log knows why."""
    turn = state.open_turn
    if turn is None or not (turn.backoff.until or any(each.backoff.until for each in turn.calls)):
        return ()
    steps = await store.read(
        log_id, through=state.seq, limit=1, backward=True, types=[ev.ModelDispatched.type]
    )
    retries: dict[str, Retry] = {}
    after = steps[0].seq if steps else 0  # a deleted log has none, and the scan says so
    async for record in store.scan(log_id, after=after, through=state.seq, types=_TYPES):
        for change in retry_changes(ev.decode(record)):
            if isinstance(change, AddRetry):
                retries[change.retry.id] = change.retry
            else:
                retries.pop(change.id, None)
    return tuple(retries.values())


def _card(entry: Entry, call_id: str) -> str:
    return f"tool:{entry.turn_id}:{call_id}"
