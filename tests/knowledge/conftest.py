import os
import threading

import pytest

from perdure.knowledge import LocalEmbedder
from tests.knowledge.stand_ins import StandIn
from tests.needs import need_embedding_model


@pytest.fixture(autouse=True)
def no_real_service(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in list(os.environ):
        # Bailian's SDK uses a proxy whatever no_proxy says.
        if name.upper().startswith(("MEM0_", "ALIBABA_CLOUD_", "HTTP_PROXY")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def embedder():
    """The real model, which `make install` has downloaded."""
    need_embedding_model()
    return LocalEmbedder()


@pytest.fixture
def server():
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()
