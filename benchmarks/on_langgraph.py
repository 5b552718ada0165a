"""The benchmark turn on LangGraph, synced at every step. It stores no chunks.

It gets its cheapest form: two nodes, plain dictionaries for messages, and no LangChain model or
tool classes. Both of its SQLite savers are measured.
"""

import operator
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Annotated, Any, TypedDict

import aiosqlite
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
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
    return "lookup" if "tool_calls" in state["messages"][-1] else END


# An async graph would run plain functions in threads.
async def async_model(state: State, writer: StreamWriter) -> State:
    return model(state, writer)


async def async_lookup(state: State) -> State:
    return lookup(state)


async def async_route(state: State) -> str:
    return route(state)


def _graph(saver: Any, *functions: Callable[..., Any]) -> Any:
    reason, act, choose = functions
    graph = StateGraph(State).add_node("model", reason).add_node("lookup", act)
    graph.add_edge(START, "model").add_edge("lookup", "model")
    graph.add_conditional_edges("model", choose, ["lookup", END])
    return graph.compile(checkpointer=saver)


def _arguments(session: str, message: str) -> dict[str, Any]:
    return {
        "input": {"messages": [{"role": "user", "content": message}]},
        "config": {"configurable": {"thread_id": session}},
        "durability": "sync",
    }


@asynccontextmanager
async def async_saver(store: Path) -> AsyncIterator[Turn]:
    async with aiosqlite.connect(store) as db:
        await db.executescript(PRAGMAS)
        graph = _graph(AsyncSqliteSaver(db), async_model, async_lookup, async_route)

        async def turn(session: str, message: str) -> str:
            state = await graph.ainvoke(**_arguments(session, message))
            return str(state["messages"][-1]["content"])

        yield turn


@asynccontextmanager
async def blocking_saver(store: Path) -> AsyncIterator[Turn]:
    with closing(sqlite3.connect(store, check_same_thread=False)) as db:
        db.executescript(PRAGMAS)
        graph = _graph(SqliteSaver(db), model, lookup, route)

        # One turn after another. The model takes no time, so threads have no waiting to overlap.
        async def turn(session: str, message: str) -> str:
            return str(graph.invoke(**_arguments(session, message))["messages"][-1]["content"])

        yield turn
