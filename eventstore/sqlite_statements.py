"""What a turn runs on SQLite. Each write is in a transaction that no other writer overlaps."""

from collections.abc import Iterable
from typing import Any, cast

import aiosqlite
from sqlalchemy import bindparam, insert, update
from sqlalchemy.ext.asyncio import AsyncConnection

from perdure.eventstore.errors import taken_over
from perdure.eventstore.events import new_log_id, now_ms
from perdure.eventstore.sql import GENERATION, LOGS_BY_KEY, Activation, key_lists, log_info, log_row
from perdure.eventstore.store import Append, LogInfo, SessionKey, Summary
from perdure.eventstore.tables import logs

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
_FIND_EVENTS = """
    WITH wanted (log_id, key) AS (VALUES {pairs})
    SELECT log_id, seq, type, version, at, turn_id, run_id, key, data, checksum
    FROM wanted CROSS JOIN perdure_events USING (log_id, key)"""


class RefusedError(Exception):
    """Rolls back a transaction in which some append failed its fence."""


def driver_of(connection: AsyncConnection) -> aiosqlite.Connection:
    assert connection.sync_connection is not None
    return cast(aiosqlite.Connection, connection.sync_connection.connection.driver_connection)


async def activate_all(
    connection: AsyncConnection, batch: list[Activation]
) -> list[LogInfo | Exception]:
    current = await connection.scalar(GENERATION)
    rows = await connection.execute(LOGS_BY_KEY, key_lists([key for key, _ in batch]))
    stored = {log.key: log for log in map(log_info, rows)}
    raised: dict[SessionKey, LogInfo] = {}
    results: list[LogInfo | Exception] = []
    for key, generation in batch:
        if generation != current:
            results.append(taken_over())
            continue
        log = raised.get(key) or stored.get(key)
        log = log or LogInfo(key, new_log_id(), 0, 0, now_ms(), Summary())
        raised[key] = log._replace(epoch=log.epoch + 1)
        results.append(raised[key])
    if new := [log_row(log) for key, log in raised.items() if key not in stored]:
        await connection.execute(insert(logs), new)
    if old := [
        {"log_id": log.id, "epoch": log.epoch} for key, log in raised.items() if key in stored
    ]:
        await connection.execute(update(logs).where(logs.c.id == bindparam("log_id")), old)
    return results


async def append_all(connection: AsyncConnection, batch: list[Append]) -> None:
    driver = driver_of(connection)
    heads = []
    rows = []
    for (log_id, epoch, generation), expected, records, summary, _ in batch:
        log = int(log_id, 16)
        last = records[-1]
        heads.append((last.seq, last.at, *summary, log, epoch, expected, generation))
        rows += [(log, *record, record.checksum()) for record in records]
    if (await driver.executemany(_ADVANCE_HEAD, heads)).rowcount != len(batch):
        raise RefusedError
    await driver.executemany(_INSERT_EVENT, rows)
    if saved := [(int(a.fence.log_id, 16), *a.checkpoint) for a in batch if a.checkpoint]:
        await driver.executemany(_SAVE_CHECKPOINT, saved)


async def rows_with_keys(
    connection: AsyncConnection, wanted: list[tuple[int, str]]
) -> Iterable[Any]:
    query = _FIND_EVENTS.format(pairs=", ".join(["(?, ?)"] * len(wanted)))
    values = [value for pair in wanted for value in pair]
    return await driver_of(connection).execute_fetchall(query, values)
