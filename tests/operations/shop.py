"""An agent that makes each kind of session, and ways to look into and damage a store."""

import asyncio
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from perdure import Agent, tool
from perdure.eventstore.opening import open_store
from perdure.operations.logs import every_log, read_whole
from perdure.stores import LogInfo, Record, SessionKey, Summary, new_log_id
from perdure.testing import FunctionModel, ToolCall
from perdure.verification import Tally, verify

SECRET = "the-vault-code-is-4711"
PICTURE = b"\x89PNG" + bytes(range(256)) * 40
DAY = 86_400_000


@tool(approval=True)
def refund(amount: int) -> str:
    return f"Refunded {amount}."


async def replies(messages):
    last = messages[-1]
    if last.text == "refund":
        yield ToolCall("refund", {"amount": 5})
    elif last.text == "hang":
        await asyncio.Event().wait()
    elif last.text == "recall":
        yield " ".join(each.text for each in messages[:-1] if each.role == "user")
    else:
        yield f"Heard: {last.text}"


SHOP = Agent("shop", model=FunctionModel(replies), tools=[refund])


def with_store(location, work, codec=None, create=False):
    async def run():
        store = await open_store(location, create=create, codec=codec)
        try:
            return await work(store)
        finally:
            await store.close()

    return asyncio.run(run())


def contents(location, codec=None):
    """By session id, all that a backup must keep."""

    async def read(store):
        logs = [await read_whole(store, log) async for log in every_log(store, [], None)]
        return {log.info.key.id: log._replace(info=log.info._replace(epoch=0)) for log in logs}

    return with_store(location, read, codec)


def faults(location, codec=None):
    async def check(store):
        return [damage async for damage in verify(store, Tally())]

    return with_store(location, check, codec)


def plant(location, **times):
    """For each id, a finished session with an event at each of these times."""

    async def insert(store):
        for id, ats in times.items():
            key, summary = SessionKey("shop", id), Summary("completed")
            log = LogInfo(key, new_log_id(), 1, len(ats), ats[-1], summary)
            await store.insert(log, [record(seq, at) for seq, at in enumerate(ats, 1)])

    with_store(location, insert, create=True)


def record(seq, at=1):
    return Record(seq, "test/noted", 1, at, None, None, None, f'{{"n":{seq}}}')


def sql(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def spoil(path, id, seq=3):
    log = "(SELECT id FROM perdure_logs WHERE session_id = ?)"
    sql(path, f"UPDATE perdure_events SET at = at + 1 WHERE log_id = {log} AND seq = ?", id, seq)


def bytes_of(store):
    """Of all its files. Closing one of them here would drop this process's SQLite locks on it."""
    files = [each for each in Path(store).parent.glob(f"{Path(store).name}*") if each.is_file()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def named(report):
    return [problem.id for problem in report.problems]
