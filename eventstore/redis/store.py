"""The store contract on Redis. Each operation is one script, and so is each group of them."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from perdure.eventstore.batching import Batcher, chars_of
from perdure.eventstore.errors import (
    ConflictError,
    FencedError,
    LogDeletedError,
    StoreError,
    taken_over,
)
from perdure.eventstore.events import Record, new_log_id, now_ms
from perdure.eventstore.redis import fitness, presence, upkeep, values
from perdure.eventstore.redis.server import FORMAT, Server
from perdure.eventstore.store import (
    PAGE,
    Append,
    Change,
    Checkpoint,
    Damage,
    EventStore,
    Fence,
    LogInfo,
    Owner,
    SessionKey,
    Summary,
    check_numbering,
)

ITEMS_PER_SCRIPT = 128  # the server does nothing else meanwhile
LAST_SEQ = 2**63 - 1


class RedisStore(EventStore):
    local = False

    def __init__(self, url: str) -> None:
        self.url = url
        self._server = Server(url)
        self._owners = f"{self._server.channels}owner:"
        self._hold: presence.Presence | None = None
        self._locks = presence.NamedLocks(self._server)
        self._appends = self._batcher("append", "write to")
        self._activations = self._batcher("activate", "write to")
        self._descriptions = self._batcher("describe", "read")
        self._finds = self._batcher("find", "read")

    def _batcher(self, operation: str, action: str) -> Batcher[object, Any]:
        server = self._server
        run = {"append": server.grow, "activate": server.write}.get(operation, server.read)

        async def run_all(items: list[object]) -> list[Any]:
            return [
                server.explain(action, each) if isinstance(each, Exception) else each
                for each in await run(operation, items)
            ]

        return Batcher(run_all, ITEMS_PER_SCRIPT)

    async def open(self, *, create: bool) -> None:
        server = self._server
        await fitness.check_server(server, writing=create)
        if (found := await server.read("format")) is None and create:
            await server.write("create")
            found = await server.read("format")
        where = f"{self.name} under the prefix {server.prefix[:-1]}"
        if found is None and not create:
            raise StoreError(f"There is no store in {where}. Check the URL.")
        if found is None or not found.isdecimal():
            raise StoreError(
                f"The keys in {where} are another program's, or a store's that has lost some. "
                "Choose another ?prefix=, or restore the store from a backup."
            )
        if int(found) != FORMAT:
            raise StoreError(
                f"{self.name} was written by a newer perdure (format {found}; this release knows "
                f"{FORMAT}). Upgrade perdure to open it."
            )
        if create:
            await fitness.warn_of_losses(server)

    async def activate(self, key: SessionKey, generation: int) -> LogInfo:
        reply = await self._activations.submit(
            {
                "session": values.session_name(key),
                "generation": str(generation),
                "id": new_log_id(),
                "summary": values.summary_text(now_ms(), Summary()),
            }
        )
        if reply == "taken over":
            raise taken_over()
        return values.log_of(reply)

    async def append(self, append: Append) -> int:
        fence, expected, records, summary, checkpoint = append
        check_numbering(records, expected)
        growth = values.growth(records, records[-1].at, summary, checkpoint)
        item = {**values.fence_fields(fence), "expected": str(expected), **growth}
        _check_fence(fence, reply := await self._appends.submit(item, chars_of(append)))
        if reply != "done":
            raise ConflictError(f"Log {fence.log_id} ends at event {reply}, not {expected}.")
        return self._appends.latest_size

    async def delete(self, fence: Fence) -> None:
        _check_fence(fence, await self._server.write("delete", values.fence_fields(fence)))

    async def insert(
        self,
        log: LogInfo,
        records: Sequence[Record],
        checkpoint: Checkpoint | None = None,
        *,
        replace: bool = False,
    ) -> None:
        check_numbering(records, max(log.head - len(records), 0))
        new = {
            "id": log.id,
            "session": values.session_name(log.key),
            "epoch": str(log.epoch),
            "replace": replace,
            "attempt": secrets.token_hex(8),
            **values.growth(records, log.updated_at, log.summary, checkpoint),
        }
        if rival := await self._server.grow("insert", new):
            raise ConflictError(f"The store already has {'/'.join(values.session_key(rival))}.")

    async def describe(self, key: SessionKey) -> LogInfo | None:
        fields = await self._descriptions.submit(values.session_name(key))
        return values.log_of(fields) if fields else None

    async def read(
        self,
        log_id: str,
        *,
        after: int = 0,
        through: int | None = None,
        limit: int = PAGE,
        backward: bool = False,
        types: Collection[str] | None = None,
    ) -> list[Record]:
        first, last = max(after, 0) + 1, LAST_SEQ if through is None else min(through, LAST_SEQ)
        if first > last or limit < 1:
            return []
        page = {
            "id": log_id,
            "first": str(first),
            "last": str(last),
            "limit": str(limit),
            "backward": backward,
            "types": list(set(types or ())),
        }
        entries = await self._server.read("read" if types is None else "read_types", page)
        return [values.record_of(entry) for entry in entries]

    async def find(self, log_id: str, key: str) -> Record | None:
        entry = await self._finds.submit((log_id, key))
        return values.record_of(entry) if entry else None

    async def checkpoint(self, log_id: str) -> Checkpoint | None:
        return values.checkpoint_of(await self._server.read("checkpoint", log_id))

    async def sessions(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        after: SessionKey | None = None,
        limit: int = 100,
    ) -> list[LogInfo]:
        start = "" if agent is None else values.session_name(SessionKey(agent, ""))
        page = _page(start, after and values.session_name(after), limit)
        if user is not None:
            page["user"] = values.user_name(user)
        return [values.log_of(fields) for fields in await self._server.read("sessions", page)]

    async def due(self, now: int) -> list[SessionKey]:
        return [values.session_key(name) for name in await self._server.read("due", str(now))]

    async def changes(self, after: int, limit: int = 100) -> list[Change]:
        found = await self._server.read("changes", {"after": str(after), "limit": limit})
        return [Change(int(float(stamp)), values.log_of(fields)) for stamp, fields in found]

    async def notes(self, names: Collection[str]) -> dict[str, str]:
        found = zip(names, await self._server.read("notes", list(names)), strict=True)
        return {name: value for name, value in found if value is not None}

    async def note_names(self, prefix: str, *, after: str = "", limit: int = 100) -> list[str]:
        return list(await self._server.read("note_names", _page(prefix, after, limit)))

    async def write_notes(self, notes: Mapping[str, str | None]) -> None:
        await self._server.write("write_notes", dict(notes))

    def ownership_lock(self) -> AbstractAsyncContextManager[None]:
        return presence.ownership_lock(self._server)

    def lock(self, name: str) -> AbstractAsyncContextManager[None]:  # type: ignore[override]
        return self._locks.hold(name)

    async def owner(self) -> Owner:
        generation, holder, listeners = await self._server.read("owner", self._owners)
        return Owner(int(generation), holder, listeners > 0)

    async def claim(self, holder: str) -> int:
        claim = {"holder": holder, "attempt": secrets.token_hex(8)}
        return int(await self._server.write("claim", claim))

    async def hold(self, generation: int) -> None:
        await self.release()
        await (hold := presence.Presence(self._server, f"{self._owners}{generation}")).begin()
        self._hold = hold

    async def release(self) -> None:
        hold, self._hold = self._hold, None
        if hold is not None:
            await hold.end()

    async def size(self) -> int | None:
        return await upkeep.size(self._server)

    async def scrub(self) -> None:
        await upkeep.scrub(self._server)

    async def hidden_damage(self) -> list[Damage]:
        return await upkeep.hidden_damage(self._server)

    async def close(self) -> None:
        for batcher in (self._appends, self._activations, self._descriptions, self._finds):
            await batcher.finish()
        await self._locks.close()
        await self.release()
        await self._server.close()


def _page(start: str, after: str | None, limit: int) -> dict[str, Any]:
    """Of the names that begin with `start`."""
    page = {"start": start, "limit": limit}
    return page if after is None or after < start else {**page, "after": after}


def _check_fence(fence: Fence, reply: str) -> None:
    if reply == "taken over":
        raise taken_over()
    if reply == "deleted":
        raise LogDeletedError(f"Log {fence.log_id} was deleted.")
    if reply == "fenced":
        raise FencedError(f"Log {fence.log_id} has a newer writer.")
