"""The benchmark turn on DBOS: a workflow for each turn, and a step for each call.

A workflow returns only its turn's messages, and the history is a cache of these results. So
nothing is stored twice and a turn reads no history. A model call's chunks are one write to a
stream, where a write for each would be 38 commits more.
"""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from functools import partial

from dbos import DBOS, SetWorkflowID

from benchmarks.workload import CHUNKS, Plain, Turn, reply_to, request, tool_result

THREADS = 4

_turns: dict[str, int] = {}
_histories: dict[str, list[Plain]] = {}


def history_of(session: str) -> list[Plain]:
    if session not in _histories:
        messages, turns = [], 0
        while (past := DBOS.get_workflow_status(f"{session}/{turns}")) and past.output:
            messages, turns = messages + past.output, turns + 1
        _histories[session], _turns[session] = messages, turns
    return _histories[session]


@DBOS.step()
def model(session: str, new: list[Plain]) -> Plain:
    DBOS.write_stream("chunks", CHUNKS)
    return reply_to(history_of(session) + new)


@DBOS.step()
def lookup() -> Plain:
    return tool_result()


@DBOS.workflow()
def respond(session: str, message: str) -> list[Plain]:
    new: list[Plain] = [request(message)]
    while True:
        new.append(reply := model(session, new))
        if "tool_calls" not in reply:
            return new
        new.append(lookup())


def turn(session: str, message: str) -> str:
    history = history_of(session)
    with SetWorkflowID(f"{session}/{_turns[session]}"):
        history += respond(session, message)
    _turns[session] += 1
    return str(history[-1]["content"])


@asynccontextmanager
async def launched(url: str) -> AsyncIterator[Turn]:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "executor_id": str(os.getpid()),  # or a second process would recover the first's work
            "log_level": "ERROR",
            "db_engine_kwargs": {"pool_pre_ping": False},
        }
    )
    DBOS.launch()
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            yield partial(asyncio.get_running_loop().run_in_executor, pool, turn)
    finally:
        DBOS.destroy()


@asynccontextmanager
async def on_sqlite(store: str) -> AsyncIterator[Turn]:
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA journal_mode=WAL")  # DBOS does not, and the file remembers it
    async with launched(f"sqlite:///{store}") as turn:
        yield turn
