"""Reading a store. None of this needs Ray, or wakes a session."""

from collections.abc import AsyncIterator

from perdure.actors.errors import InputError, StateError, check_user
from perdure.checks import checked_count
from perdure.events import Event
from perdure.eventstore.events import Data
from perdure.eventstore.store import EventStore, LogInfo, SessionKey, current_log
from perdure.projections.cursors import Cursor
from perdure.projections.descendants import living_parent
from perdure.projections.replay import replay
from perdure.projections.snapshot import (
    DEFAULT_ITEMS,
    MAX_ITEMS,
    Snapshot,
    empty_snapshot,
    snapshot_of,
)

MAX_SESSIONS = 5000


class SessionInfo(Data):
    agent: str
    id: str
    status: str
    title: str
    """The start of the first message."""
    user: str | None
    events: int
    updated_at: int
    """Milliseconds since the epoch."""


async def describe(store: EventStore, key: SessionKey, user: str | None) -> LogInfo | None:
    """The session's log, if it has events. Read by its id: the key may pass to another user."""
    log = await store.describe(key)
    if log is None or log.head == 0:
        return None
    check_user(user, log.summary.user)
    return log


async def is_deleted(store: EventStore, log: LogInfo) -> bool:
    """To a read that is under way, a delete looks like missing events."""
    return await current_log(store, log.key, log.id) is None


async def check_not_a_child(store: EventStore, log: LogInfo) -> None:
    if parent := await living_parent(store, log):
        raise StateError(
            f"This session is a child of {parent.agent}/{parent.session_id}. "
            "Delete the session at the root, and it goes too."
        )


async def list_sessions(
    store: EventStore,
    agent: str | None,
    after: SessionInfo | SessionKey | None,
    limit: int,
    user: str | None = None,
) -> list[SessionInfo]:
    if not isinstance(after, SessionInfo | SessionKey | None):
        raise InputError(f"after is the last entry of the page before; got {after!r:.60}.")
    logs = await store.sessions(
        agent=agent,
        user=user,
        after=SessionKey(after.agent, after.id) if after else None,
        limit=checked_count(limit, "limit", 1, MAX_SESSIONS),
    )
    return [session_info(log) for log in logs]


def session_info(log: LogInfo) -> SessionInfo:
    return SessionInfo(
        agent=log.key.agent,
        id=log.key.id,
        status=log.summary.status,
        title=log.summary.title,
        user=log.summary.user,
        events=log.head,
        updated_at=log.updated_at,
    )


async def snapshot(
    store: EventStore,
    key: SessionKey,
    limit: int = DEFAULT_ITEMS,
    before: int | None = None,
    user: str | None = None,
) -> Snapshot:
    checked_count(limit, "limit", 1, MAX_ITEMS)
    if before is not None:
        checked_count(before, "before", 1)
    if (log := await describe(store, key, user)) is None:
        return empty_snapshot(key)
    state, _ = await replay(store, log.id, log.head)
    return await snapshot_of(store, log, state, limit, before)


def position(key: SessionKey, log: LogInfo | None, after: int | str) -> int:
    """The seq that a number or a cursor stands for, if it is one of this log's."""
    if isinstance(after, str):
        cursor = Cursor.parse(after)
        if not cursor or cursor.log not in (None, key.id, log and log.id):
            raise InputError(
                f"{after!r:.80} is not a cursor of this session. Take a new one from a snapshot."
            )
        after = cursor.seq
    head = log.head if log else 0
    if checked_count(after, "after", 0) > head:
        raise InputError(f"The log ends at event {head}, so there is no position {after}.")
    return after


async def stored_events(
    store: EventStore, log_id: str, after: int, through: int
) -> AsyncIterator[Event]:
    async for record in store.scan(log_id, after=after, through=through):
        yield Event._of(log_id, record)
