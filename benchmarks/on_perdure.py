"""The benchmark turn on perdure: its defaults, its public API, and every chunk durable."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.workload import CHUNKS, TOOL_RESULT, Turn, wants_tool
from perdure import Agent, AsyncRuntime, Message
from perdure.testing import FunctionModel, ToolCall


async def lookup(topic: str) -> str:
    """Look a topic up."""
    return TOOL_RESULT


async def model(messages: Sequence[Message]) -> AsyncIterator[str | ToolCall]:
    latest = next(message for message in reversed(messages) if message.role == "user")
    for chunk in CHUNKS:
        yield chunk
    if wants_tool(len(messages), latest.text):
        yield ToolCall("lookup", {"topic": "weather"})


agent = Agent("bench", model=FunctionModel(model), tools=[lookup])


def turn_on(runtime: AsyncRuntime, agent: Agent) -> Turn:
    async def turn(session: str, message: str) -> str:
        return (await runtime.session(agent, session).call(message)).text

    return turn


@asynccontextmanager
async def system(store: str | Path) -> AsyncIterator[Turn]:
    async with AsyncRuntime([agent], store=store) as runtime:
        yield turn_on(runtime, agent)
