import pytest

from perdure.eventstore.opening import open_store


@pytest.fixture
async def store():
    store = await open_store("memory://")
    yield store
    await store.close()
