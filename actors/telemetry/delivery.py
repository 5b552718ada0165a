"""Handing the log's spans to OpenTelemetry's SDK. All of this blocks."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode

from perdure.actors.telemetry import environment
from perdure.actors.telemetry.parents import span_context
from perdure.projections.spans import Span

SCOPE = InstrumentationScope("perdure", version("perdure"))
_UNSET = Status()


class _Resource(Resource):
    """An exporter groups spans by their resource, whose own hash encodes it as JSON each time."""

    def __hash__(self) -> int:
        return 0


class Exporters:
    """Those that the variables name. Raises `ConfigurationError`."""

    def __init__(self) -> None:
        self._exporters = environment.exporters("traces")
        # It only holds the resource and the sampler.
        resource = _Resource((given := environment.resource()).attributes, given.schema_url)
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)

    def send(self, spans: Sequence[Span]) -> bool:
        """The first decides, and the others follow it, so that a retry repeats nothing to them."""
        if not (sampled := list(_sampled(spans, self._provider))):
            return True
        if self._exporters[0].export(sampled) is not SpanExportResult.SUCCESS:
            return False
        for exporter in self._exporters[1:]:
            exporter.export(sampled)
        return True


def feed(provider: TracerProvider, spans: Sequence[Span]) -> None:
    """Through a user's own processors. The API has no way to end a span with a given id."""
    for span in _sampled(spans, provider):
        provider._active_span_processor.on_end(span)
    provider.force_flush()  # or a backlog would overflow their queue


def _sampled(spans: Sequence[Span], provider: TracerProvider) -> Iterator[ReadableSpan]:
    trace = caller = None
    for span in spans:
        # Not for each span: a sampler that goes by chance or by rate would leave orphans.
        if trace is None or (trace.trace_id, caller) != (span.trace_id, span.caller):
            caller = span.caller
            trace = span_context(span.trace_id, span.id, span.caller, provider.sampler)
        if not (flags := trace.trace_flags).sampled:
            continue
        parent = None
        if span.parent_id:
            remote = span.caller is not None and span.caller.span_id == span.parent_id
            parent = SpanContext(span.trace_id, span.parent_id, remote, flags, trace.trace_state)
        yield ReadableSpan(
            span.name,
            SpanContext(span.trace_id, span.id, False, flags, trace.trace_state),
            parent,
            provider.resource,
            span.attributes,
            kind=SpanKind.CLIENT if span.name.startswith("chat ") else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR, span.error) if span.error else _UNSET,
            start_time=span.start * 1_000_000,
            end_time=span.end * 1_000_000,
            instrumentation_scope=SCOPE,
        )
