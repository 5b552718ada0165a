"""An effect in progress. It keeps all that it has to report until the log has it."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from itertools import groupby
from operator import attrgetter
from typing import Any

from perdure.actors import limits
from perdure.actors.effects import (
    CutOff,
    Effect,
    Fragment,
    News,
    Progressed,
    Report,
    RunTool,
    Streamed,
)
from perdure.actors.text import as_text, excerpt


class Job:
    def __init__(self, effect: Effect, changed: Callable[[], None]) -> None:
        self.effect = effect
        self._changed = changed
        self._loop = asyncio.get_running_loop()
        self._fragments: list[Fragment] = []
        self._notes: deque[str] = deque(maxlen=limits.UNSENT_PROGRESS_NOTES)
        self._unacknowledged: list[Streamed | Progressed] = []
        self._chunks = 0
        self._ending: News | None = None
        self._task: asyncio.Task[None] | None = None
        self._grace: asyncio.TimerHandle | None = None

    def start(self, work: Callable[[], Coroutine[Any, Any, News]]) -> None:
        async def run() -> None:
            self._end(await work())

        self._task = asyncio.create_task(run())
        # A task that is cancelled before its first step runs none of its code.
        self._task.add_done_callback(self._end_if_cancelled)

    def emit(self, fragment: Fragment) -> None:
        self._fragments.append(fragment)
        if len(self._fragments) == 1:
            self._changed()

    def progress(self, note: object) -> None:
        """Safe in any thread. A tool that outruns the store loses its oldest notes."""
        self._notes.append(excerpt(as_text(note), limits.PROGRESS_NOTE_CHARS))
        if len(self._notes) == 1:
            self._loop.call_soon_threadsafe(self._changed)

    def stop(self, grace_seconds: float, *, at_once: bool) -> None:
        """Cancel a tool, now or after the grace period. One that still runs is `abandoned`."""
        if self._grace is None:
            self._grace = self._loop.call_later(grace_seconds, self._give_up)
            if at_once:
                self.cancel()

    def cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def reports(self) -> list[Report]:
        """What the log lacks, going by the latest order."""
        dispatch = self.effect.dispatch
        self._seal()
        self._unacknowledged = [c for c in self._unacknowledged if c.number >= dispatch.chunks]
        news: list[News] = [*self._unacknowledged]
        known = isinstance(self.effect, RunTool) and self.effect.abandoned
        if self._ending and not (known and self._ending == CutOff("abandoned")):
            news.append(self._ending)
        return [Report(dispatch.seq, each) for each in news]

    def _seal(self) -> None:
        """Merge what came since the last report into numbered chunks, which then never change."""
        fragments, self._fragments = self._fragments, []
        for _, group in groupby(fragments, attrgetter("call_id")):
            same_block = list(group)
            text = "".join([fragment.text for fragment in same_block])
            self._keep(Streamed(self._chunks, same_block[-1]._replace(text=text)))
        if notes := tuple(self._notes.popleft() for _ in range(len(self._notes))):
            self._keep(Progressed(self._chunks, notes))

    def _keep(self, chunk: Streamed | Progressed) -> None:
        self._unacknowledged.append(chunk)
        self._chunks += 1

    def _give_up(self) -> None:
        if self._ending is None:
            # First, so that a tool that does stop has said so before anyone reads this.
            self.cancel()
            self._end(CutOff("abandoned"))

    def _end_if_cancelled(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._end(CutOff("stopped"))

    def _end(self, ending: News) -> None:
        self._ending = ending
        self._changed()
