"""Whole logs: going through a store's, reading one, and writing one back."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from perdure.actors.errors import InputError
from perdure.eventstore.coded import Coder
from perdure.eventstore.errors import StoreOwnedError
from perdure.eventstore.events import Record, now_ms
from perdure.eventstore.store import Checkpoint, Damage, EventStore, LogInfo, SessionKey
from perdure.operations.reports import Problem, Progress
from perdure.projections.state import FINISHED
from perdure.verification import list_past_damage


class WholeLog(NamedTuple):
    info: LogInfo
    records: Sequence[Record]
    checkpoint: Checkpoint | None

    def decoded(self, coder: Coder) -> "WholeLog":
        id = self.info.id
        records = [coder.decode_record(id, record) for record in self.records]
        checkpoint = coder.decode_checkpoint(id, self.checkpoint)
        return WholeLog(coder.decode_log(self.info), records, checkpoint)

    def encoded(self, coder: Coder) -> "WholeLog":
        id = self.info.id
        info = self.info._replace(summary=coder.encode_summary(id, self.info.summary))
        records = [coder.encode_record(id, record) for record in self.records]
        return WholeLog(info, records, coder.encode_checkpoint(id, self.checkpoint))


async def read_whole(store: EventStore, log: LogInfo) -> WholeLog:
    """Up to `log.head`, which its summary belongs to, whatever has been appended since."""
    records = [record async for record in store.scan(log.id, after=0, through=log.head)]
    checkpoint = await store.checkpoint(log.id)
    return WholeLog(log, records, checkpoint if checkpoint and _fits(checkpoint, log) else None)


def _fits(checkpoint: Checkpoint, log: LogInfo) -> bool:
    sound = [type(field) for field in checkpoint] == [int, int, str]  # no checksum covers a row
    return sound and checkpoint.seq <= log.head


async def write_whole(store: EventStore, log: WholeLog, *, replace: bool) -> None:
    # Epochs count activations, so the time is above that of any writer that this log ever had.
    info = log.info._replace(epoch=now_ms())
    await store.insert(info, log.records, log.checkpoint, replace=replace)


def is_open(log: LogInfo) -> bool:
    """Messages queue only behind an open turn. `wake_at` covers a tool that may yet report."""
    return log.summary.status not in ("idle", *FINISHED) or log.summary.wake_at is not None


async def existing(store: EventStore, key: SessionKey) -> LogInfo:
    if (log := await store.describe(key)) is None or not log.head:
        raise InputError(
            f"The agent {key.agent!r} has no session {key.id!r}. 'perdure sessions' lists them."
        )
    return log


@contextlib.asynccontextmanager
async def without_runtime(store: EventStore, purpose: str) -> AsyncIterator[None]:
    """No runtime holds the store, and none can start."""
    async with store.ownership_lock():
        if (await store.owner()).alive:
            raise StoreOwnedError(f"A runtime holds the store {store.name}. Stop it to {purpose}.")
        # One whose supervisor is restarting, or reconnecting, only seems dead.
        await store.claim("")
        yield


async def add_unlisted(store: EventStore, problems: list[Problem]) -> None:
    """Events that no listing leads to, for whoever must not pass any over in silence."""
    said = {problem.message for problem in problems}
    for damage in await store.hidden_damage():
        if damage.kind in ("store", "stray") and damage.message not in said:
            problems.append(Problem._of(damage.key, damage.message))


async def every_log(
    store: EventStore,
    problems: list[Problem],
    progress: Progress | None,
    agent: str | None = None,
    user: str | None = None,
) -> AsyncIterator[LogInfo]:
    """By key. Those that cannot be listed go to `problems`."""
    total = done = 0
    if progress:
        async for _ in _listed(store, [], agent, user):
            total += 1
        progress(0, total)
    async for log in _listed(store, problems, agent, user):
        yield log
        done += 1
        if progress:
            progress(done, max(done, total))


async def _listed(
    store: EventStore, problems: list[Problem], agent: str | None, user: str | None
) -> AsyncIterator[LogInfo]:
    last = None
    async for log in list_past_damage(store, (), None, agent, user):
        if isinstance(log, Damage) or not _is_sound(log):
            break
        last = log.key
        yield log
    else:
        return
    # Naming the bad rows reads the whole store, so it waits until there is one.
    hidden = await store.hidden_damage()
    unreadable = {each.key: each.message for each in hidden if each.key and each.kind == "summary"}
    problems += [Problem._of(key, message) for key, message in unreadable.items()]
    async for log in list_past_damage(store, unreadable, last, agent, user):
        if isinstance(log, Damage):
            problems.append(Problem._of(None, log.message))
        elif log.key not in unreadable:
            yield log


def _is_sound(log: LogInfo) -> bool:
    """SQLite keeps a value of any type in any column."""
    status, title, user, wake_at = log.summary
    numbers = all(isinstance(each, int) for each in (log.head, log.updated_at, wake_at or 0))
    return numbers and all(isinstance(each, str) for each in (status, title, user or ""))
