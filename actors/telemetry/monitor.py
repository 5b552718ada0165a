"""The supervisor's part: the whole runtime's metrics, and the way out for them and for traces."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from perdure.actors.errors import ConfigurationError
from perdure.actors.telemetry import environment, metrics
from perdure.actors.telemetry.census import OpenTurns
from perdure.actors.telemetry.metrics import INSTRUMENTS, Tally
from perdure.actors.telemetry.relay import Relay
from perdure.actors.telemetry.traces import SLOW_SECONDS, Traces
from perdure.actors.text import describe_error
from perdure.eventstore.store import EventStore, LogInfo
from perdure.eventstore.threads import in_daemon_thread
from perdure.projections.spans import Span

if TYPE_CHECKING:
    from perdure.actors.telemetry.delivery import Exporters
    from perdure.actors.telemetry.pushing import Pusher

T = TypeVar("T")

PUSH_SECONDS = 60

# A series that appears with its first count has no increase, and would fire no alert.
_FROM_ZERO = (
    *((metrics.TURNS, each) for each in ("completed", "failed", "cancelled", "suspended")),
    *((metrics.RETRIES, each) for each in ("model", "tool")),
    *((metrics.RECOVERIES, each) for each in ("session_lost", "agent_lost")),
    (metrics.TURNS, "interrupted"),
    (metrics.UNKNOWN_OUTCOMES,),
    (metrics.ACTIVE_SESSIONS,),
    (metrics.QUEUE_DEPTH,),
)

logger = logging.getLogger("perdure")


class TelemetryConfig(NamedTuple):
    """What a driver's process asks for."""

    variables: dict[str, str]
    traces: bool

    def __repr__(self) -> str:
        return "<TelemetryConfig>"  # the variables hold keys

    @classmethod
    def here(cls) -> "TelemetryConfig | None":
        """A mistake in the variables costs the telemetry, and not the application."""
        if environment.setting("SDK_DISABLED") == "true":
            return None
        variables, pushed = environment.variables(), []
        for signal in ("traces", "metrics"):
            try:
                pushed += [signal] if environment.exporter_classes(signal) else []
            except ConfigurationError as error:
                logger.warning("No %s are exported. %s", signal, error)
        traces = "traces" in pushed or environment.own_provider() is not None
        return cls(variables, traces) if traces or pushed else None


class Monitor:
    """`survey` has each session host hand over its counts, and gives their gauges."""

    def __init__(
        self,
        store: EventStore,
        agents: Callable[[], list[str]],
        survey: Callable[[], Awaitable[Tally]],
    ) -> None:
        self.relay = Relay()
        self._agents = agents
        self._survey = survey
        self._totals = Tally()
        self._started_ns = time.time_ns()
        self._open_turns = OpenTurns(store)
        self._store = store
        self._traces: Traces | None = None
        self._exporters: asyncio.Future[Exporters | None] | None = None
        self._pusher: asyncio.Future[Pusher | None] | None = None
        self._last_pusher: Pusher | None = None
        self._pushing: asyncio.Task[None] | None = None
        self._one_push = asyncio.Lock()

    async def configure(self, telemetry: TelemetryConfig) -> None:
        for name in environment.variables().keys() - telemetry.variables.keys():
            del os.environ[name]
        os.environ.update(telemetry.variables)
        # In threads, since the SDK takes a third of a second to load.
        if environment.wanted("traces"):
            self._exporters = _in_thread(_load_exporters)
        if environment.wanted("metrics"):
            self._pusher = _in_thread(partial(_load_pusher, self._started_ns))
            self._pushing = self._pushing or asyncio.create_task(self._keep_pushing())
        if telemetry.traces:
            self._traces = self._traces or Traces(self._store, self._send)
            await self._traces.start()

    def count(self, tally: Tally) -> Tally:
        """Add a host's counts to the totals, and return its gauges."""
        counts, gauges = Tally(), Tally()
        for series, numbers in tally.series.items():
            (gauges if INSTRUMENTS[series[0]].kind == "gauge" else counts).series[series] = numbers
        self._totals.merge(counts)
        return gauges

    async def reading(self) -> Tally:
        reading, stored = await asyncio.gather(
            self._survey(), self._open_turns.gauges(agents := self._agents())
        )
        reading.merge(stored)
        reading.merge(self._totals)
        for name in (metrics.COMMIT_FAILURES, metrics.FENCED_WRITES):
            reading.add((name,), 0)
        for agent in agents:
            for name, *labels in _FROM_ZERO:
                reading.add((name, agent, *labels), 0)
        return reading

    async def rescue(self, log: LogInfo) -> None:
        if self._traces:
            await self._traces.rescue(log)

    async def flush(self) -> None:
        if loading := [each for each in (self._exporters, self._pusher) if each]:
            await asyncio.wait(loading)  # that is not the back end's time
        await asyncio.gather(self._flush_metrics(), *[self._traces.flush()] if self._traces else [])

    async def _send(self, spans: list[Span]) -> bool:
        exporters = self._exporters and await self._exporters
        if self.relay.listeners or not exporters:
            return await self.relay.send(spans)
        return bool(await _in_thread(partial(exporters.send, spans)))

    async def _keep_pushing(self) -> None:
        while True:
            await asyncio.sleep(environment.seconds("METRIC_EXPORT_INTERVAL", PUSH_SECONDS))
            await self._push()

    async def _flush_metrics(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(self._push()), SLOW_SECONDS)

    async def _push(self) -> None:
        if pusher := self._pusher and await self._pusher:
            async with self._one_push:
                pusher.follow(self._last_pusher or pusher)
                self._last_pusher = pusher
                await _in_thread(partial(pusher.send, await self.reading()))


def _in_thread(function: Callable[[], T]) -> asyncio.Future[T | None]:
    def guarded() -> T | None:
        try:
            return function()
        except ConfigurationError:
            pass  # the driver has warned
        except Exception as error:
            logger.warning("Telemetry cannot be exported: %s", describe_error(error))
        return None

    return asyncio.wrap_future(in_daemon_thread(guarded))


def _load_exporters() -> "Exporters":
    from perdure.actors.telemetry.delivery import Exporters

    return Exporters()


def _load_pusher(started_ns: int) -> "Pusher":
    from perdure.actors.telemetry.pushing import Pusher

    return Pusher(started_ns)
