"""What perdure needs of a language model."""

import math
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Protocol, runtime_checkable

from perdure.actors.agent.options import GenerateOptions
from perdure.actors.text import error_detail
from perdure.eventstore.errors import PerdureError
from perdure.projections.messages import Message, Usage


@dataclass(frozen=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]
    """JSON Schema of the arguments."""


@dataclass(frozen=True)
class ModelRequest:
    messages: Sequence[Message]
    """The instructions, if any, as a system message; then the working context."""
    tools: Sequence[ToolSchema] = ()
    options: GenerateOptions = field(default_factory=GenerateOptions)


@dataclass(frozen=True)
class ToolCallChunk:
    """More of a tool call. Chunks with the same `index` make up one call."""

    index: int
    name: str = ""
    """The whole name, on any one or more of the call's chunks."""
    arguments: str = ""
    """The next fragment of the arguments' JSON text."""
    provider_data: dict[str, Any] | None = None
    """JSON that comes back on the block in later requests, such as a signature. The last counts."""


@dataclass(frozen=True)
class ThinkingChunk:
    """More reasoning text. Chunks with the same `index` make up one block."""

    text: str = ""
    index: int = 0
    provider_data: dict[str, Any] | None = None
    """JSON that comes back on the block in later requests, such as a signature. The last counts."""


@dataclass(frozen=True)
class AtLimit:
    """The reply ends here because it has reached the limit of tokens."""


ModelChunk = str | ThinkingChunk | ToolCallChunk | Usage | AtLimit


class ModelError(PerdureError):
    """A model gave no complete reply. The message goes into the log, so it must hold no key.

    Args:
        status: The HTTP status, if there was one.
        retry_after: Seconds that the provider asked to be left alone.
        transient: Whether another attempt may succeed. By default, for 408, 429 and 5xx.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retry_after: float | None = None,
        transient: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.transient = is_transient_status(status) if transient is None else transient


def is_transient_status(status: object) -> bool:
    return isinstance(status, int) and (status in (408, 429) or 500 <= status <= 599)


# Providers have no common code for it. These are the words of OpenAI, vLLM and OpenRouter;
# xAI; Anthropic and Bedrock; Gemini; DashScope; llama.cpp and Ollama.
_OVERFLOW = re.compile(
    "context[_ ]length[_ ]exceeded|maximum (context|prompt) length"
    "|exceeds the context (window|length)|(prompt|input) is too long|request_too_large"
    "|exceed context limit|input token count.{0,40} exceeds|range of input length"
    "|exceeds the available context size",
    re.IGNORECASE,
)


def is_overflow(error: Exception) -> bool:
    """Whether a model refused a request for its length."""
    return bool(_OVERFLOW.search(error_detail(error)))


@runtime_checkable
class Model(Protocol):
    """Any picklable object with this method. Create connections on first use, not before.

    If it has `options`, a `GenerateOptions`, they are the defaults under the agent's. If it has
    `full_name`, such as `acme:large`, the log and telemetry call it that and not by its class.
    """

    def stream(self, request: ModelRequest) -> AsyncIterator[ModelChunk] | Iterator[ModelChunk]:
        """Yield one reply, and raise if it is incomplete. A plain generator runs in a thread."""
        ...


def retry_after_in(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if 0 <= (seconds := float(headers.get(name, "")) / per_second) < math.inf:
                return seconds
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(mktime_tz(date) - time.time(), 0)
    return None
