"""The benchmark turn on LangGraph, synced at every step. It stores no chunks.

`usual` is the agent as LangGraph's documentation builds it: `MessagesState` and `ToolNode`. The
`bare` forms are as cheap as it gets: plain dictionaries in a `DeltaChannel`, and a function for
the tool, with no schema or argument check. None goes through a LangChain model class.
"""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Annotated, Any, TypedDict

import aiosqlite
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import StreamWriter
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.workload import (
    CHUNKS,
    TOOL_RESULT,
    Plain,
    Turn,
    reply_to,
    request,
    tool_result,
    wants_tool,
)

WRITES_PER_SNAPSHOT = 100
PRAGMAS = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"


def extend(messages: list[Plain], writes: Any) -> list[Plain]:
    return messages + [message for write in writes for message in write]


class State(TypedDict):
    messages: Annotated[list[Plain], DeltaChannel(extend, snapshot_frequency=WRITES_PER_SNAPSHOT)]


# Their state has no type of its own, or LangGraph would take its channels from that.
def model(state: Any, writer: StreamWriter) -> Any:
    for chunk in CHUNKS:
        writer(chunk)
    return {"messages": [reply_to(state["messages"])]}


def lookup(state: Any) -> Any:
    return {"messages": [tool_result()]}


def route(state: Any) -> str:
    return "tools" if "tool_calls" in state["messages"][-1] else END


# An async graph would run plain functions in threads.
async def async_model(state: Any, writer: StreamWriter) -> Any:
    return model(state, writer)


async def async_lookup(state: Any) -> Any:
    return lookup(state)


async def async_route(state: Any) -> str:
    return route(state)


def _graph(state: type, saver: Any, *functions: Any) -> Any:
    reason, act, choose = functions
    graph = StateGraph(state).add_node("model", reason).add_node("tools", act)
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", choose, ["tools", END])
    return graph.compile(checkpointer=saver)


def _arguments(session: str, message: object) -> dict[str, Any]:
    return {
        "input": {"messages": [message]},
        "config": {"configurable": {"thread_id": session}},
        "durability": "sync",
    }


@asynccontextmanager
async def bare_on_sqlite(store: str) -> AsyncIterator[Turn]:
    """Blocking, and one turn after another, which is faster here than async or threads."""
    with closing(sqlite3.connect(store, timeout=60, check_same_thread=False)) as db:
        db.executescript(PRAGMAS)
        graph = _graph(State, SqliteSaver(db), model, lookup, route)

        async def turn(session: str, message: str) -> str:
            state = graph.invoke(**_arguments(session, request(message)))
            return str(state["messages"][-1]["content"])

        yield turn


@asynccontextmanager
async def bare_on_postgres(url: str) -> AsyncIterator[Turn]:
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(url, kwargs=options, open=False) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        graph = _graph(State, saver, async_model, async_lookup, async_route)

        async def turn(session: str, message: str) -> str:
            state = await graph.ainvoke(**_arguments(session, request(message)))
            return str(state["messages"][-1]["content"])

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
async def usual(store: str) -> AsyncIterator[Turn]:
    async with aiosqlite.connect(store, timeout=60) as db:
        await db.executescript(PRAGMAS)
        saver = AsyncSqliteSaver(db)
        graph = _graph(MessagesState, saver, usual_model, ToolNode([lookup_tool]), usual_route)

        async def turn(session: str, message: str) -> str:
            state = await graph.ainvoke(**_arguments(session, HumanMessage(message)))
            return str(state["messages"][-1].text)

        yield turn
