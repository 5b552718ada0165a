"""The benchmark turn on the OpenAI Agents SDK with `SQLiteSession`, which uses WAL and full syncs.

It stores no chunks and resumes nothing. Its tracing is off, so it contacts nothing.
"""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from agents import (
    Agent,
    Model,
    ModelResponse,
    Runner,
    SQLiteSession,
    Usage,
    function_tool,
    set_tracing_disabled,
)
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from benchmarks.workload import CHUNKS, TOOL_RESULT, Turn, wants_tool


@function_tool
async def lookup(topic: str) -> str:
    """Look a topic up."""
    return TOOL_RESULT


def output_for(items: Any) -> list[Any]:
    latest = next(item for item in reversed(items) if item.get("role") == "user")
    text = ResponseOutputText(type="output_text", text="".join(CHUNKS), annotations=[])
    id = str(len(items))
    reply = ResponseOutputMessage(
        type="message", id=id, role="assistant", status="completed", content=[text]
    )
    # Here a call is an item of its own, and elsewhere a part of its reply.
    messages = sum(item.get("type") != "function_call" for item in items)
    if not wants_tool(messages, latest["content"]):
        return [reply]
    call = ResponseFunctionToolCall(
        type="function_call", call_id=id, name="lookup", arguments='{"topic": "weather"}'
    )
    return [reply, call]


class Scripted(Model):
    async def get_response(
        self, system_instructions: Any, input: Any, *_: Any, **__: Any
    ) -> ModelResponse:
        return ModelResponse(output_for(input), Usage(), None)

    def stream_response(self, *_: Any, **__: Any) -> Any:
        raise TypeError("The benchmark does not stream: that is slower, and stores nothing more.")


@asynccontextmanager
async def system(store: str) -> AsyncIterator[Turn]:
    set_tracing_disabled(True)
    # A session opens a connection in every thread that it meets, and they all share one lock.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    agent = Agent("bench", model=Scripted(), tools=[lookup])
    sessions: dict[str, SQLiteSession] = {}

    async def turn(session: str, message: str) -> str:
        if session not in sessions:
            sessions[session] = SQLiteSession(session, store)
        return str((await Runner.run(agent, message, session=sessions[session])).final_output)

    try:
        yield turn
    finally:
        for each in sessions.values():
            each.close()
