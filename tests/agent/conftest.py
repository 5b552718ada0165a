import pytest

from perdure.eventstore.opening import open_store
from tests.agent.local import Local


@pytest.fixture
async def local():
    local = Local(await open_store("memory://"))
    yield local
    local.kill()
    await local.store.close()
