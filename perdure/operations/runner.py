"""Feeding a sink. Each position is saved only after the sink has handled what it covers."""

import asyncio
import contextlib
import inspect
import logging
import re
import time
from collections.abc import Callable

from perdure.actors.errors import ConfigurationError
from perdure.actors.settings import ONE_OFF
from perdure.actors.text import describe_error
from perdure.events import Event
from perdure.eventstore.errors import DamagedLogError, PerdureError
from perdure.eventstore.events import Record
from perdure.eventstore.store import PAGE, EventStore, LogInfo
from perdure.operations.positions import Position, Positions
from perdure.operations.reports import Problem, Progress, SinkReport
from perdure.operations.sink import Sink, SinkError
from perdure.reading import is_deleted, session_info

LOGS_PER_PAGE = 100
EVENTS_PER_SAVE = 5000
POLL_SECONDS = 0.5
SWEEP_SECONDS = 300

logger = logging.getLogger("perdure")


def check_sink(sink: object) -> None:
    if not isinstance(sink, Sink):
        raise ConfigurationError(f"Pass an instance of a subclass of Sink, not {sink!r:.60}.")
    name = getattr(sink, "name", None)
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,64}", name):
        raise ConfigurationError(
            f"A sink's name is 1 to 64 letters, digits, '.', '_' or '-', and "
            f"{type(sink).__name__} has {name!r:.80}. Set name = '...' in the class."
        )


class Runner:
    def __init__(
        self, store: EventStore, sink: Sink, dry_run: bool, progress: Progress | None
    ) -> None:
        self._store = store
        self._sink = sink
        self._dry_run = dry_run
        self._progress = progress
        self._positions = Positions(store, sink.name, dry_run)
        self._stamp = 0
        self._afresh = False  # only a dry run leaves the positions that a rebuild has dropped
        self._following = False
        self._events = self._saved_events = self._forgotten = 0
        self._damaged: dict[str, Problem] = {}

    async def run(self, *, follow: bool, rebuild: bool) -> SinkReport:
        self._following = follow
        stamp = await self._positions.take_over()
        if rebuild or stamp is None:
            await self._reset()
        else:
            self._stamp = stamp
        try:
            await (self._follow() if follow else self._catch_up())
        except BaseException:
            with contextlib.suppress(PerdureError):  # it only spares some repeats
                await self._positions.save()
            raise
        problems = tuple(self._damaged.values())
        return SinkReport(events=self._events, forgotten=self._forgotten, problems=problems)

    async def _reset(self) -> None:
        # Marked first: an emptied sink that kept its positions would never get those events.
        self._positions.put_stamp(None)
        await self._positions.save()
        await self._call(self._sink.reset)
        after = ""
        while page := await self._positions.log_ids(after):
            for after in page:
                self._positions.put(after, None)
            await self._positions.save()
        self._positions.put_stamp(0)
        await self._positions.save()
        self._afresh = self._dry_run

    async def _catch_up(self) -> None:
        while await self._deliver_page():
            pass
        swept = None if self._afresh else ""
        while swept is not None:
            swept = await self._sweep_page(swept)

    async def _follow(self) -> None:
        swept: str | None = ""  # None between two sweeps
        next_sweep = 0.0
        while True:
            more = await self._deliver_page()
            # A page at a time, so that new events do not wait for a whole sweep.
            if swept is not None or time.monotonic() >= next_sweep:
                swept = await self._sweep_page(swept or "")
                next_sweep = time.monotonic() + SWEEP_SECONDS
            if not more and swept is None:
                await asyncio.sleep(POLL_SECONDS)

    async def _deliver_page(self) -> bool:
        """Returns whether there may be more."""
        await self._positions.check_in_charge()
        if not (changes := await self._store.changes(self._stamp, LOGS_PER_PAGE)):
            return False
        logs = [log for _, log in changes if not log.key.id.startswith(ONE_OFF)]
        known = {} if self._afresh else await self._positions.of([log.id for log in logs])
        # Saved first, or a crash could leave the sink with a log whose deletion no sweep notices.
        for log in logs:
            if log.id not in known:
                self._positions.put(log.id, Position())
        await self._positions.save()
        for log in logs:
            try:
                await self._deliver(log, known.get(log.id, Position()))
                self._damaged.pop(log.id, None)
            except DamagedLogError as error:
                await self._set_aside(log, error)
        self._stamp = changes[-1].stamp
        if not self._damaged:  # or else the next run comes by those logs again
            self._positions.put_stamp(self._stamp)
        await self._positions.save()
        return len(changes) == LOGS_PER_PAGE

    async def _deliver(self, log: LogInfo, position: Position) -> None:
        if position.seq and not await self._still_has(log, position):
            # A backup took its place, or it was deleted just now.
            await self._forget(log.id, position := Position())
        batch: list[Record] = []
        async for record in self._store.scan(log.id, after=position.seq, through=log.head):
            batch.append(record)
            if len(batch) == PAGE or record.seq == log.head:
                await self._handle(log, batch)
                batch = []

    async def _still_has(self, log: LogInfo, position: Position) -> bool:
        found = await self._store.read(log.id, after=position.seq - 1, limit=1)
        return bool(found) and Position(found[0].seq, found[0].at) == position

    async def _handle(self, log: LogInfo, records: list[Record]) -> None:
        await self._positions.check_in_charge()
        events = [Event._of(log.id, record) for record in records]
        await self._call(self._sink.handle, log.id, session_info(log), events)
        self._positions.put(log.id, Position(records[-1].seq, records[-1].at))
        self._events += len(records)
        if self._events - self._saved_events >= EVENTS_PER_SAVE:
            self._saved_events = self._events
            await self._positions.save()
        if self._progress:
            self._progress(self._events, None)

    async def _set_aside(self, log: LogInfo, error: DamagedLogError) -> None:
        if await is_deleted(self._store, log):
            return
        if self._following and log.id not in self._damaged:
            logger.warning("The sink %s skips %r: %s", self._sink.name, "/".join(log.key), error)
        self._damaged[log.id] = Problem._of(log.key, error)

    async def _sweep_page(self, after: str) -> str | None:
        """Tell the sink of deleted logs. Returns where to go on, or None at the end."""
        page = await self._positions.log_ids(after)
        for log_id in page:
            with contextlib.suppress(DamagedLogError):  # so it is still there
                if not await self._store.read(log_id, limit=1):
                    await self._forget(log_id, None)
        await self._positions.save()
        return page[-1] if page else None

    async def _forget(self, log_id: str, position: Position | None) -> None:
        await self._call(self._sink.forget, log_id)
        self._positions.put(log_id, position)
        self._damaged.pop(log_id, None)
        self._forgotten += 1

    async def _call(self, method: Callable[..., object], *arguments: object) -> None:
        if self._dry_run:
            return
        try:
            if inspect.isawaitable(result := method(*arguments)):
                await result
        except Exception as error:
            raise SinkError(
                f"The sink {self._sink.name!r} raised {describe_error(error)}. "
                "Its next run starts with the same call."
            ) from error
