"""A page of a session, read from the store alone. Its cost follows the page, not the history."""

from itertools import chain

from perdure.eventstore.events import Data, Entry
from perdure.eventstore.store import EventStore, LogInfo, SessionKey
from perdure.projections.cursors import cursor_text
from perdure.projections.events import Pending, decode, turn_key
from perdure.projections.items import STEP_STARTS, Item, Items
from perdure.projections.messages import Message, Usage
from perdure.projections.state import FINISHED, SessionState
from perdure.projections.transcript import transcript
from perdure.projections.turns import (
    TurnState,
    Waiting,
    live_turns,
    stated_by,
    turn_states,
    waiting,
)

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
    waiting: tuple[Waiting, ...] = ()
    """The messages that have yet to join the conversation, in the order in which they will."""
    pending: tuple[Pending, ...] = ()
    usage: Usage = Usage()
    """Of the whole session."""
    user: str | None = None


class Page(Data):
    """A stretch of the conversation, as it stood after one event."""

    items: tuple[Item, ...] = ()
    messages: tuple[Message, ...] = ()
    earlier: int | None = None
    turns: tuple[TurnState, ...] = ()


def empty_snapshot(key: SessionKey) -> Snapshot:
    return Snapshot(session_id=key.id, cursor=cursor_text(key.id, 0))


async def snapshot_of(
    store: EventStore, log: LogInfo, state: SessionState, limit: int, before: int | None
) -> Snapshot:
    # Events never change, so reads that all stop at `state.seq` see one prefix without a lock.
    page = await read_page(store, log.id, state.seq, limit, before)
    live = live_turns(state)
    return Snapshot(
        session_id=log.key.id,
        cursor=cursor_text(log.id, state.seq),
        status=state.status,
        items=page.items,
        messages=page.messages,
        earlier=page.earlier,
        turns=(*(turn for turn in page.turns if turn.turn_id not in live), *live.values()),
        waiting=tuple(waiting(state)),
        pending=state.pending,
        usage=state.usage,
        user=state.user,
    )


async def read_page(
    store: EventStore, log_id: str, at: int, limit: int, before: int | None
) -> Page:
    """It needs no session state, so a page as of an old event costs no more than the latest."""
    before = min(before or at + 1, at + 1)
    entries, items = await _read_steps(store, log_id, at, limit, before)
    earlier = items[-limit].seq if len(items) > limit else None
    page = [entry for entry in entries if (earlier or 0) <= entry.seq < before]
    turns = turn_states(page)
    for id, turn in turns.items():
        # It may have ended after this page. Even a failure here may have been resumed since.
        if before <= at and (turn.status == "failed" or turn.status not in FINISHED):
            ending = await store.find(log_id, turn_key(id))
            if ending and ending.seq <= at:
                turns[id] = stated_by(decode(ending)) or turn
    return Page(
        items=tuple(items[-limit:]),
        messages=tuple(transcript(page)),
        earlier=earlier,
        turns=tuple(turns.values()),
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
