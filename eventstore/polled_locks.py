"""Named locks on a server, for any number of waiters. Only the first in a process asks for one."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

POLL_SECONDS = 0.025
RELEASE_SECONDS = 5  # after which a release goes on without its caller

Step = Callable[[], Awaitable[bool]]

logger = logging.getLogger("perdure")


class PolledLocks:
    """Asking again and again, unlike queueing in the server, needs no connection for each lock."""

    def __init__(self) -> None:
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._agents: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def hold(self, name: str, take: Step, give_back: Step) -> AsyncIterator[None]:
        """`take` says whether it got the lock, and `give_back` whether it still had it."""
        queue = self._queues.setdefault(name, asyncio.Lock())
        queued = queue.locked()
        await queue.acquire()
        granted, left = asyncio.get_running_loop().create_future(), asyncio.Event()

        # In a task of its own: a request that was cut short might take the lock unbeknown to us.
        async def act() -> None:
            taken = False
            try:
                if queued:  # or a busy process would never leave a gap for the others
                    await asyncio.sleep(POLL_SECONDS)
                while not left.is_set() and not (taken := await take()):
                    await asyncio.sleep(POLL_SECONDS)
            except Exception as error:
                if not granted.done():
                    granted.set_exception(error)
            if taken:
                if not granted.done():
                    granted.set_result(None)
                await left.wait()
                await _release(name, give_back)

        def finish(agent: asyncio.Task[None]) -> None:
            self._agents.discard(agent)
            granted.cancel()
            queue.release()

        self._agents.add(agent := asyncio.create_task(act()))
        agent.add_done_callback(finish)
        try:
            await granted
        except BaseException:
            left.set()
            raise
        try:
            yield
        finally:
            left.set()
            await asyncio.wait([agent], timeout=RELEASE_SECONDS)

    async def close(self) -> None:
        """Cancels those who wait. What is held is left to end with its connection."""
        while self._agents:  # each one that ends lets the next in its queue begin
            for agent in self._agents:
                agent.cancel()
            await asyncio.wait(self._agents, timeout=POLL_SECONDS)
            await asyncio.sleep(0)


async def _release(name: str, give_back: Step) -> None:
    try:
        if not await give_back():
            logger.warning("The lock %s was lost while in use, so another may have had it.", name)
    except Exception as error:  # the holder's work is done, and must not look failed
        logger.warning("Releasing the lock %s failed: %s", name, error)
