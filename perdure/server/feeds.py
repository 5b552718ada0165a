"""Server-sent events. A log is followed, folded and encoded once, however many streams read it.

The feed never waits for a reader. One that falls behind reads the log until it has caught up.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from itertools import islice

from sse_starlette import ServerSentEvent

from perdure import following, nesting, reading
from perdure.actors.driver import Driver
from perdure.actors.errors import AccessError, InputError, UnavailableError
from perdure.actors.pulse import Pulse
from perdure.eventstore.errors import DamagedLogError, PerdureError, StoreError
from perdure.eventstore.events import Record
from perdure.eventstore.store import PAGE, LogInfo, SessionKey
from perdure.projections.changes import Changes
from perdure.projections.cursors import Positions
from perdure.server.branches import LINE_END, nested_frames
from perdure.server.schemas import Problem, StreamFrame

RECENT_BYTES = 256 * 1024

logger = logging.getLogger("perdure")


class Feeds:
    def __init__(self) -> None:
        self._feeds: dict[str, _Feed] = {}
        self._streams = 0

    @contextlib.contextmanager
    def room(self, most: int) -> Iterator[None]:
        """A place for one stream."""
        if self._streams >= most:
            raise UnavailableError(
                f"{most:,} streams are open already, which is the limit streams. Try again later."
            )
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    async def stream(
        self,
        driver: Driver,
        key: SessionKey,
        user: str | None,
        log: LogInfo | None,
        after: int,
        nested: tuple[Positions, nesting.Selection] | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """It ends with the log or the runtime, and a client that reconnects is then told why."""
        try:
            yield ServerSentEvent(comment="connected", sep=LINE_END).encode()
            log = log or await following.wait_for_log(driver, key, user)
            if nested:
                async with contextlib.aclosing(nested_frames(driver, log, after, *nested)) as each:
                    async for frame in each:
                        yield frame
                return
            with self._joined(driver, log, after) as feed:
                async for frames in feed.read(after):
                    yield frames
        except AccessError as error:
            # Another user created the session meanwhile. A reconnection gets the 403.
            logger.debug("A stream ended: %s", error)
        except (StoreError, InputError) as error:
            # Reconnecting would only end here again, so this cannot wait for a status code.
            logger.warning("A stream of %s cannot go on: %s", key.agent, error)
            data = Problem(error=str(error)).model_dump_json()
            yield ServerSentEvent(data, event="error", sep=LINE_END).encode()
        except PerdureError as error:
            logger.debug("A stream ended: %s", error)

    @contextlib.contextmanager
    def _joined(self, driver: Driver, log: LogInfo, after: int) -> Iterator["_Feed"]:
        if (feed := self._feeds.get(log.id)) is None or feed.task.done():
            # Readers that come together, as after a restart, mostly lack the same few events.
            feed = self._feeds[log.id] = _Feed(driver, log, max(after, log.head - PAGE))
        feed.readers += 1
        try:
            yield feed
        finally:
            feed.readers -= 1
            if not feed.readers:
                feed.task.cancel()
                if self._feeds.get(log.id) is feed:
                    del self._feeds[log.id]


class _Feed:
    def __init__(self, driver: Driver, log: LogInfo, after: int) -> None:
        self.readers = 0
        self._driver = driver
        self._log = log
        self._head = after
        self._recent: deque[bytes] = deque()
        self._recent_bytes = 0
        self._moved = Pulse()
        self._error: PerdureError | None = None
        self.task = asyncio.create_task(self._follow())

    async def read(self, after: int) -> AsyncGenerator[bytes, None]:
        try:
            async for frames in self._frames(after):
                yield frames
        except DamagedLogError:
            if not await reading.is_deleted(self._driver.store, self._log):
                raise

    async def _frames(self, after: int) -> AsyncGenerator[bytes, None]:
        while after < self._head or not self.task.done():
            head = self._head
            if after >= head:
                await self._moved.wait()
                continue
            if head - after <= len(self._recent):
                yield b"".join(reversed(list(islice(reversed(self._recent), head - after))))
            else:
                store, log_id = self._driver.store, self._log.id
                changes = await Changes.after(store, log_id, after)
                async for record in store.scan(log_id, after=after, through=head):
                    yield self._encode(record, changes)
            after = head
        if self._error:
            raise self._error.with_traceback(None)

    async def _follow(self) -> None:
        try:
            changes = await Changes.after(self._driver.store, self._log.id, self._head)
            async for record in following.follow(self._driver, self._log, self._head):
                self._publish(self._encode(record, changes))
        except PerdureError as error:
            self._error = error
        finally:
            self._moved.fire()

    def _publish(self, frame: bytes) -> None:
        self._head += 1
        self._recent.append(frame)
        self._recent_bytes += len(frame)
        while self._recent_bytes > RECENT_BYTES:
            self._recent_bytes -= len(self._recent.popleft())
        self._moved.fire()

    def _encode(self, record: Record, changes: Changes) -> bytes:
        frame = StreamFrame.folding(self._log.id, record, changes)
        data = frame.model_dump_json()
        return ServerSentEvent(data, event="committed", id=frame.event_id, sep=LINE_END).encode()
