"""What the standard `OTEL_*` variables ask for. Nothing here loads the SDK until they do."""

import os
import sys
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Literal

from perdure.actors.errors import ConfigurationError

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

Signal = Literal["traces", "metrics"]

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_NOT_PUSHED = ("none", "prometheus")  # `/metrics` is served in any case


def variables() -> dict[str, str]:
    """They may hold a key, so they travel between processes and never into the store."""
    return {name: value for name, value in os.environ.items() if name.startswith("OTEL_")}


def wanted(signal: Signal) -> list[str]:
    """The exporters' names. Unlike the SDK's default, no endpoint means none."""
    if setting("SDK_DISABLED") == "true":
        return []
    given = setting(f"{signal}_EXPORTER") or ("otlp" if _otlp(signal, "ENDPOINT") else "")
    names = map(str.strip, given.split(","))
    return [name for name in names if name and name not in _NOT_PUSHED]


def exporter_classes(signal: Signal) -> list[Any]:
    """Raises `ConfigurationError` for one that is not installed."""
    classes = []
    for name in wanted(signal):
        if name == "otlp":
            protocol = _otlp(signal, "PROTOCOL") or "http/protobuf"
            if (name := _OTLP.get(protocol, "")) == "":
                raise ConfigurationError(
                    f"OTEL_EXPORTER_OTLP_PROTOCOL is http/protobuf or grpc, not {protocol!r}."
                )
        if not (found := entry_points(group=f"opentelemetry_{signal}_exporter", name=name)):
            raise ConfigurationError(
                f"The {signal} exporter {name!r} is not installed. Check OTEL_{signal.upper()}"
                f"_EXPORTER, or install opentelemetry-exporter-{name.replace('_', '-')}."
            )
        classes.append(next(iter(found)))
    return classes


def exporters(signal: Signal) -> list[Any]:
    """Each reads its own variables, such as the endpoint and the headers."""
    return [each.load()() for each in exporter_classes(signal)]


def captures_content() -> bool:
    capture = setting("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    return capture in ("true", "span_only", "span_and_event")


def seconds(name: str, default: float) -> float:
    """From a variable in milliseconds. The specification has a bad value ignored."""
    given = setting(name)
    return int(given) / 1000 if given.isdecimal() and int(given) else default


def resource() -> "Resource":
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource

    detected = Resource.create()
    if str(detected.attributes[SERVICE_NAME]).startswith("unknown_service"):
        return detected.merge(Resource({SERVICE_NAME: "perdure"}))
    return detected


def own_provider() -> "TracerProvider | None":
    """The SDK's provider, if this process has set one up."""
    if (sdk := sys.modules.get("opentelemetry.sdk.trace")) is None:
        return None
    provider: TracerProvider = sys.modules["opentelemetry.trace"].get_tracer_provider()
    return provider if isinstance(provider, sdk.TracerProvider) else None


def setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name.upper()}", "").strip().lower()


def _otlp(signal: Signal, name: str) -> str:
    return setting(f"EXPORTER_OTLP_{signal}_{name}") or setting(f"EXPORTER_OTLP_{name}")
