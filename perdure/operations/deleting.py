"""Erasing sessions, with or without a runtime beside it."""

import contextlib
from collections.abc import Callable

from perdure.actors import notices
from perdure.actors.errors import StateError
from perdure.actors.telemetry import traces
from perdure.eventstore.errors import DamagedLogError, FencedError
from perdure.eventstore.store import EventStore, Fence, LogInfo, SessionKey
from perdure.operations.logs import every_log, existing, is_open
from perdure.operations.reports import DeleteReport, Problem, Progress
from perdure.projections.descendants import has_living_parent
from perdure.projections.family import CHILD, ChildDispatched, parent_log_of
from perdure.reading import check_not_a_child

SESSIONS_PER_LOCK = 100  # a runtime that starts meanwhile waits for this many


class _Families:
    """Who is whose child, by ids alone, since erasing needs no key. It lists the store once."""

    def __init__(self, store: EventStore) -> None:
        self._store = store
        self._children: dict[str, list[LogInfo]] | None = None

    async def children_of(self, log: LogInfo) -> list[LogInfo]:
        with contextlib.suppress(DamagedLogError):
            if not await self._store.read(log.id, limit=1, types=[ChildDispatched.type]):
                return []
        if self._children is None:
            self._children = {}
            async for each in every_log(self._store, [], None, None, None):
                if each.key.id.startswith(CHILD):
                    self._children.setdefault(parent_log_of(each.key.id), []).append(each)
        return self._children.pop(log.id, [])


async def prune(
    store: EventStore,
    before: int,
    agent: str | None,
    user: str | None,
    dry_run: bool,
    progress: Progress | None,
) -> DeleteReport:
    def expired(log: LogInfo) -> bool:
        return log.updated_at <= before and not is_open(log)

    problems: list[Problem] = []
    candidates: list[LogInfo] = []
    deleted: list[SessionKey] = []
    events = kept_open = 0
    families = _Families(store)

    async def erase_candidates() -> None:
        nonlocal events
        gone = candidates if dry_run else await _erase_all(store, candidates, expired, families)
        for log in gone:
            deleted.append(log.key)
            events += log.head
        candidates.clear()

    async for log in every_log(store, problems, progress, agent, user):
        if await has_living_parent(store, log):
            continue
        if expired(log):
            candidates.append(log)
        elif log.updated_at <= before:
            kept_open += 1
        if len(candidates) == SESSIONS_PER_LOCK:
            await erase_candidates()
    await erase_candidates()
    if not dry_run:
        await store.scrub()  # even if nothing went, since an earlier run may have been cut short
    return DeleteReport(
        deleted=tuple(deleted), events=events, kept_open=kept_open, problems=tuple(problems)
    )


async def delete(store: EventStore, key: SessionKey, dry_run: bool) -> DeleteReport:
    async with store.ownership_lock():
        owner = await store.owner()

        def is_free(log: LogInfo) -> bool:
            return not (owner.alive and is_open(log))

        await check_not_a_child(store, log := await existing(store, key))
        if await has_living_parent(store, log):  # whose name is encrypted
            raise StateError(
                "This session is a child. Delete the one at the root, and it goes too."
            )
        if not is_free(log):
            raise StateError(
                f"{key.agent}/{key.id} has an open turn, and a runtime holds the store. "
                "Delete it through that runtime, or cancel the turn first."
            )
        if not dry_run and not await _erase(
            store, log, owner.generation, is_free, _Families(store)
        ):
            raise StateError(
                f"{key.agent}/{key.id} was used just now, and is not deleted. "
                "Try again, or delete it through the runtime."
            )
    if not dry_run:
        await store.scrub()
    return DeleteReport(deleted=(key,), events=log.head, kept_open=0, problems=())


async def _erase_all(
    store: EventStore, logs: list[LogInfo], may_go: Callable[[LogInfo], bool], families: _Families
) -> list[LogInfo]:
    # Under the lock the generation stays as it is, and no rekey writes a deleted log back.
    async with store.ownership_lock():
        generation = (await store.owner()).generation
        return [log for log in logs if await _erase(store, log, generation, may_go, families)]


async def _erase(
    store: EventStore,
    seen: LogInfo,
    generation: int,
    may_go: Callable[[LogInfo], bool],
    families: _Families,
) -> bool:
    """Once activated, the log cannot change unless an actor takes it back, which fences us."""
    log = await store.activate(seen.key, generation)
    wanted = log.id == seen.id and may_go(log)
    # Someone else deleted it first, so activating made an empty log that holds the session's id.
    made_here = (log.head, log.epoch) == (0, 1)
    children = await families.children_of(log) if wanted else []
    if wanted:
        await notices.announce(store, log.key, log.id)
    try:
        if wanted or made_here:
            await store.delete(Fence(log.id, log.epoch, generation))
    except FencedError:
        return False
    if wanted:
        await traces.forget(store, log.id)
    for child in children:
        await _erase(store, child, generation, lambda _: True, families)
    return wanted
