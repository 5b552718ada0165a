"""The telemetry's spans for a stretch of a log, filed under a Studio run."""

from collections.abc import AsyncIterator

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from perdure.actors.telemetry import environment
from perdure.actors.telemetry.delivery import feed
from perdure.actors.telemetry.traces import batch_size, runs_of
from perdure.eventstore.store import EventStore, LogInfo
from perdure.projections import events as ev
from perdure.projections.conventions import CONVERSATION
from perdure.projections.spans import Span, Spans

_LANDMARKS = (ev.RunEnded.type, ev.SessionForked.type)


class RunTraces:
    """It only encodes. An OTLP exporter would send Studio the headers of another back end."""

    def __init__(self, store: EventStore, run_id: str) -> None:
        self._store = store
        self._run_id = run_id
        self._finished = InMemorySpanExporter()
        self._provider = TracerProvider(ALWAYS_ON, environment.resource(), shutdown_on_exit=False)
        self._provider.add_span_processor(SimpleSpanProcessor(self._finished))

    async def requests(self, log: LogInfo, first: int, last: int) -> AsyncIterator[bytes]:
        """OTLP bodies for the runs that these events end."""
        after, stopped = 0, None
        async for mark in self._store.scan(
            log.id, after=0, through=first - 1, backward=True, types=_LANDMARKS
        ):
            if mark.type == ev.SessionForked.type:
                after = mark.seq
                break
            if mark.seq + 1 < first:  # the turn's own event follows the run's
                after = mark.seq + 1
                found = await self._store.read(log.id, after=mark.seq, through=after)
                stopped = ev.decode(found[0]) if found else None
                break
        fold, batch = Spans(log, environment.captures_content(), stopped), list[Span]()
        async for spans, _ in runs_of(self._store, log, fold, after, last):
            batch += spans
        for start in range(0, len(batch), size := batch_size()):
            yield self._encoded(batch[start : start + size], log.key.id)

    def _encoded(self, spans: list[Span], session_id: str) -> bytes:
        for span in spans:
            # Studio finds a run's spans by their conversation.
            span.attributes |= {CONVERSATION: self._run_id, "perdure.session.id": session_id}
        self._finished.clear()
        feed(self._provider, spans)
        return encode_spans(self._finished.get_finished_spans()).SerializeToString()
