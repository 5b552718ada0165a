"""Faults between the tables of any SQL store.

Each check is one statement, so that a writer's commit cannot fall in the middle of it.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from sqlalchemy import BigInteger, Executable, Table, func, or_, select, type_coerce

from perdure.eventstore.errors import StoreError
from perdure.eventstore.store import Damage, SessionKey
from perdure.eventstore.tables import checkpoints, events, logs, owner

MOST_NAMED = 1000  # by one check, whose findings are all in memory at once
RESTORE = "Restore the store from a backup."

Query = Callable[[Executable], Awaitable[Sequence[Any]]]


async def check_tables(query: Query) -> list[Damage]:
    found: list[Damage] = []
    for check in (_owner, _stray_events, _stray_checkpoints):
        try:
            found += capped(await check(query))
        except StoreError as error:
            found.append(Damage("store", str(error)))
    return found


def capped(found: list[Damage]) -> list[Damage]:
    if len(found) <= MOST_NAMED:
        return found
    more = f"There is more of this kind than the {MOST_NAMED:,} named. {RESTORE}"
    return [*found[:MOST_NAMED], Damage(found[-1].kind, more)]


async def _owner(query: Query) -> list[Damage]:
    [(rows,)] = await query(select(func.count()).select_from(owner))
    if rows == 1:
        return []
    return [Damage("store", f"{owner.name} has {rows} rows instead of one. {RESTORE}")]


async def _stray_events(query: Query) -> list[Damage]:
    """Those that no listing leads to: their log is gone or said to be empty, or they precede it."""
    seq = events.c.seq
    rows = await query(
        select(_raw_id(events), logs.c.agent, logs.c.session_id, func.min(seq), func.max(seq))
        .outerjoin_from(events, logs, logs.c.id == events.c.log_id)
        .where(or_(logs.c.id.is_(None), logs.c.head < 1, seq < 1))
        .group_by(events.c.log_id, logs.c.agent, logs.c.session_id)
        .limit(MOST_NAMED + 1)
    )
    return [
        Damage(
            "stray",
            f"Events {first} to {last} with log_id {log_id!r} belong to no log. {RESTORE}",
            None if agent is None else SessionKey(str(agent), str(id)),
        )
        for log_id, agent, id, first, last in rows
    ]


async def _stray_checkpoints(query: Query) -> list[Damage]:
    rows = await query(
        select(_raw_id(checkpoints))
        .outerjoin_from(checkpoints, logs, logs.c.id == checkpoints.c.log_id)
        .where(logs.c.id.is_(None))
        .limit(MOST_NAMED + 1)
    )
    return [
        Damage(
            "stray",
            f"The checkpoint with log_id {log_id!r} belongs to no log. "
            f"It is only a cache: delete its row from {checkpoints.name}.",
        )
        for (log_id,) in rows
    ]


def _raw_id(table: Table) -> Any:
    """As it is stored, since a damaged one may be no number."""
    return type_coerce(table.c.log_id, BigInteger)
