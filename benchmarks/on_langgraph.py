"""The benchmark turn on LangGraph, synced at every step. It stores no chunks.

`usual` is the agent as LangGraph's documentation builds it: `MessagesState` and `ToolNode`. The
`bare` forms are as cheap as it gets: plain dictionaries for messages and a function for the tool,
with no schema or argument check. None goes through a LangChain model class.
"""

import operator
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Annotated, Any, TypedDict

import aiosqlite
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import StreamWriter

from benchmarks.workload import CHUNKS, TOOL_RESULT, Turn, wants_tool

PRAGMAS = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"


class State(TypedDict):
    messages: Annotated[list[dict[str, Any]], operator.add]


def model(state: State, writer: StreamWriter) -> State:
    messages = state["messages"]
    latest = next(message for message in reversed(messages) if message["role"] == "user")
    for chunk in CHUNKS:
        writer(chunk)
    reply: dict[str, Any] = {"role": "assistant", "content": "".join(CHUNKS)}
    if wants_tool(len(messages), latest["content"]):
        reply["tool_calls"] = [{"id": "1", "name": "lookup", "args": {"topic": "weather"}}]
    return {"messages": [reply]}


def lookup(state: State) -> State:
    return {"messages": [{"role": "tool", "tool_call_id": "1", "content": TOOL_RESULT}]}


def route(state: State) -> str:
    return "tools" if "tool_calls" in state["messages"][-1] else END


# An async graph would run plain functions in threads.
async def async_model(state: State, writer: StreamWriter) -> State:
    return model(state, writer)


async def async_lookup(state: State) -> State:
    return lookup(state)


async def async_route(state: State) -> str:
    return route(state)


def _graph(state: type, saver: Any, *functions: Any) -> Any:
    reason, act, choose = functions
    graph = StateGraph(state).add_node("model", reason).add_node("tools", act)
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", choose, ["tools", END])
    return graph.compile(checkpointer=saver)


def _arguments(session: str, message: str) -> dict[str, Any]:
    return {
        "input": {"messages": [{"role": "user", "content": message}]},
        "config": {"configurable": {"thread_id": session}},
        "durability": "sync",
    }


@asynccontextmanager
async def bare_async(store: Path) -> AsyncIterator[Turn]:
    async with aiosqlite.connect(store) as db:
        await db.executescript(PRAGMAS)
        graph = _graph(State, AsyncSqliteSaver(db), async_model, async_lookup, async_route)

        async def turn(session: str, message: str) -> str:
            state = await graph.ainvoke(**_arguments(session, message))
            return str(state["messages"][-1]["content"])

        yield turn


@asynccontextmanager
async def bare_blocking(store: Path) -> AsyncIterator[Turn]:
    with closing(sqlite3.connect(store, check_same_thread=False)) as db:
        db.executescript(PRAGMAS)
        graph = _graph(State, SqliteSaver(db), model, lookup, route)

        # One turn after another. The model takes no time, so threads have no waiting to overlap.
        async def turn(session: str, message: str) -> str:
            return str(graph.invoke(**_arguments(session, message))["messages"][-1]["content"])

        yield turn


@tool("lookup")
async def lookup_tool(topic: str) -> str:
    """Look a topic up."""
    return TOOL_RESULT


async def usual_model(state: MessagesState, writer: StreamWriter) -> MessagesState:
    messages = state["messages"]
    latest = next(message for message in reversed(messages) if message.type == "human")
    for chunk in CHUNKS:
        writer(chunk)
    call = {"id": str(len(messages)), "name": "lookup", "args": {"topic": "weather"}}
    calls = [call] if wants_tool(len(messages), latest.text) else []
    return {"messages": [AIMessage("".join(CHUNKS), tool_calls=calls)]}


async def usual_route(state: MessagesState) -> str:
    return tools_condition(state)


@asynccontextmanager
async def usual(store: Path) -> AsyncIterator[Turn]:
    async with aiosqlite.connect(store) as db:
        await db.executescript(PRAGMAS)
        saver = AsyncSqliteSaver(db)
        graph = _graph(MessagesState, saver, usual_model, ToolNode([lookup_tool]), usual_route)

        async def turn(session: str, message: str) -> str:
            return str((await graph.ainvoke(**_arguments(session, message)))["messages"][-1].text)

        yield turn
