"""An effect in progress. It keeps all that it has to report until the log has it."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from perdure.actors import limits
from perdure.actors.effects import (
    Asked,
    Chunk,
    CutOff,
    Effect,
    Ending,
    Fragment,
    News,
    Prepared,
    Progressed,
    Report,
    RunTool,
    Streamed,
)
from perdure.eventstore.events import Payload


class Job:
    def __init__(self, effect: Effect, changed: Callable[[], None]) -> None:
        self.effect = effect
        self.stops_at_once = True  # until a tool has started that is not idempotent
        self._changed = changed
        self._loop = asyncio.get_running_loop()
        self._fragments: list[tuple[Fragment, list[str]]] = []
        self._notes: deque[str] = deque(maxlen=limits.UNSENT_PROGRESS_NOTES)
        self._unacknowledged: list[Chunk] = []
        self._chunks = 0
        self._ending: Ending | None = None
        self._task: asyncio.Task[None] | None = None
        self._grace: asyncio.TimerHandle | None = None
        self._ordered = asyncio.Event()
        self._hung_up = False

    def start(self, work: Callable[[], Coroutine[Any, Any, Ending]]) -> None:
        async def run() -> None:
            self.end(await work())

        self._task = asyncio.create_task(run())
        # Once a tool has begun, cancelling gives an ending too. So this is for the time before.
        self._task.add_done_callback(self._end_if_cancelled)

    def emit(self, shape: Fragment, text: str) -> None:
        """Texts of one shape in a row become one chunk."""
        if self._fragments and self._fragments[-1][0] == shape:
            self._fragments[-1][1].append(text)
        else:
            self._fragments.append((shape, [text]))
            self._changed()

    def record(self, events: tuple[Payload, ...]) -> None:
        self._seal()
        self._keep(Prepared(self._chunks, events))
        self._changed()

    def ask(self, question: str, schema: dict[str, Any] | None) -> None:
        if self._hung_up or self._ending is not None:
            raise asyncio.CancelledError
        self._seal()
        self._keep(Asked(self._chunks, question, schema))
        self._changed()

    def update(self, effect: Effect) -> None:
        self.effect = effect
        self._ordered.set()

    async def next_order(self) -> None:
        """Unlike the task's own cancellation, this one also reaches a thread that waits."""
        self._ordered.clear()
        if not self._hung_up:
            await self._ordered.wait()
        if self._hung_up:
            raise asyncio.CancelledError

    def hang_up(self) -> None:
        self._hung_up = True
        self._ordered.set()

    def progress(self, note: str) -> None:
        """Safe in any thread. A tool that outruns the store loses its oldest notes."""
        self._notes.append(note)
        if len(self._notes) == 1:
            self._loop.call_soon_threadsafe(self._changed)

    def stop(self, grace_seconds: float) -> None:
        """Cancel a tool, now or after the grace period. One that still runs is `abandoned`."""
        if self._grace is None:
            self._grace = self._loop.call_later(grace_seconds, self._give_up)
            if self.stops_at_once:
                self.cancel()

    def cancel(self) -> None:
        self.hang_up()
        if self._task is not None:
            self._task.cancel()

    def reports(self) -> list[Report]:
        """What the log lacks, going by the latest order."""
        dispatch = self.effect.dispatch
        self._seal()
        self._unacknowledged = [c for c in self._unacknowledged if c.number >= dispatch.chunks]
        news: list[News] = [*self._unacknowledged]
        known = isinstance(self.effect, RunTool) and self.effect.abandoned
        lingers = isinstance(self._ending, CutOff) and self._ending.cause == "abandoned"
        if self._ending and not (known and lingers):
            news.append(self._ending)
        return [Report(dispatch.seq, each) for each in news]

    def _seal(self) -> None:
        """Merge what came since the last report into numbered chunks, which then never change."""
        for shape, texts in self._fragments:
            self._keep(Streamed(self._chunks, Fragment("".join(texts), *shape[1:])))
        self._fragments.clear()
        if self._notes:
            notes = tuple(self._notes.popleft() for _ in range(len(self._notes)))
            self._keep(Progressed(self._chunks, notes))

    def _keep(self, chunk: Chunk) -> None:
        self._unacknowledged.append(chunk)
        self._chunks += 1

    def _give_up(self) -> None:
        if self._ending is None:
            self.cancel()
            # A tool that does stop gets the time to say so.
            self._loop.call_later(limits.UNWIND_SECONDS, self._abandon)

    def _abandon(self) -> None:
        if self._ending is None:
            self.end(CutOff("abandoned"))

    def _end_if_cancelled(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self.end(CutOff("unstarted"))

    def end(self, ending: Ending) -> None:
        self._ending = ending
        self._changed()
