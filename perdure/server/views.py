"""Responses that are read from the store. None of this wakes a session."""

import contextlib
from collections.abc import AsyncIterator

from perdure import reading
from perdure.actors.errors import StateError
from perdure.eventstore.errors import DamagedLogError
from perdure.eventstore.store import EventStore, LogInfo, SessionKey
from perdure.projections import events as ev
from perdure.projections.cursors import cursor_text
from perdure.projections.replay import replay
from perdure.projections.snapshot import empty_snapshot, read_page, snapshot_of
from perdure.projections.turns import read_turn
from perdure.server.descent import Descendant
from perdure.server.retries import read_retries
from perdure.server.schemas import (
    Accepted,
    ChildSnapshot,
    Envelope,
    Frame,
    History,
    SessionSnapshot,
    Task,
    WorkflowState,
)
from perdure.server.scopes import read_workflow
from perdure.teams.workflow import Workflow
from perdure.turn import AsyncTurn

TRACE_FRAMES = 80


class Views:
    """One session, as one user may see it."""

    def __init__(self, store: EventStore, key: SessionKey, user: str | None) -> None:
        self._store = store
        self._key = key
        self._user = user

    async def snapshot(self, limit: int, before: int | None) -> SessionSnapshot:
        async with self._log() as log:
            if log is None:
                return SessionSnapshot(**dict(empty_snapshot(self._key)))
            return await self._snapshot_of(log, limit, before)

    async def child_snapshot(
        self, child: Descendant, limit: int, before: int | None
    ) -> ChildSnapshot:
        async with self._log() as log:
            first, following = await child.stretch(self._store, log)
            if log is None:
                fields = dict(empty_snapshot(self._key))
            else:
                fields = dict(await self._snapshot_of(log, limit, before or following))
        return ChildSnapshot(**fields, agent=self._key.agent, call_seq=first)

    async def workflow(self, workflow: Workflow, last: int | None) -> WorkflowState:
        async with self._log() as log:
            return await read_workflow(self._store, log, workflow, last)

    async def history(self, at: str | None, limit: int, before: int | None) -> History:
        async with self._log() as log:
            head = log.head if log else 0
            seq = head if at is None else reading.position(self._key, log, at)
            if log is None:
                return History(cursor=cursor_text(self._key.id, seq), seq=seq)
            page = await read_page(self._store, log.id, seq, limit, before)
        return History(**dict(page), cursor=cursor_text(log.id, seq), seq=seq)

    async def envelopes(self, after: str | None, limit: int) -> list[Envelope]:
        async with self._log() as log:
            seq = reading.position(self._key, log, after or 0)
            if log is None:
                return []
            records = self._store.scan(log.id, after=seq, through=min(seq + limit, log.head))
            return [Envelope.of(log.id, record) async for record in records]

    async def task(self, handle: AsyncTurn) -> Task:
        if turn := handle._receipt.turn:
            return Task.of(turn)
        async with self._log() as log:
            if log and (turn := await read_turn(self._store, log.id, log.head, handle.id)):
                return Task.of(turn)
        raise _deleted()

    async def accepted(self, request_id: str) -> Accepted:
        async with self._log() as log:
            if log and (record := await self._store.find(log.id, ev.request_key(request_id))):
                received = ev.decode(record).payload
                assert isinstance(received, ev.InputReceived)
                assert received.message is not None
                return Accepted(input_id=received.message.id, turn_id=record.turn_id)
        raise _deleted()

    @contextlib.asynccontextmanager
    async def _log(self) -> AsyncIterator[LogInfo | None]:
        log = await reading.describe(self._store, self._key, self._user)
        try:
            yield log
        except DamagedLogError:
            if log and await reading.is_deleted(self._store, log):
                raise _deleted() from None
            raise

    async def _snapshot_of(self, log: LogInfo, limit: int, before: int | None) -> SessionSnapshot:
        state, checkpoint_seq = await replay(self._store, log.id, log.head)
        snapshot = await snapshot_of(self._store, log, state, limit, before)
        calls = state.turn.calls if state.turn else ()
        asked = {seq for call in calls for seq, _ in call.requests}
        requests = self._store.scan(
            log.id,
            after=min(asked, default=1) - 1,
            through=max(asked, default=0),
            types=[ev.InteractionRequested.type],
        )
        latest = self._store.scan(log.id, after=max(state.seq - TRACE_FRAMES, 0), through=state.seq)
        return SessionSnapshot(
            **{name: value for name, value in snapshot if name != "pending"},
            seq=state.seq,
            pending=tuple([Frame.of(log.id, each) async for each in requests if each.seq in asked]),
            trace=tuple([Frame.of(log.id, each) async for each in latest]),
            checkpoint_seq=checkpoint_seq,
            historical_messages=state.messages,
            working_messages=state.working_messages,
            uncertain_tools=tuple(
                each.call_id for each in state.pending if each.kind == "unknown_outcome"
            ),
            retries=await read_retries(self._store, log.id, state),
            execution_error=state.turn.error if state.turn else None,
            tasks=tuple(map(Task.of, snapshot.turns)),
        )


def _deleted() -> StateError:
    return StateError("The session was deleted just now.")
