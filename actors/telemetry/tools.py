"""Spans that users' code makes in an agent's process."""

import asyncio
import logging

from perdure.actors.errors import ConfigurationError
from perdure.actors.telemetry import environment
from perdure.actors.text import describe_error
from perdure.eventstore.threads import in_daemon_thread

FLUSH_SECONDS = 1

logger = logging.getLogger("perdure")


def provide() -> None:
    """Call this once the user's modules are loaded, since they may set up a provider."""
    try:
        if environment.wanted("traces"):
            _provide()
    except ConfigurationError:
        pass  # the driver has warned
    except Exception as error:
        logger.warning("Spans that tools make are not exported: %s", describe_error(error))


def _provide() -> None:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        provider = TracerProvider(resource=environment.resource(), shutdown_on_exit=False)
        for exporter in environment.exporters("traces"):
            provider.add_span_processor(BatchSpanProcessor(exporter))
        trace.set_tracer_provider(provider)


async def flush() -> None:
    """The process is about to be killed. With its collector down, the SDK would wait for long."""
    if provider := environment.own_provider():
        flushed = asyncio.wrap_future(in_daemon_thread(provider.force_flush))
        await asyncio.wait([flushed], timeout=FLUSH_SECONDS)
