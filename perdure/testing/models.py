"""Scripted models, for tests and benchmarks."""

import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from perdure.actors.agent import threads
from perdure.actors.agent.model import ModelChunk, ModelRequest, ThinkingChunk, ToolCallChunk
from perdure.projections.messages import Message, Usage


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    """A string is sent as it is, valid JSON or not."""


Piece = str | ThinkingChunk | ToolCall | Usage


class FunctionModel:
    """A model whose reply is whatever a generator, async or not, yields given the messages.

    It runs in the agent's actor, so it cannot change the test's variables.
    """

    def __init__(
        self, fn: Callable[[Sequence[Message]], AsyncIterator[Piece] | Iterator[Piece]]
    ) -> None:
        self._fn = fn

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelChunk]:
        calls = 0
        async with aclosing(threads.iterate(self._fn, request.messages)) as pieces:
            async for piece in pieces:
                if isinstance(piece, ToolCall):
                    given = piece.arguments
                    raw = given if isinstance(given, str) else json.dumps(dict(given))
                    yield ToolCallChunk(calls, piece.name, raw)
                    calls += 1
                else:
                    yield piece
