"""Checking a whole store, through the contract that every store keeps. It only reads."""

from collections.abc import AsyncIterator, Collection
from contextlib import aclosing
from dataclasses import dataclass

from perdure.eventstore.errors import StoreError
from perdure.eventstore.store import Damage, EventStore, LogInfo, SessionKey
from perdure.reading import is_deleted
from perdure.verification.log import LogCheck

SESSIONS_PER_PAGE = 100


@dataclass
class Tally:
    sessions: int = 0
    events: int = 0
    faults: int = 0


async def verify(store: EventStore, tally: Tally) -> AsyncIterator[Damage]:
    """Each fault as it is found. `tally` counts them, and what has been checked."""
    async for damage in _faults(store, tally):
        tally.faults += 1
        yield damage


async def _faults(store: EventStore, tally: Tally) -> AsyncIterator[Damage]:
    hidden = await store.hidden_damage()
    for damage in hidden:
        yield damage
    named = set(hidden)
    unreadable = {each.key for each in hidden if each.key and each.kind == "summary"}
    async for listed in list_past_damage(store, unreadable):
        if isinstance(listed, Damage):
            yield listed
        elif listed.key not in unreadable:
            check = LogCheck(store, listed)
            async with aclosing(check.run()) as faults:
                async for damage in faults:
                    if await _is_gone(store, listed):
                        break
                    if damage not in named:
                        yield damage
            tally.sessions += 1
            tally.events += check.events


async def list_past_damage(
    store: EventStore,
    unreadable: Collection[SessionKey],
    after: SessionKey | None = None,
    agent: str | None = None,
    user: str | None = None,
) -> AsyncIterator[LogInfo | Damage]:
    """One bad row fails its whole page. So walk up to it, and step over it if its key is known."""
    limit = SESSIONS_PER_PAGE
    while True:
        try:
            page = await store.sessions(agent=agent, user=user, after=after, limit=limit)
        except StoreError:
            if limit > 1:
                limit = 1
            elif later := [key for key in unreadable if after is None or key > after]:
                after = min(later)
            else:
                yield _unlisted(after)
                return
            continue
        for log in page:
            yield log
        if len(page) < limit:
            return
        if page[-1].key == after:  # a damaged index, which would go round for ever
            yield _unlisted(after)
            return
        after, limit = page[-1].key, min(2 * limit, SESSIONS_PER_PAGE)


def _unlisted(after: SessionKey | None) -> Damage:
    which = f"The sessions after {after.agent}/{after.id}" if after else "The sessions"
    fix = "Restore the store from a backup."
    return Damage("store", f"{which} cannot be listed, and were not checked. {fix}")


async def _is_gone(store: EventStore, log: LogInfo) -> bool:
    try:
        return await is_deleted(store, log)
    except StoreError:
        return False
