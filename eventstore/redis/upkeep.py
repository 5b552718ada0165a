"""Work over a whole store: its size, its hidden damage, and scrubbing the server's files."""

import asyncio
import logging
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from redis.exceptions import ResponseError

from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.redis.server import Server
from perdure.eventstore.redis.values import log_of, session_key
from perdure.eventstore.store import Damage

KEYS_PER_STEP = 500
SIZE_SAMPLES = 100  # of a key's elements, since counting them all would stall the server
REWRITE_SECONDS = 86_400
REWRITE_POLL_SECONDS = 0.05
RESTORE = "Restore the store from a backup."

_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")

logger = logging.getLogger("perdure")


async def _keys(server: Server) -> AsyncIterator[list[Any]]:
    cursor = None
    while cursor != 0:
        step = partial(server.client.scan, cursor or 0, f"{server.prefix}*", KEYS_PER_STEP)
        cursor, keys = await server.persist("read", step)
        yield keys


async def size(server: Server) -> int | None:
    """The server's estimate of the memory that the keys take."""

    async def measure(keys: list[str]) -> list[Any]:
        pipeline = server.client.pipeline(transaction=False)
        for key in keys:
            pipeline.memory_usage(key, SIZE_SAMPLES)
        return await pipeline.execute(raise_on_error=False)

    total = 0
    async for keys in _keys(server):
        sizes = await server.persist("read", partial(measure, keys))
        if any(isinstance(each, ResponseError) for each in sizes):
            return None  # MEMORY is not allowed
        total += sum(filter(None, sizes))
    return total


async def scrub(server: Server) -> None:
    """The append-only file and the snapshot hold what was deleted until they are written anew."""
    with server.explained("scrub"):
        try:
            # One that is under way may have begun before the delete.
            state = await _at_rest(server)
            if state["aof_enabled"]:
                await server.client.bgrewriteaof()
                _check(server, (await _at_rest(server))["aof_last_bgrewrite_status"])
            if state["rdb_saves"] or (await server.client.config_get("save")).get("save"):
                await server.client.bgsave(schedule=False)
                _check(server, (await _at_rest(server))["rdb_last_bgsave_status"])
        except ResponseError as error:
            logger.warning(
                "Deleted sessions stay in the files of %s until it next rewrites them. "
                "It refused to do so now: %s",
                server.name,
                error,
            )


async def _at_rest(server: Server) -> dict[str, Any]:
    async with asyncio.timeout(REWRITE_SECONDS):
        while any(map((state := await server.client.info("persistence")).get, _BUSY)):
            await asyncio.sleep(REWRITE_POLL_SECONDS)
    return state


def _check(server: Server, status: str) -> None:
    if status != "ok":
        raise StoreError(f"{server.name} could not rewrite its files. See its log, and its disk.")


async def hidden_damage(server: Server) -> list[Damage]:
    ids = set()
    async for keys in _keys(server):
        ids |= {key.removeprefix(server.prefix).partition(":")[2] for key in keys}
    with server.explained("read"):
        # A log that has lost all of its keys is still named here.
        changed = server.client.zscan_iter(f"{server.prefix}changes", count=KEYS_PER_STEP)
        ids |= {str(id) async for id, _ in changed}
    ordered = sorted(ids - {""})
    found: list[Damage | None] = []
    for start in range(0, len(ordered), KEYS_PER_STEP):
        page = ordered[start : start + KEYS_PER_STEP]
        found += map(_fault, page, await server.read("audit", page))
    return list(filter(None, found))


def _fault(id: str, audit: Any) -> Damage | None:
    if isinstance(audit, ResponseError):
        return Damage("store", f"A key of the log {id}, or an index, has the wrong type. {RESTORE}")
    if not audit[0]:
        gone = f"The log {id} is gone, but not its events or its place in an index. {RESTORE}"
        return Damage("stray", gone) if audit[1] else None
    fields, events, typed, indexed, due = audit
    try:
        log = log_of(fields)
    except DamagedLogError as error:
        return Damage("summary", str(error), session_key(fields[1]))
    if events and not log.head:
        return Damage("stray", f"The log {id} is said to be empty, but has events. {RESTORE}")
    if not indexed or typed < events or (due and float(due)) != log.summary.wake_at:
        return Damage("store", f"An index has lost track of the log {id}. {RESTORE}", log.key)
    return None
