"""Scripted models, for tests and benchmarks."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from perdure.actors.agent.model import ModelRequest, ToolCallChunk
from perdure.projections.messages import Message, Usage

__all__ = ["FunctionModel", "ToolCall"]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    """A string is sent as it is, valid JSON or not."""


class FunctionModel:
    """A model whose reply is whatever an async generator yields, given the messages.

    It runs in the agent's actor, so it cannot change the test's variables.
    """

    def __init__(
        self, fn: Callable[[Sequence[Message]], AsyncIterator[str | ToolCall | Usage]]
    ) -> None:
        self._fn = fn

    async def stream(self, request: ModelRequest) -> AsyncIterator[str | ToolCallChunk | Usage]:
        calls = 0
        pieces = self._fn(request.messages)
        if not isinstance(pieces, AsyncGenerator):
            raise TypeError("FunctionModel takes an async generator: an `async def` that yields.")
        async with aclosing(pieces):
            async for piece in pieces:
                if isinstance(piece, ToolCall):
                    given = piece.arguments
                    raw = given if isinstance(given, str) else json.dumps(dict(given))
                    yield ToolCallChunk(calls, piece.name, raw)
                    calls += 1
                else:
                    yield piece
