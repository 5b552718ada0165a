"""The log's spans as parents of those that OpenTelemetry makes. Importing this loads its API."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from perdure.projections.events import Trace


class LateSpan(trace.NonRecordingSpan):
    """Most calls make no span, and so never ask for its ids or its sampling."""

    def __init__(self, describe: Callable[[], trace.SpanContext]) -> None:
        self._describe = describe

    @cached_property
    def _context(self) -> trace.SpanContext:  # type: ignore[override]
        return self._describe()


def span_context(trace_id: int, span_id: int, caller: Trace | None, sampler: Any) -> Any:
    """The standard samplers go by the trace's id and its caller, so all processes agree."""
    state, sampled, parent = None, True, Context()
    if caller and not caller.inner:
        state, sampled = trace.TraceState.from_header([caller.state or ""]), caller.sampled
        theirs = trace.SpanContext(trace_id, caller.span_id, True, trace.TraceFlags(sampled), state)
        parent = trace.set_span_in_context(trace.NonRecordingSpan(theirs), parent)
    if sampler:
        sampled = sampler.should_sample(parent, trace_id, "invoke_agent").decision.is_sampled()
    return trace.SpanContext(trace_id, span_id, False, trace.TraceFlags(sampled), state)
