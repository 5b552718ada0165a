"""From a file to a store."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection
from typing import Literal

from perdure.actors.errors import InputError
from perdure.actors.session.commands import Interrupt, Request
from perdure.actors.session.decision import World
from perdure.actors.session.rules import decide, wake_at
from perdure.eventstore.codec import Codec
from perdure.eventstore.coded import Coder, check_seal
from perdure.eventstore.errors import ConflictError, DamagedLogError
from perdure.eventstore.events import new_id, new_log_id, now_ms
from perdure.eventstore.store import EventStore, LogInfo, SessionKey
from perdure.operations.archive import Reader
from perdure.operations.logs import WholeLog, is_open, without_runtime, write_whole
from perdure.operations.reports import Problem, Progress, RestoreReport
from perdure.projections.events import decode
from perdure.projections.family import CHILD, parent_log_of
from perdure.projections.state import SessionState, evolve

Found = WholeLog | Problem
Outcome = Literal["added", "replaced", "identical", "ahead"]

_DIFFERS = (
    "The store has another or a damaged session of this id, which was left as it is. "
    "To replace it, use --overwrite (overwrite=True)."
)


def coder_for(reader: Reader, codec: Codec | None) -> Coder | None:
    if reader.seal is None:
        return None
    check_seal(reader.seal, codec, str(reader.path))
    assert codec is not None
    return Coder(codec)


def families_in(reader: Reader, agent: str | None, id: str | None) -> set[str]:
    """The log ids of those sessions and their descendants, whose work a parent would repeat."""
    chosen, children = [], defaultdict(list)
    for log in reader.sessions():
        if isinstance(log, WholeLog):
            if (key := log.info.key).id.startswith(CHILD):
                children[parent_log_of(key.id)].append(log.info.id)
            if agent in (None, key.agent) and id in (None, key.id):
                chosen.append(log.info.id)
    for each in chosen:
        chosen += children.pop(each, ())
    return set(chosen)


async def sessions_in(
    reader: Reader,
    coder: Coder | None,
    progress: Progress | None = None,
    agent: str | None = None,
    id: str | None = None,
    also: Collection[str] = (),
) -> AsyncIterator[Found]:
    sessions, matched = reader.sessions(), False
    while found := await asyncio.to_thread(next, sessions, None):
        key = found.info.key if isinstance(found, WholeLog) else found
        related = isinstance(found, WholeLog) and found.info.id in also
        if related or key.id is None or (agent in (None, key.agent) and id in (None, key.id)):
            matched = True
            yield _decoded(found, coder) if coder and isinstance(found, WholeLog) else found
        if progress:
            progress(reader.position(), reader.size)
    if not matched and (agent, id) != (None, None):
        wanted = "session" + (f" {id!r}" if id else "") + (f" of {agent!r}" if agent else "")
        raise InputError(f"{reader.path} holds no {wanted}. Check the spelling.")


def _decoded(log: WholeLog, coder: Coder) -> Found:
    try:
        return log.decoded(coder)
    except DamagedLogError as error:
        return Problem._of(log.info.key, error)


async def only_session(reader: Reader, coder: Coder | None, id: str | None) -> WholeLog:
    """The one session of an export, under `id` if that is given."""
    log = None
    async for found in sessions_in(reader, coder):
        if isinstance(found, Problem):
            raise InputError(found.message)
        if log:
            raise InputError(f"{reader.path} holds several sessions. Use restore for it.")
        log = found
    if log is None:
        raise InputError(f"{reader.path} holds no session.")
    if id is None or id == log.info.key.id:
        return log
    # A copy that shared its log id would share its idempotency keys and cursors too.
    key = SessionKey(log.info.key.agent, id)
    return log._replace(info=log.info._replace(key=key, id=new_log_id()))


async def load(
    store: EventStore,
    sessions: AsyncIterator[Found],
    *,
    overwrite: bool,
    interrupt: bool,
    dry_run: bool,
) -> RestoreReport:
    counts: Counter[Outcome] = Counter()
    open_turns = []
    problems = []
    alone = overwrite and not dry_run
    async with without_runtime(store, "overwrite sessions") if alone else contextlib.nullcontext():
        async for log in sessions:
            if isinstance(log, Problem):
                problems.append(log)
                continue
            try:
                outcome = await _outcome(store, log, overwrite)
                if outcome in ("added", "replaced"):
                    log = _interrupted(log) if interrupt else log
                    if not dry_run:
                        await write_whole(store, log, replace=overwrite)
                    if is_open(log.info):
                        open_turns.append(log.info.key)
                counts[outcome] += 1
            except (ConflictError, DamagedLogError) as error:
                problems.append(Problem._of(log.info.key, error))
    return RestoreReport(
        added=counts["added"],
        replaced=counts["replaced"],
        identical=counts["identical"],
        ahead=counts["ahead"],
        open_turns=tuple(open_turns),
        problems=tuple(problems),
    )


async def _outcome(store: EventStore, log: WholeLog, overwrite: bool) -> Outcome:
    try:
        if (held := await store.describe(log.info.key)) is None or not held.head:
            return "added"
        if await _begins_with(store, held, log):
            if held.head > log.info.head and not overwrite:
                return "ahead"
            if (held.head, held.summary) == (log.info.head, log.info.summary):
                return "identical"
    except DamagedLogError:
        pass  # which is what a backup is for
    if not overwrite:
        raise ConflictError(_DIFFERS)
    return "replaced"


async def _begins_with(store: EventStore, held: LogInfo, log: WholeLog) -> bool:
    if held.head < log.info.head:
        return False
    stored = store.scan(held.id, after=0, through=log.info.head)
    return all([record == log.records[record.seq - 1] async for record in stored])


def _interrupted(log: WholeLog) -> WholeLog:
    """As if someone had interrupted its running turn just when the backup was taken."""
    if log.info.summary.status != "running":
        return log
    state = SessionState()
    for record in log.records:
        state = evolve(state, decode(record))
    world = World(log.info.key.agent, now_ms(), new_id, workers=None)
    # A child too, or its tools would run before its parent's order came.
    decision = decide(state._replace(parent=None), Request(new_id(), Interrupt()), world)
    state, added = decision.state, [entry.encode() for entry in decision.entries]
    records = [*log.records, *added]
    summary = log.info.summary._replace(status=state.status, wake_at=wake_at(state))
    info = log.info._replace(head=state.seq, updated_at=records[-1].at, summary=summary)
    return WholeLog(info, records, log.checkpoint)
