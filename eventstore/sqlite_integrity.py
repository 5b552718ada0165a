"""Faults in a SQLite file: its pages and indexes, and values of the wrong type."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from sqlalchemy import Table, Text

from perdure.eventstore.integrity import MOST_NAMED, RESTORE, capped
from perdure.eventstore.store import Damage, SessionKey
from perdure.eventstore.tables import checkpoints, logs
from perdure.eventstore.threads import in_daemon_thread


async def check_file(path: Path) -> list[Damage]:
    # A large file takes minutes, which Ctrl-C should not wait for.
    return await asyncio.wrap_future(in_daemon_thread(lambda: _check_file(path)))


def _check_file(path: Path) -> list[Damage]:
    found: list[Damage] = []
    for check in (_pages, _logs, _checkpoints):
        named: list[Damage] = []
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
                # By default a text that is not UTF-8 would end the query, without naming its row.
                connection.text_factory = lambda raw: raw.decode(errors="surrogateescape")
                connection.row_factory = sqlite3.Row
                named.extend(islice(check(connection), MOST_NAMED + 1))
        except sqlite3.Error as error:
            named.append(Damage("store", f"SQLite cannot read all the file: {error}. {RESTORE}"))
        found += capped(named)
    return list(dict.fromkeys(found))


def _pages(connection: sqlite3.Connection) -> Iterator[Damage]:
    for (report,) in connection.execute("PRAGMA integrity_check"):
        for line in report.splitlines():
            if line != "ok" and not line.startswith("***"):
                yield Damage("store", f"SQLite's integrity check says: {line}. {RESTORE}")


def _logs(connection: sqlite3.Connection) -> Iterator[Damage]:
    for row in connection.execute("SELECT * FROM perdure_logs"):
        if names := _unreadable(logs, row):
            message = (
                f"Its row in {logs.name} has an unreadable {' and '.join(names)}, "
                f"so its events were not checked. {RESTORE}"
            )
            yield Damage("summary", message, _key(row))


def _checkpoints(connection: sqlite3.Connection) -> Iterator[Damage]:
    for row in connection.execute(
        "SELECT agent, session_id, perdure_checkpoints.* "
        "FROM perdure_checkpoints JOIN perdure_logs ON id = log_id"
    ):
        if _unreadable(checkpoints, row):
            yield Damage.of_checkpoint(_key(row), "is unreadable")


def _unreadable(table: Table, row: sqlite3.Row) -> list[str]:
    """SQLite lets any column hold any value, and these two tables have no checksum to show it."""
    names = []
    for column in table.columns:
        value = row[column.name]
        if value is None:
            fits = bool(column.nullable)
        elif isinstance(column.type, Text):
            fits = value == _readable(value)
        else:
            fits = isinstance(value, int)
        if not fits:
            names.append(column.name)
    return names


def _key(row: sqlite3.Row) -> SessionKey:
    return SessionKey(_readable(row["agent"]), _readable(row["session_id"]))


def _readable(value: object) -> str:
    return str(value).encode(errors="surrogateescape").decode(errors="replace")
