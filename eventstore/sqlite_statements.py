"""What a turn runs on SQLite. Each write is in a transaction that no other writer overlaps."""

from collections.abc import Collection
from sqlite3 import Connection
from typing import Any

from perdure.eventstore.errors import taken_over
from perdure.eventstore.events import new_log_id, now_ms
from perdure.eventstore.sql import LOG_COLUMNS, Activation, plain_log_info
from perdure.eventstore.store import Append, LogInfo, SessionKey, Summary

_ACTIVATE = """
    INSERT INTO perdure_logs (agent, session_id, id, epoch, head, updated_at, status, title, stamp)
    SELECT ?, ?, ?, 1, 0, ?, ?, '', 0 FROM perdure_owner WHERE generation = ?
    ON CONFLICT (agent, session_id) DO UPDATE SET epoch = epoch + 1"""
_DESCRIBE = f"SELECT {LOG_COLUMNS} FROM perdure_logs WHERE agent = ? AND session_id = ?"
# The fence is this one's WHERE clause, so a commit needs no read before its writes.
_ADVANCE_HEAD = """
    UPDATE perdure_logs
    SET head = ?, updated_at = ?, status = ?, title = ?, user_id = ?, wake_at = ?, stamp = NULL
    WHERE id = ? AND epoch = ? AND head = ? AND (SELECT generation FROM perdure_owner) = ?"""
_INSERT_EVENT = """
    INSERT INTO perdure_events
    (log_id, seq, type, version, at, turn_id, run_id, key, data, checksum)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
_SAVE_CHECKPOINT = """
    INSERT INTO perdure_checkpoints (log_id, seq, version, data) VALUES (?, ?, ?, ?)
    ON CONFLICT (log_id)
    DO UPDATE SET seq = excluded.seq, version = excluded.version, data = excluded.data"""
_READ_EVENTS = """
    SELECT log_id, seq, type, version, at, turn_id, run_id, key, data, checksum FROM perdure_events
    WHERE log_id = ? AND seq > ? AND seq <= ? {of_types} ORDER BY seq {order} LIMIT ?"""
_FIND_EVENTS = """
    WITH wanted (log_id, key) AS (VALUES {pairs})
    SELECT log_id, seq, type, version, at, turn_id, run_id, key, data, checksum
    FROM wanted CROSS JOIN perdure_events USING (log_id, key)"""


class RefusedError(Exception):
    """Rolls back a transaction in which some append failed its fence."""


def activate_all(db: Connection, batch: list[Activation]) -> list[LogInfo | Exception]:
    def activate(key: SessionKey, generation: int) -> LogInfo | None:
        new = (*key, int(new_log_id(), 16), now_ms(), Summary().status, generation)
        return _describe(db, key) if db.execute(_ACTIVATE, new).rowcount else None

    return [activate(*each) or taken_over() for each in batch]


def describe_all(db: Connection, keys: list[SessionKey]) -> list[LogInfo | None]:
    return [_describe(db, key) for key in keys]


def _describe(db: Connection, key: SessionKey) -> LogInfo | None:
    return next(map(plain_log_info, db.execute(_DESCRIBE, key).fetchall()), None)


def append_all(db: Connection, batch: list[Append]) -> None:
    heads = []
    rows = []
    for (log_id, epoch, generation), expected, records, summary, _ in batch:
        log = int(log_id, 16)
        last = records[-1]
        heads.append((last.seq, last.at, *summary, log, epoch, expected, generation))
        rows += [(log, *record, record.checksum()) for record in records]
    if db.executemany(_ADVANCE_HEAD, heads).rowcount != len(batch):
        raise RefusedError
    db.executemany(_INSERT_EVENT, rows)
    if saved := [(int(a.fence.log_id, 16), *a.checkpoint) for a in batch if a.checkpoint]:
        db.executemany(_SAVE_CHECKPOINT, saved)


def rows_between(
    db: Connection,
    bounds: tuple[int, ...],
    limit: int,
    backward: bool,
    types: Collection[str] | None,
) -> list[Any]:
    of_types = "" if types is None else f"AND type IN ({', '.join('?' * len(types))})"
    query = _READ_EVENTS.format(of_types=of_types, order="DESC" if backward else "")
    return db.execute(query, (*bounds, *(types or ()), limit)).fetchall()


def rows_with_keys(db: Connection, wanted: list[tuple[int, str]]) -> list[Any]:
    query = _FIND_EVENTS.format(pairs=", ".join(["(?, ?)"] * len(wanted)))
    return db.execute(query, [value for pair in wanted for value in pair]).fetchall()
