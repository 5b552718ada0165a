"""Writing logs as a session does, damaging them, and verifying."""

import sqlite3
from contextlib import asynccontextmanager, closing

from perdure.actors.session.rules import wake_at
from perdure.eventstore.opening import open_store
from perdure.eventstore.store import Append, Fence, SessionKey, Summary
from perdure.verification import Tally, verify
from tests.projections.saving import checkpoint_at, equal_turns
from tests.rules.story import fold

TURNS = 10
HEAD = len(equal_turns(TURNS).entries)  # more than two pages
CHECKPOINT = 100

B = "(SELECT id FROM perdure_logs WHERE session_id = 'b')"


async def write(store, id, entries, checkpoint=None):
    """Adds the entries that the log lacks. `checkpoint` is a seq."""
    generation = (await store.owner()).generation
    log = await store.activate(SessionKey("helper", id), generation)
    state = fold(entries)
    await store.append(
        Append(
            Fence(log.id, log.epoch, generation),
            log.head,
            [entry.encode() for entry in entries[log.head :]],
            Summary(state.status, state.title, state.user, wake_at(state)),
            checkpoint and checkpoint_at(entries, checkpoint),
        )
    )


def sql(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


async def verified(path):
    async with opened(path) as store:
        tally = Tally()
        return [damage async for damage in verify(store, tally)], tally


async def faults(path):
    found, _ = await verified(path)
    return [(each.kind, each.key and each.key.id, each.seq) for each in found]


@asynccontextmanager
async def opened(path):
    store = await open_store(path, create=False)
    try:
        yield store
    finally:
        await store.close()
