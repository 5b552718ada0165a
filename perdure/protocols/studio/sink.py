"""The sink that copies committed messages and traces to Studio."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from functools import partial

from perdure.actors.media import read_media
from perdure.events import Event
from perdure.eventstore.errors import DamagedLogError
from perdure.eventstore.store import EventStore, SessionKey, current_log
from perdure.operations.sink import Sink
from perdure.projections import events as ev
from perdure.protocols.studio.link import Link
from perdure.protocols.studio.traces import RunTraces
from perdure.protocols.studio.wire import Json, push_of
from perdure.reading import SessionInfo

REMEMBERED_LOGS = 1000  # more than the runner hands over between two saves

_STOPS = frozenset(each.type for each in ev.PAYLOADS if issubclass(each, ev.TurnStopped))

logger = logging.getLogger("perdure")


class StudioSink(Sink):
    def __init__(
        self,
        name: str,
        store: EventStore,
        link: Link,
        include: Callable[[SessionInfo], bool] | None,
        traces: bool,
    ) -> None:
        self.name = name
        self._store = store
        self._link = link
        self._include = include
        self._traces = RunTraces(store, link.run_id) if traces else None
        # The latest seq of each recent log, since a batch that was cut short comes again.
        self._pushed: dict[str, int] = {}
        self.pushing = asyncio.Lock()
        """Cancel only while holding this: a push whose response is lost has to be repeated."""

    async def handle(self, log_id: str, session: SessionInfo, events: Sequence[Event]) -> None:
        if self._include and not self._include(session):
            return
        events = await self._without_copies(log_id, session, events)
        for event in events:
            if event.seq > self._pushed.get(log_id, 0):
                media = partial(self._media, log_id)
                if push := await push_of(self._link.run_id, log_id, session, event, media):
                    async with self.pushing:
                        await self._send("trpc/pushMessage", push, session)
                        self._remember(log_id, event.seq)
        if self._traces and any(event.type in _STOPS for event in events):
            log = await current_log(self._store, SessionKey(session.agent, session.id), log_id)
            if log:
                with contextlib.suppress(DamagedLogError):  # or deleted just now
                    async for body in self._traces.requests(log, events[0].seq, events[-1].seq):
                        await self._send("v1/traces", body, session)

    def forget(self, log_id: str) -> None:
        self._pushed.pop(log_id, None)

    def reset(self) -> None:
        self._pushed.clear()

    def _remember(self, log_id: str, seq: int) -> None:
        self.forget(log_id)  # so that it moves to the end
        self._pushed[log_id] = seq
        if len(self._pushed) > REMEMBERED_LOGS:
            self.forget(next(iter(self._pushed)))

    async def _without_copies(
        self, log_id: str, session: SessionInfo, events: Sequence[Event]
    ) -> Sequence[Event]:
        """A fork starts with its source's events, which Studio has from the source."""
        after, types = events[0].seq - 1, [ev.SessionForked.type]
        with contextlib.suppress(DamagedLogError):  # the runner reports it when it gets there
            async for fork in self._store.scan(
                log_id, after=after, through=session.events, backward=True, types=types
            ):
                return [event for event in events if event.seq > fork.seq]
        return events

    async def _media(self, log_id: str, id: str) -> str | None:
        with contextlib.suppress(DamagedLogError):
            return await read_media(self._store, log_id, id)
        return None

    async def _send(self, path: str, body: Json | bytes, session: SessionInfo) -> None:
        # Raising would hold up every later message behind one that can never arrive.
        if refusal := await self._link.send(path, body):
            logger.warning(
                "Studio refused a part of %r, which is left out: %s", session.id, refusal
            )
