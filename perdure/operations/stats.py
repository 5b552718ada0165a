"""A store's size and growth, from its list of sessions and a few events of the recent ones."""

import heapq
from collections import Counter

from perdure.eventstore.errors import DamagedLogError
from perdure.eventstore.events import now_ms
from perdure.eventstore.store import EventStore, LogInfo
from perdure.operations.durations import DAY_MS
from perdure.operations.logs import every_log
from perdure.operations.reports import Count, Growth, Problem, Progress, SessionSize, Stats

LARGEST = 10
PERIODS_DAYS = (1, 7, 30)


async def measure(store: EventStore, progress: Progress | None) -> Stats:
    now = now_ms()
    problems: list[Problem] = []
    sessions: Counter[tuple[str, str]] = Counter()
    events: Counter[tuple[str, str]] = Counter()
    begun: Counter[int] = Counter()
    added: Counter[int] = Counter()
    largest: list[LogInfo] = []
    async for log in every_log(store, problems, progress):
        sessions[group := (log.key.agent, log.summary.status)] += 1
        events[group] += log.head
        largest = heapq.nlargest(LARGEST, [*largest, log], key=lambda each: each.head)
        timeline = _Timeline(store, log)
        try:
            for days in PERIODS_DAYS:
                recent = await timeline.events_since(now - days * DAY_MS)
                added[days] += recent
                begun[days] += recent == log.head
        except DamagedLogError as error:
            problems.append(Problem._of(log.key, error))
    return Stats(
        store=store.name,
        size=await store.size(),
        sessions=sessions.total(),
        events=events.total(),
        counts=tuple(
            Count(agent=agent, status=status, sessions=count, events=events[agent, status])
            for (agent, status), count in sorted(sessions.items())
        ),
        largest=tuple(SessionSize(**log.key._asdict(), events=log.head) for log in largest),
        growth=tuple(Growth(days=n, sessions=begun[n], events=added[n]) for n in PERIODS_DAYS),
        problems=tuple(problems),
    )


class _Timeline:
    """It bisects, so a clock that was set back makes its counts approximate."""

    def __init__(self, store: EventStore, log: LogInfo) -> None:
        self._store = store
        self._log = log
        self._times: dict[int, int] = {}

    async def events_since(self, time: int) -> int:
        if self._log.updated_at < time:
            return 0
        if await self._time_of(1) >= time:
            return self._log.head
        older, newer = 1, self._log.head
        while newer - older > 1:
            middle = (older + newer) // 2
            if await self._time_of(middle) < time:
                older = middle
            else:
                newer = middle
        return self._log.head - older

    async def _time_of(self, seq: int) -> int:
        if seq not in self._times:
            found = await self._store.read(self._log.id, after=seq - 1, limit=1)
            self._times[seq] = found[0].at if found else 0  # it was deleted meanwhile
        return self._times[seq]
