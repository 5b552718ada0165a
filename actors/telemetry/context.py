"""The trace context on its way from a caller into the log, and from there to models and tools."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

from perdure.actors.telemetry import environment
from perdure.projections.events import Trace
from perdure.projections.spans import span_id_of, trace_id_of

_IDS = ("session_id", "turn_id", "trace_id", "span_id")

logger = logging.getLogger("perdure")


class Scene(NamedTuple):
    """What the running code works on."""

    session_id: str
    log_id: str
    turn_id: str
    caller: Trace | None
    origin: int | str | None  # of its span

    @property
    def trace_id(self) -> int:
        return trace_id_of(self.log_id, self.turn_id, self.caller)

    @property
    def span_id(self) -> int:
        return span_id_of(self.log_id, self.origin)


SCENE: ContextVar[Scene | None] = ContextVar("scene", default=None)


def _in_use() -> bool:
    """A process that has not imported the API has no span, and need not pay for the import."""
    return "opentelemetry.trace" in sys.modules


def current_trace() -> Trace | None:
    if not _in_use():
        return None
    from opentelemetry.trace import get_current_span

    if not (span := get_current_span().get_span_context()).is_valid:
        return None
    parent = f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    return Trace(parent=parent, state=span.trace_state.to_header() or None)


@contextlib.contextmanager
def continuing(headers: Mapping[str, str]) -> Iterator[None]:
    """Under a request's trace context, unless a span of the server's own has taken that up."""
    with contextlib.nullcontext() if current_trace() else _attached(_extractor()(headers)):
        yield


@cache
def _extractor() -> Callable[[Mapping[str, str]], Any]:
    try:
        from opentelemetry.propagate import extract  # loads what OTEL_PROPAGATORS names
    except ValueError as error:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        logger.warning("Only traceparent is read from requests. Check OTEL_PROPAGATORS: %s", error)
        return TraceContextTextMapPropagator().extract
    return extract


@contextlib.contextmanager
def acting_in(scene: Scene) -> Iterator[None]:
    """Spans and log lines made meanwhile belong to the span that the log will give for it."""
    token = SCENE.set(scene)
    try:
        with _attached(_context_of(scene)) if _in_use() else contextlib.nullcontext():
            yield
    finally:
        SCENE.reset(token)


@contextlib.contextmanager
def _attached(new: Any) -> Iterator[None]:
    from opentelemetry import context

    token = context.attach(new)
    try:
        yield
    finally:
        context.detach(token)


def _context_of(scene: Scene) -> Any:
    from opentelemetry.trace import set_span_in_context

    from perdure.actors.telemetry.parents import LateSpan, span_context

    def describe() -> Any:
        sampler = (provider := environment.own_provider()) and provider.sampler
        return span_context(scene.trace_id, scene.span_id, scene.caller, sampler)

    return set_span_in_context(LateSpan(describe))


def add_log_ids(record: logging.LogRecord) -> bool:
    """A `logging` filter that gives each record `session_id`, `turn_id`, `trace_id`, `span_id`.

    They are empty outside a turn.
    """
    values = ("", "", "", "")
    if scene := SCENE.get():
        values = (
            scene.session_id,
            scene.turn_id,
            f"{scene.trace_id:032x}",
            f"{scene.span_id:016x}",
        )
    for name, value in zip(_IDS, values, strict=True):
        vars(record).setdefault(name, value)
    return True


class _WithIds(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        add_log_ids(record)
        ids = " ".join(f"{name}={value!r}" for name in _IDS if (value := getattr(record, name)))
        return f"{record.message} [{ids}]" if ids else record.message


def show_log_ids() -> None:
    """For an actor. It adds no handler, which would keep a user's `basicConfig` from working."""
    if logging.lastResort:
        logging.lastResort.setFormatter(_WithIds())


logger.addFilter(add_log_ids)
