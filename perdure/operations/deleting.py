"""Erasing sessions, with or without a runtime beside it."""

from collections.abc import Callable

from perdure.actors.errors import StateError
from perdure.actors.telemetry import traces
from perdure.eventstore.errors import FencedError
from perdure.eventstore.store import EventStore, Fence, LogInfo, SessionKey
from perdure.operations.logs import every_log, existing, is_open
from perdure.operations.reports import DeleteReport, Problem, Progress
from perdure.projections.descendants import children_of, living_parent
from perdure.reading import check_not_a_child

SESSIONS_PER_LOCK = 100  # a runtime that starts meanwhile waits for this many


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

    async def erase_candidates() -> None:
        nonlocal events
        for log in candidates if dry_run else await _erase_all(store, candidates, expired):
            deleted.append(log.key)
            events += log.head
        candidates.clear()

    async for log in every_log(store, problems, progress, agent, user):
        if await living_parent(store, log):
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
        if not is_free(log):
            raise StateError(
                f"{key.agent}/{key.id} has an open turn, and a runtime holds the store. "
                "Delete it through that runtime, or cancel the turn first."
            )
        if not dry_run and not await _erase(store, log, owner.generation, is_free):
            raise StateError(
                f"{key.agent}/{key.id} was used just now, and is not deleted. "
                "Try again, or delete it through the runtime."
            )
    if not dry_run:
        await store.scrub()
    return DeleteReport(deleted=(key,), events=log.head, kept_open=0, problems=())


async def _erase_all(
    store: EventStore, logs: list[LogInfo], may_go: Callable[[LogInfo], bool]
) -> list[LogInfo]:
    # Under the lock the generation stays as it is, and no rekey writes a deleted log back.
    async with store.ownership_lock():
        generation = (await store.owner()).generation
        return [log for log in logs if await _erase(store, log, generation, may_go)]


async def _erase(
    store: EventStore, seen: LogInfo, generation: int, may_go: Callable[[LogInfo], bool]
) -> bool:
    """Once activated, the log cannot change unless an actor takes it back, which fences us."""
    log = await store.activate(seen.key, generation)
    wanted = log.id == seen.id and may_go(log)
    # Someone else deleted it first, so activating made an empty log that holds the session's id.
    made_here = (log.head, log.epoch) == (0, 1)
    children = await children_of(store, log) if wanted else []
    try:
        if wanted or made_here:
            await store.delete(Fence(log.id, log.epoch, generation))
    except FencedError:
        return False
    if wanted:
        await traces.forget(store, log.id)
    for child in children:
        await _erase(store, child, generation, lambda _: True)
    return wanted
