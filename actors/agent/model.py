"""What perdure needs of a language model."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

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


@dataclass(frozen=True)
class ToolCallChunk:
    """More of a tool call. Chunks with the same `index` make up one call."""

    index: int
    name: str = ""
    """The whole name, on any one or more of the call's chunks."""
    arguments: str = ""
    """The next fragment of the arguments' JSON text."""


@runtime_checkable
class Model(Protocol):
    """Any picklable object with this method. Create connections on first use, not before."""

    def stream(self, request: ModelRequest) -> AsyncIterator[str | ToolCallChunk | Usage]:
        """Yield one reply. Raise if it is incomplete. An interrupt cancels the iteration."""
        ...
