"""What a run leaves behind, by session: the log, the client's journal and the agent's records."""

import asyncio
import json
import sqlite3
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos import journal


class Event(NamedTuple):
    seq: int
    type: str
    version: int
    at: int
    turn: str | None
    run: str | None
    key: str | None
    payload: dict


@dataclass
class Session:
    log_id: str = ""
    head: int = 0
    log: list[Event] = field(default_factory=list)
    journal: list[dict] = field(default_factory=list)
    ledger: list[dict] = field(default_factory=list)
    contexts: list[list] = field(default_factory=list)
    children: dict[str, "Session"] = field(default_factory=dict)

    @property
    def is_child(self):
        return bool(self.log) and "parent" in self.log[0].payload

    def events(self, type, **fields):
        return [
            event
            for event in self.log
            if event.type == type and all(event.payload.get(f) == fields[f] for f in fields)
        ]

    def entries(self, *kinds):
        return [entry for entry in self.journal if entry["kind"] in kinds]

    def commands(self):
        return {entry["command"]["id"]: entry["command"] for entry in self.entries("sent")}


def text_of(holder):
    """The text of a message, a chunk or an item, or the output of its tool."""
    blocks = [part for block in holder["content"] for part in block.get("output", [block])]
    return "".join(block.get("text", "") for block in blocks)


def query(folder, sql, *parameters):
    if (database := folder / journal.DATABASE).exists():
        with ThreadPoolExecutor(1) as thread:  # the caller's may have a loop
            asking = _query_postgres(database.read_text(), sql.replace("?", "$"), parameters)
            return thread.submit(asyncio.run, asking).result()
    # Read-only and short-lived, so that recovering the file after a kill is left to perdure.
    uri = f"{(folder / journal.STORE).resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True, timeout=60)) as connection:
        return connection.execute(sql, parameters).fetchall()


async def _query_postgres(url, sql, parameters):
    import asyncpg

    async with asyncio.timeout(60):
        while True:  # it may be restarting
            with suppress(OSError, asyncpg.PostgresConnectionError, asyncpg.CannotConnectNowError):
                connection = await asyncpg.connect(url, ssl=False)
                try:
                    return list(map(tuple, await connection.fetch(sql, *parameters)))
                finally:
                    connection.terminate()
            await asyncio.sleep(0.05)


def load(folder):
    sessions = defaultdict(Session)
    names = {}
    for id, name, head in query(folder, "SELECT id, session_id, head FROM perdure_logs"):
        names[id] = name
        sessions[name] = Session(f"{id:016x}", head)
    columns = "log_id, seq, type, version, at, turn_id, run_id, key, data"
    for id, *envelope, data in query(folder, f"SELECT {columns} FROM perdure_events ORDER BY 1, 2"):
        sessions[names.get(id, f"log {id:016x}")].log.append(Event(*envelope, json.loads(data)))
    for path in (folder / journal.JOURNALS).iterdir():
        sessions[path.stem].journal = journal.read(path)
    zombies = {pid for line in journal.read(folder / journal.ZOMBIES) for pid in line["pids"]}
    for line in journal.read(folder / journal.LEDGER):
        sessions[line["session"]].ledger.append(line | {"zombie": line["pid"] in zombies})
    aliases = {}
    for name, child in [each for each in sessions.items() if each[1].is_child]:
        sessions[child.log[0].payload["parent"]["sessionId"]].children[name] = child
        for event in child.events("input/received"):
            aliases[json.loads(text_of(event.payload["message"]))["session"]] = name
    for line in journal.read(folder / journal.CONTEXTS):
        sessions[aliases.get(line["session"], line["session"])].contexts.append(line["messages"])
    return dict(sessions)
