"""Making what a capability keeps outside the log follow forks and deletions."""

import asyncio
import contextlib
import logging
import time
from abc import ABC, abstractmethod
from typing import Any

from perdure.actors import limits, tidings
from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Bundle, Capability, state_in
from perdure.actors.text import describe_error
from perdure.eventstore.store import EventStore, LogInfo

POLL_SECONDS = 1
RETRY_SECONDS = 60
TIDY_SECONDS = 3600

logger = logging.getLogger("perdure")


class Keeper(Capability, ABC):
    """Each of these may be called again, and by several processes at once."""

    @abstractmethod
    async def _forked(self, store: EventStore, fork: LogInfo, source: str, state: Any) -> None:
        """`source` is a log's id, and `state` this capability's in the fork."""

    @abstractmethod
    async def _deleted(self, store: EventStore, log_id: str) -> None: ...

    @abstractmethod
    async def _tidy(self, store: EventStore) -> None:
        """Remove what this machine still has of sessions that another has seen deleted."""


class Keeping:
    def __init__(self, agent: Agent, store: EventStore) -> None:
        self._agent = agent.name
        self._store = store
        self._keepers = [
            (bundle.capability, bundle)
            for bundle in agent._bundle.all()
            if isinstance(bundle.capability, Keeper)
        ]
        self._task = asyncio.create_task(self._keep_up()) if self._keepers else None

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            with contextlib.suppress(Exception):  # the notes stay for the next process
                await asyncio.wait_for(self._read(), limits.CLOSE_SECONDS / 2)

    async def _keep_up(self) -> None:
        tidy_at = 0.0
        while True:
            try:
                if due := time.monotonic() >= tidy_at:
                    await tidings.subscribe(self._store, self._agent)
                await self._read()
                if due:
                    for keeper, _ in self._keepers:
                        await keeper._tidy(self._store)
                    tidy_at = time.monotonic() + TIDY_SECONDS
                await asyncio.sleep(POLL_SECONDS)
            except Exception as error:
                problem = describe_error(error)
                logger.warning(
                    "%s has yet to follow a fork or a deletion: %s", self._agent, problem
                )
                await asyncio.sleep(RETRY_SECONDS)

    async def _read(self) -> None:
        failure = None
        async for name, tiding in tidings.unread(self._store, self._agent):
            log = await self._store.describe(tiding.key)
            if log and log.id == tiding.log_id:
                continue  # its deletion is not committed yet
            try:
                for keeper, bundle in self._keepers:
                    await self._tell(keeper, bundle, tiding, log)
            except Exception as error:
                if tiding.forked:
                    raise  # a later note may delete what the fork has yet to copy
                failure = error
            else:
                await self._store.write_notes({name: None})
        if failure:
            raise failure

    async def _tell(
        self, keeper: Keeper, bundle: Bundle, tiding: tidings.Tiding, log: LogInfo | None
    ) -> None:
        if not tiding.forked:
            await keeper._deleted(self._store, tiding.log_id)
        elif log:
            state = await state_in(self._store, log, bundle)
            await keeper._forked(self._store, log, tiding.log_id, state)
