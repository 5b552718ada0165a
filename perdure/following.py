"""Waiting for a session's events. They are pushed on commit, and following wakes nothing."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from perdure import reading
from perdure.actors.driver import Driver
from perdure.actors.errors import StateError, UnavailableError
from perdure.actors.session.commands import Update
from perdure.actors.session.host import SessionHost
from perdure.eventstore.events import Record
from perdure.eventstore.store import LogInfo, SessionKey
from perdure.projections.turns import read_outcome

# A follower also looks in the store this often, in case it missed a short activation.
RECHECK_SECONDS = 5


async def wait_for_log(driver: Driver, key: SessionKey, user: str | None) -> LogInfo:
    """Returns once the session has events."""
    while (log := await reading.describe(driver.store, key, user)) is None:
        await next_update(driver, key, 0)
    return log


async def follow(driver: Driver, log: LogInfo, after: int) -> AsyncGenerator[Record, None]:
    """The log's events beyond `after`, until it is deleted."""
    update: Update | None = Update(log.id, log.head, (), None)
    while update and update.log_id == log.id:
        async for record in unseen_records(driver, update, after):
            yield record
        after = max(after, update.head)
        update = await next_update(driver, log.key, after)


async def watch_turn(
    driver: Driver, key: SessionKey, log_id: str, turn_id: str, after: int | None = None
) -> Update:
    """Returns once the turn is at rest, or there are events beyond `after`. It wakes the log."""
    try:
        return await driver.router.to_session(
            key, lambda host: host.ask(SessionHost.watch, key, after, turn_id)
        )
    except UnavailableError:
        # A turn that is over needs no room in an actor.
        ended = await read_outcome(driver.store, log_id, turn_id)
        log = await driver.store.describe(key)
        # One that failed may have been resumed since.
        if log and ended and (ended.status != "failed" or log.summary.status == "failed"):
            return Update(log_id, log.head, (), ended)
        raise


async def unseen_records(
    driver: Driver, update: Update, after: int
) -> AsyncGenerator[Record, None]:
    """A reader that keeps up is sent its events. One that is behind reads them from the store."""
    for record in update.records:
        yield record
    if not update.records:
        async for record in driver.store.scan(update.log_id, after=after, through=update.head):
            yield record


async def next_update(driver: Driver, key: SessionKey, after: int) -> Update | None:
    with contextlib.suppress(TimeoutError, StateError):
        async with asyncio.timeout(RECHECK_SECONDS):
            return await driver.router.watch(key, after)
    log = await driver.store.describe(key)
    return log and Update(log.id, log.head, (), None)
