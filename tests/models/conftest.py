import threading

import pytest

from tests.models.stand_in import StandIn


@pytest.fixture
def server(monkeypatch):
    """The stand-in, which `openai:NAME` now means."""
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
