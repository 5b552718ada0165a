"""Scripted models, for tests and benchmarks."""

import copy
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from perdure.actors.agent import threads
from perdure.actors.agent.agent import Agent
from perdure.actors.agent.model import Model, ModelChunk, ModelRequest, ThinkingChunk, ToolCallChunk
from perdure.actors.agent.planning import Plan
from perdure.actors.errors import ConfigurationError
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


def with_models(family: list[Agent], models: Mapping[str, Model | str]) -> list[Agent]:
    """Copies of those agents whose models are replaced, and the others as they are."""
    named = {agent.name: agent for agent in family if not isinstance(agent.model, Plan)}
    if not (isinstance(models, Mapping) and models.keys() <= named.keys()):
        raise ConfigurationError(f"models is a dict with some of the keys {', '.join(named)}.")

    def replaced(agent: Agent) -> Agent:
        name = agent.name
        # A workspace's sub-agent is named PARENT.NAME, and by default has its parent's model.
        parent = named.get(name.rpartition(".")[0])
        if name not in models and parent and parent.model == agent.model:
            name = parent.name
        if name in models:
            agent = copy.copy(agent)
            agent.model, agent.fallback = models[name], ()
            if problem := agent._setting_problem():
                raise ConfigurationError(f"The agent {agent.name!r} {problem}.")
        return agent

    return list(map(replaced, family))
