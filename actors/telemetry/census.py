"""The gauges that only the store knows, since a turn that waits leaves memory."""

import asyncio
import contextlib
import time

from perdure.actors.telemetry import metrics
from perdure.actors.telemetry.metrics import Tally
from perdure.eventstore.errors import StoreError
from perdure.eventstore.events import now_ms
from perdure.eventstore.store import Census, EventStore

WAITING = ("suspended", "interrupted")
PATIENCE_SECONDS = 2
# It goes through every session. So one that takes long is reused for 20 times as long.
QUICK_SECONDS = 0.25
REST_FACTOR = 20


class OpenTurns:
    def __init__(self, store: EventStore) -> None:
        self._store = store
        self._latest: list[Census] | None = None
        self._taken_at = 0
        self._rest_until = 0.0
        self._counting: asyncio.Task[None] | None = None

    async def gauges(self, agents: list[str]) -> Tally:
        """There are none while the store fails."""
        if (not self._counting or self._counting.done()) and time.monotonic() >= self._rest_until:
            self._counting = asyncio.create_task(self._count())
        if self._counting:
            await asyncio.wait([self._counting], timeout=PATIENCE_SECONDS)
        tally = Tally()
        if self._latest is None:
            return tally
        none = [Census(agent, each, 0, 0) for agent in agents for each in ("running", *WAITING)]
        for agent, status, sessions, oldest in none + self._latest:
            if status in WAITING:
                tally.add((metrics.WAITING_TURNS, agent, status), sessions)
            else:
                tally.add((metrics.RUNNING_TURNS, agent), sessions)
                silence = max(self._taken_at - oldest, 0) / 1000 if sessions else 0.0
                tally.add((metrics.SILENCE, agent), silence)
        return tally

    async def _count(self) -> None:
        started, at, counted = time.monotonic(), now_ms(), None
        with contextlib.suppress(StoreError):
            counted = await self._store.census(("running", *WAITING))
            if (seconds := time.monotonic() - started) > QUICK_SECONDS:
                self._rest_until = started + REST_FACTOR * seconds
        self._latest, self._taken_at = counted, at
