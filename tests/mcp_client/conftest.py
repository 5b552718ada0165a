import pytest

from tests.agent.conftest import local  # noqa: F401 (fixture)
from tests.mcp_client.servers import Ledger, Obedient, Web
from tests.models.conftest import no_proxy  # noqa: F401 (fixture)


@pytest.fixture
async def start(local):  # noqa: F811
    """Gives a session of an agent with these capabilities."""
    started = []

    async def start(*capabilities, **settings):
        start.model = Obedient()
        chat = await local.start(start.model, capabilities=capabilities, **settings)
        started.append(local.worker)
        return chat

    yield start
    for worker in started:
        await worker.close()


@pytest.fixture(scope="session")
def web():
    web = Web()
    yield web
    web.kill()


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")
