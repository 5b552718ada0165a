import threading

import pytest

from tests.models.stand_in import StandIn


@pytest.fixture
def server(monkeypatch):
    """The stand-in, which `openai:NAME` and the other names now mean."""
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for provider in ("OPENAI", "DASHSCOPE", "GEMINI"):
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://{server.host}")
        monkeypatch.setenv("OLLAMA_HOST", server.host)
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
