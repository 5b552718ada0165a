"""Following the store, and sending the spans of each run that has ended.

The log is the queue: how far each one has been sent is a note in the store. So nothing on a
turn's path waits for a collector, and neither a death nor a short outage loses a span.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from perdure.actors.telemetry import environment
from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.events import Entry, now_ms
from perdure.eventstore.store import EventStore, LogInfo
from perdure.projections import events as ev
from perdure.projections.spans import Span, Spans

SINCE = "trace/since"
"""When tracing was switched on. Runs that ended earlier are left to `perdure trace`."""
STAMP = "trace/stamp"

SWEEP_SECONDS = 5
LOGS_PER_PAGE = 5000
SPANS_PER_BATCH = 512
SPANS_PER_BATCH_WITH_CONTENT = 32  # collectors take 4 MB by default
MOST_HELD_SPANS = 20_000  # of deleted sessions, which have no log to wait in
LONGEST_PAUSE_SECONDS = 30
GIVE_UP_SECONDS = 900  # on one batch, which the back end may never accept
SLOW_SECONDS = 2  # a flush waits no longer than this for one batch
FLUSH_SECONDS = 15

_LANDMARKS = (ev.RunEnded.type, ev.SessionForked.type)

logger = logging.getLogger("perdure")


def _position_note(log_id: str) -> str:
    return f"trace/log/{log_id}"


async def forget(store: EventStore, log_id: str) -> None:
    if notes := await store.notes([_position_note(log_id)]):
        await store.write_notes(dict.fromkeys(notes))


async def switch_off(store: EventStore) -> None:
    """Or else the next runtime that traces would send all that this one does."""
    if await store.notes([SINCE]):
        await store.write_notes({SINCE: None})


async def runs_of(
    store: EventStore, log: LogInfo, fold: Spans, after: int, through: int
) -> AsyncIterator[tuple[list[Span], Entry]]:
    """Each run's spans, with the event that ended it."""
    async for record in store.scan(log.id, after=after, through=through, types=fold.types):
        if spans := fold.apply(entry := ev.decode(record)):
            yield spans, entry


def batch_size() -> int:
    return SPANS_PER_BATCH_WITH_CONTENT if environment.captures_content() else SPANS_PER_BATCH


class Traces:
    """`send` says whether the spans arrived."""

    def __init__(self, store: EventStore, send: Callable[[list[Span]], Awaitable[bool]]) -> None:
        self._store = store
        self._send = send
        self._since = 0
        self._outbox: list[Span] = []
        self._unsaved: dict[str, str | None] = {}  # true once the outbox has been sent
        self._positions: dict[str, str] = {}  # as read for the page in hand, and kept up to date
        self._collecting = asyncio.Lock()
        self._sending_since: float | None = None
        self._dropping = False
        self._asked = asyncio.Event()
        self._swept = asyncio.Event()  # by a sweep that begins after now
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Runs that end after this are sent."""
        if not self._since:
            notes = await self._store.notes([SINCE])
            if SINCE not in notes:
                await self._store.write_notes(notes := {SINCE: str(now_ms())})
            self._since = int(notes[SINCE])
        self._task = self._task or asyncio.create_task(self._follow())

    async def flush(self) -> None:
        """Send what has ended, for as long as the back end keeps up."""
        swept, give_up = self._swept, time.monotonic() + FLUSH_SECONDS
        self._asked.set()
        while not swept.is_set():
            now = time.monotonic()
            if (left := min((self._sending_since or now) + SLOW_SECONDS, give_up) - now) <= 0:
                return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(swept.wait(), left)

    async def rescue(self, log: LogInfo) -> None:
        """Take the spans out of a log that is about to be deleted."""
        note = _position_note(log.id)
        async with self._collecting:
            # Memory first: during the read, a sweep may save its position and forget it.
            position = self._positions.get(note) or (await self._store.notes([note])).get(note)
            if len(self._outbox) < MOST_HELD_SPANS:
                self._dropping = False
                with contextlib.suppress(DamagedLogError):
                    await self._collect(log, position, MOST_HELD_SPANS, deleted=True)
            elif not self._dropping:
                self._dropping = True
                logger.warning("Traces are behind, so those of deleted sessions are dropped.")
            if position or note in self._unsaved:
                self._unsaved[note] = None

    async def _follow(self) -> None:
        while True:
            self._asked.clear()
            swept, self._swept = self._swept, asyncio.Event()
            try:
                await self._sweep()
            except StoreError as error:
                logger.warning("Traces wait for the store: %s", error)
            except Exception:
                logger.exception("Traces could not be sent")
            swept.set()
            with contextlib.suppress(TimeoutError):
                seconds = environment.seconds("BSP_SCHEDULE_DELAY", SWEEP_SECONDS)
                await asyncio.wait_for(self._asked.wait(), seconds)

    async def _sweep(self) -> None:
        await self._deliver()
        stamp = int((await self._store.notes([STAMP])).get(STAMP, 0))
        while changes := await self._store.changes(stamp, LOGS_PER_PAGE):
            logs = [log for _, log in changes if log.updated_at >= self._since]
            async with self._collecting:
                saved = await self._store.notes([_position_note(log.id) for log in logs])
                self._positions = saved | self._positions
            for log in logs:
                await self._sweep_log(log)
            self._unsaved[STAMP] = str(stamp := changes[-1].stamp)
            await self._deliver()
            self._positions = {n: at for n, at in self._positions.items() if n in self._unsaved}
            if len(changes) < LOGS_PER_PAGE:
                return

    async def _sweep_log(self, log: LogInfo) -> None:
        note = _position_note(log.id)
        with contextlib.suppress(DamagedLogError):  # or deleted just now
            while True:
                async with self._collecting:
                    full = await self._collect(log, self._positions.get(note), batch_size())
                if not full:
                    return
                await self._deliver()

    async def _collect(
        self, log: LogInfo, position: str | None, room: int, deleted: bool = False
    ) -> bool:
        """Add the runs after the position to the outbox. Says whether it stopped at a full one."""
        stopped = await self._stopped_at(log, position)
        after, through = await self._range(log, stopped.seq if stopped else 0)
        fold = Spans(log, environment.captures_content(), stopped)
        note, through = _position_note(log.id), log.head if deleted else through
        async for spans, end in runs_of(self._store, log, fold, after, through):
            self._outbox += spans
            self._positions[note] = self._unsaved[note] = f"{end.seq} {end.at}"
            if len(self._outbox) >= room:
                return True
        self._outbox += fold.cut_short(now_ms()) if deleted else ()
        return False

    async def _stopped_at(self, log: LogInfo, position: str | None) -> Entry | None:
        """The last event that was sent, unless a restore has put another in its place."""
        seq, at = map(int, (position or "0 0").split())
        found = await self._store.read(log.id, after=seq - 1, through=seq) if seq else []
        return ev.decode(found[0]) if found and found[0].at == at else None

    async def _range(self, log: LogInfo, after: int) -> tuple[int, int]:
        """Of the whole runs that are new. A fork's copied runs are not, nor are untraced ones."""
        through = 0
        landmarks = self._store.scan(
            log.id, after=after, through=log.head, backward=True, types=_LANDMARKS
        )
        async for record in landmarks:
            if record.type == ev.SessionForked.type or record.at < self._since:
                return record.seq, through
            through = through or record.seq + 1  # the turn's own event follows the run's
        return after, through

    async def _deliver(self) -> None:
        """Only what is there now: deletions may refill the outbox as fast as it empties."""
        due, saving = len(self._outbox), self._unsaved.copy()
        while batch := self._outbox[: min(due, batch_size())]:
            due -= len(batch)
            self._sending_since, pause = time.monotonic(), 1.0
            while not await self._send(batch):
                if time.monotonic() - self._sending_since > GIVE_UP_SECONDS:
                    logger.warning("%d spans were not accepted, and are given up.", len(batch))
                    break
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            self._sending_since = None
            del self._outbox[: len(batch)]
        if saving:
            await self._store.write_notes(saving)
            self._unsaved = {n: v for n, v in self._unsaved.items() if saving.get(n, "") != v}
