"""Making what a capability keeps outside the log follow forks and deletions."""

import asyncio
import contextlib
import logging
import time
from abc import ABC, abstractmethod
from typing import Any

from perdure.actors import limits, notices
from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Bundle, Capability, state_in
from perdure.actors.text import describe_error
from perdure.eventstore.store import EventStore, LogInfo

POLL_SECONDS = 1
RETRY_SECONDS = 60
TIDY_SECONDS = 3600

logger = logging.getLogger("perdure")


class OutsideState(Capability, ABC):
    """Each of these may be called again, and by several processes at once."""

    @abstractmethod
    async def _forked(self, store: EventStore, fork: LogInfo, source: str, state: Any) -> None:
        """`source` is a log's id, and `state` this capability's in the fork."""

    @abstractmethod
    async def _deleted(self, store: EventStore, log_id: str) -> None: ...

    @abstractmethod
    async def _tidy(self, store: EventStore) -> None:
        """Remove what this machine still has of sessions that another has seen deleted."""


class OutsideStateSync:
    def __init__(self, agent: Agent, store: EventStore) -> None:
        self._agent = agent.name
        self._store = store
        self._holders = [
            (bundle.capability, bundle)
            for bundle in agent._bundle.all()
            if isinstance(bundle.capability, OutsideState)
        ]
        self._task = asyncio.create_task(self._keep_up()) if self._holders else None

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
                    await notices.subscribe(self._store, self._agent)
                await self._read()
                if due:
                    for holder, _ in self._holders:
                        await holder._tidy(self._store)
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
        async for name, notice in notices.unread(self._store, self._agent):
            log = await self._store.describe(notice.key)
            if log and log.id == notice.log_id:
                continue  # its deletion is not committed yet
            try:
                for holder, bundle in self._holders:
                    await self._tell(holder, bundle, notice, log)
            except Exception as error:
                if notice.forked:
                    raise  # a later note may delete what the fork has yet to copy
                failure = error
            else:
                await self._store.write_notes({name: None})
        if failure:
            raise failure

    async def _tell(
        self, holder: OutsideState, bundle: Bundle, notice: notices.Notice, log: LogInfo | None
    ) -> None:
        if not notice.forked:
            await holder._deleted(self._store, notice.log_id)
        elif log:
            state = await state_in(self._store, log, bundle)
            await holder._forked(self._store, log, notice.log_id, state)
