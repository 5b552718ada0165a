"""Deleting a log and its descendants, which takes several commits and has to survive a crash."""

import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from perdure.actors import notices
from perdure.actors.supervisor.pool import Pool
from perdure.eventstore.errors import FencedError
from perdure.eventstore.store import (
    EventStore,
    Fence,
    LogInfo,
    SessionKey,
    current_log,
    notes_under,
)
from perdure.projections.descendants import children_of
from perdure.projections.family import child_id

NOTE = "erasing:"  # and a log's id. It holds the log's key, and then its children's.


class Eraser:
    def __init__(
        self,
        store: EventStore,
        generation: int,
        pool: Pool,
        agents: Callable[[], Iterable[str]],
        rescue: Callable[[LogInfo], Awaitable[None]],
    ) -> None:
        self._store = store
        self._generation = generation
        self._pool = pool
        self._agents = agents
        self._rescue = rescue
        self.unfinished = True  # for all it knows of an earlier supervisor

    async def erase(self, log: LogInfo) -> None:
        """The parent goes first, or it would make its children anew."""
        children = [each.key for each in await children_of(self._store, log)]
        has_family = children or log.summary.status == "running"
        await self._rescue(log)
        await notices.announce(self._store, log.key, log.id)
        try:
            if has_family:
                await self._store.write_notes({NOTE + log.id: json.dumps([log.key, *children])})
            await self._store.delete(Fence(log.id, log.epoch, self._generation))
            if has_family:
                await self._erase_children(log.key, log.id, children)
            else:
                await self._pool.discard(log.key, log.id)
        except BaseException:
            self.unfinished = True
            raise

    async def finish(self) -> None:
        """Erase the children of each log whose own deletion was committed.

        The note of a deletion that failed stays, since that may yet be committed.
        """
        self.unfinished = False
        try:
            async for name, keys in notes_under(self._store, NOTE):
                self.unfinished = True
                key, *children = [SessionKey(*each) for each in json.loads(keys)]
                if not await current_log(self._store, key, log_id := name.removeprefix(NOTE)):
                    await self._erase_children(key, log_id, children)
        except BaseException:
            self.unfinished = True
            raise

    async def _erase_children(self, key: SessionKey, log_id: str, known: list[SessionKey]) -> None:
        await self._pool.discard(key, log_id)
        for child in dict.fromkeys([*known, *[each async for each in self._born_of(log_id)]]):
            while current := await self._store.describe(child):
                with contextlib.suppress(FencedError):
                    await self.erase(current)
        await self._store.write_notes({NOTE + log_id: None})

    async def _born_of(self, log_id: str) -> AsyncIterator[SessionKey]:
        """A running parent may have started more since its log was read."""
        prefix = child_id(log_id, "")
        for agent in self._agents():
            after = SessionKey(agent, prefix)
            while page := await self._store.sessions(agent=agent, after=after):
                for log in page:
                    if log.key.id.startswith(prefix):
                        yield log.key
                if not (after := page[-1].key).id.startswith(prefix):
                    break
