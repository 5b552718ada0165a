"""Waiting for a session's events. They are pushed on commit, and waiting wakes nothing."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from perdure import reading
from perdure.actors.driver import Driver
from perdure.actors.errors import StateError
from perdure.actors.session.commands import Update
from perdure.eventstore.events import Record
from perdure.eventstore.store import LogInfo, SessionKey

# A follower also looks in the store this often, in case it missed a short activation.
RECHECK_SECONDS = 5


async def wait_for_log(driver: Driver, key: SessionKey, user: str | None) -> LogInfo:
    """Returns once the session has events."""
    while (log := await reading.describe(driver.store, key, user)) is None:
        await _next_update(driver, key, 0)
    return log


async def follow(driver: Driver, log: LogInfo, after: int) -> AsyncGenerator[Record, None]:
    """The log's events beyond `after`, until it is deleted."""
    update: Update | None = Update(log.id, log.head, (), None)
    while update and update.log_id == log.id:
        async for record in unseen_records(driver, update, after):
            yield record
        after = max(after, update.head)
        update = await _next_update(driver, log.key, after)


async def unseen_records(
    driver: Driver, update: Update, after: int
) -> AsyncGenerator[Record, None]:
    """A reader that keeps up is sent its events. One that is behind reads them from the store."""
    for record in update.records:
        yield record
    if not update.records:
        async for record in driver.store.scan(update.log_id, after=after, through=update.head):
            yield record


async def _next_update(driver: Driver, key: SessionKey, after: int) -> Update | None:
    with contextlib.suppress(TimeoutError, StateError):
        async with asyncio.timeout(RECHECK_SECONDS):
            return await driver.router.observe(key, after)
    log = await driver.store.describe(key)
    return log and Update(log.id, log.head, (), None)
