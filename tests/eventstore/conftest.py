import os
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from perdure.eventstore.opening import open_store


@pytest.fixture
async def opened():
    """`open_store`, with everything closed after the test."""
    async with AsyncExitStack() as exits:

        async def opened(location, **options):
            store = await open_store(location, **options)
            exits.push_async_callback(store.close)
            return store

        yield opened


@pytest.fixture
def start(scripts):
    """Starts a script that can import the tests' helpers."""
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    return lambda source, *arguments: scripts.start(source, *arguments, env=env)
