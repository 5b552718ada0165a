"""What every topic starts from."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from perdure.eventstore.opening import open_store
from perdure.eventstore.store import EventStore

Opener = Callable[..., Awaitable[EventStore]]


# A store belongs to one event loop, whatever scopes the user's project sets as its defaults.
@pytest.mark.asyncio(loop_scope="function")
class Fixtures:
    @pytest_asyncio.fixture(loop_scope="function")
    async def opened(self) -> AsyncIterator[Opener]:
        """`open_store`, with everything closed after the test."""
        async with AsyncExitStack() as exits:

            async def opened(location: str, *, create: bool = True) -> EventStore:
                store = await open_store(location, create=create)
                exits.push_async_callback(store.close)
                return store

            yield opened

    @pytest_asyncio.fixture(loop_scope="function")
    async def store(self, opened: Opener, location: str) -> EventStore:
        store = await opened(location)
        await store.claim("first")
        return store

    @pytest_asyncio.fixture(loop_scope="function")
    async def other(self, opened: Opener, store: EventStore) -> EventStore:
        """The same store, as another process would open it."""
        return await opened(store.url, create=False)
