"""Finding a session's children in the store."""

import contextlib

from perdure.eventstore.errors import DamagedLogError
from perdure.eventstore.store import EventStore, LogInfo, SessionKey, current_log
from perdure.projections.events import SessionCreated, decode
from perdure.projections.family import CHILD, ChildDispatched, Parent, child_id, parent_log_of


async def children_of(store: EventStore, log: LogInfo) -> list[LogInfo]:
    """Its own, and not those of the session that it was forked from."""
    keys: dict[SessionKey, None] = {}
    with contextlib.suppress(DamagedLogError):  # `prune` finds the rest, once it is gone
        async for record in store.scan(
            log.id, after=0, through=log.head, types=[ChildDispatched.type]
        ):
            sent = decode(record).payload
            assert isinstance(sent, ChildDispatched)
            if sent.session_id.startswith(child_id(log.id, "")):
                keys[sent.key] = None
    return [child for key in keys if (child := await store.describe(key))]


async def living_parent(store: EventStore, log: LogInfo) -> Parent | None:
    """While there is one, the log goes only with it: a new one would repeat its work."""
    if log.head and log.key.id.startswith(CHILD):
        with contextlib.suppress(DamagedLogError):
            for record in await store.read(log.id, through=1):
                created = decode(record).payload
                if isinstance(created, SessionCreated) and (parent := created.parent):
                    return parent if await current_log(store, parent.key, parent.log_id) else None
    return None


async def has_living_parent(store: EventStore, log: LogInfo) -> bool:
    """By ids alone, for a reader that has no key to an encrypted store."""
    if not log.key.id.startswith(CHILD):
        return False
    try:
        return bool(await store.read(parent_log_of(log.key.id), through=1))
    except DamagedLogError:
        return True
