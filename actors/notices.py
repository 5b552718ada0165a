"""Telling an agent that keeps things outside the log of a fork or a deletion.

Whoever deletes may lack the agent's code and keys, and the agent may not be running. So it is left
a note, and reads those in order.
"""

import json
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from perdure.eventstore.store import EventStore, SessionKey, notes_under


class Notice(NamedTuple):
    key: SessionKey
    log_id: str
    """Of the log that is being deleted, or that `key` was forked from."""
    forked: bool


async def subscribe(store: EventStore, agent: str) -> None:
    await store.write_notes({f"subscribed:{agent}": "1"})


async def announce(store: EventStore, key: SessionKey, log_id: str, forked: bool = False) -> None:
    """A deletion is announced before it is committed, so a crash between the two loses none."""
    if await store.notes([f"subscribed:{key.agent}"]):
        name = f"notice:{key.agent}:{time.time_ns():020}:{log_id}"
        await store.write_notes({name: json.dumps([key.id, log_id, forked])})


async def unread(store: EventStore, agent: str) -> AsyncIterator[tuple[str, Notice]]:
    """Each with the name of its note."""
    async for name, text in notes_under(store, f"notice:{agent}:"):
        id, log_id, forked = json.loads(text)
        yield name, Notice(SessionKey(agent, id), log_id, forked)
