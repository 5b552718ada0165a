"""A page of a session, read from the store alone. Its cost follows the page, not the history."""

from itertools import chain

from perdure.eventstore.events import Data, Entry
from perdure.eventstore.store import EventStore, SessionKey
from perdure.projections.events import Pending, decode, turn_key
from perdure.projections.items import STEP_STARTS, Item, Items
from perdure.projections.messages import Message, Usage
from perdure.projections.replay import replay
from perdure.projections.state import FINISHED, SessionState
from perdure.projections.transcript import transcript
from perdure.projections.turns import TurnState, live_turns, turn_states

DEFAULT_ITEMS = 100
MAX_ITEMS = 5000


class Snapshot(Data):
    """A session as of one committed event."""

    session_id: str
    cursor: str
    """Pass it to `events(after=...)` to go on from here with no gap and no repeat."""
    status: str = "idle"
    """The latest turn's status, or `idle` before the first."""
    items: tuple[Item, ...] = ()
    """One page, oldest first."""
    messages: tuple[Message, ...] = ()
    """The complete messages of the same stretch of the log."""
    earlier: int | None = None
    """Pass it as `before` for the previous page. None on the first."""
    turns: tuple[TurnState, ...] = ()
    """The turns of this page, then the latest and the queued ones."""
    pending: tuple[Pending, ...] = ()
    usage: Usage = Usage()
    """Of the whole session."""
    user: str | None = None


async def read_snapshot(
    store: EventStore, key: SessionKey, limit: int = DEFAULT_ITEMS, before: int | None = None
) -> Snapshot:
    log = await store.describe(key)
    if log is None or log.head == 0:
        return Snapshot(session_id=key.id, cursor=f"{key.id}:0")
    # Events never change, so reads that all stop at `state.seq` see one prefix without a lock.
    state, _ = await replay(store, log.id, log.head)
    before = min(before or state.seq + 1, state.seq + 1)
    entries, items = await _read_steps(store, log.id, state.seq, limit, before)
    earlier = items[-limit].seq if len(items) > limit else None
    page = [entry for entry in entries if (earlier or 0) <= entry.seq < before]
    return Snapshot(
        session_id=key.id,
        cursor=f"{log.id}:{state.seq}",
        status=state.status,
        items=tuple(items[-limit:]),
        messages=tuple(transcript(page)),
        earlier=earlier,
        turns=await _read_turns(store, log.id, state, page),
        pending=state.pending,
        usage=state.usage,
        user=state.user,
    )


async def _read_steps(
    store: EventStore, log_id: str, head: int, limit: int, before: int
) -> tuple[list[Entry], list[Item]]:
    """Whole steps, back from `before`, until they hold more than `limit` items."""
    # An item that opens on this page may finish after it, though within the same step.
    following = await store.read(log_id, after=before - 1, through=head, limit=1, types=STEP_STARTS)
    through = following[0].seq - 1 if following else head
    entries: list[Entry] = []
    steps: list[list[Item]] = []
    step_start = count = 0
    async for record in store.scan(log_id, after=0, through=through, backward=True):
        entries.append(decode(record))
        if record.type in STEP_STARTS:
            items = Items(reversed(entries[step_start:])).all()
            steps.append([item for item in items if item.seq < before])
            step_start = len(entries)
            if (count := count + len(steps[-1])) > limit:
                break
    return entries[::-1], list(chain.from_iterable(reversed(steps)))


async def _read_turns(
    store: EventStore, log_id: str, state: SessionState, page: list[Entry]
) -> tuple[TurnState, ...]:
    live = live_turns(state)
    past = {id: turn for id, turn in turn_states(page).items() if id not in live}
    for id, turn in past.items():
        # It ended after this page. Even a failure here may have been resumed since.
        if turn.status == "failed" or turn.status not in FINISHED:
            ending = await store.find(log_id, turn_key(id))
            past |= turn_states([decode(ending)] if ending else [])
    return (*past.values(), *live.values())
