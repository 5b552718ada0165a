"""One runtime behind one real server, which mounts the app three ways."""

import contextlib
import socket
import threading
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from fastapi import FastAPI, HTTPException

from perdure import Agent, AsyncRuntime
from perdure.models import DemoModel
from perdure.server import create_app
from tests.runtime.puppet import PUPPET, Stage
from tests.server.client import Chat
from tests.server.skilled import SKILLED
from tests.server.team import desk
from tests.support import PATIENCE_SECONDS, wait_until

TOKEN = "open-sesame"
PARTNER = "https://partner.example"


def signed_in(request):
    if request.headers.get("x-user") == "banned":
        raise HTTPException(403, "You are banned.")
    if request.headers.get("x-user") == "lost":
        raise HTTPException(404, {"code": "no such tenant"})
    return request.headers.get("x-user")


@pytest.fixture(scope="package")
def site(shared_ray, tmp_path_factory):
    store = tmp_path_factory.mktemp("site") / "sessions.db"
    demo = Agent("demo", model=DemoModel(speed=100))
    agents = [PUPPET, demo, SKILLED, desk(demo)]
    runtime = AsyncRuntime(agents, store=store, grace_seconds=0.2)

    @contextlib.asynccontextmanager
    async def lifespan(_):
        async with runtime:
            yield

    plain = create_app(runtime, hosts=["named.example"])
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.mount("/users", create_app(runtime, user=signed_in, origins=[PARTNER]))
    app.mount("/locked", create_app(runtime, token=TOKEN))
    app.mount("/", plain)

    async def versioned(scope, receive, send):
        """As some middleware does, it rewrites the path and leaves the raw one."""
        if scope["type"] == "http":
            scope["path"] = scope["path"].removeprefix("/v1")
            if scope["path"].startswith("/alone/"):  # as `perdure serve` has it, in no other app
                return await plain({**scope, "root_path": "/alone"}, receive, send)
        return await app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(versioned, log_config=None, timeout_graceful_shutdown=2))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        port = listener.getsockname()[1]
        try:
            wait_until(lambda: server.started or not thread.is_alive())
            feeds = plain.state.service.feeds
            yield SimpleNamespace(port=port, store=store, feeds=feeds, runtime=runtime)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def connect(site):
    with contextlib.ExitStack() as clients:

        def connect(prefix="", **options):
            url = f"http://127.0.0.1:{site.port}{prefix}/"
            client = httpx.Client(
                base_url=url, timeout=PATIENCE_SECONDS, trust_env=False, verify=False, **options
            )
            return clients.enter_context(client)

        yield connect


@pytest.fixture
def http(connect):
    return connect()


@pytest.fixture
def chat(http, request):
    """A session that no other test uses."""
    chat = Chat(http, request.node.name[:200])
    yield chat
    chat.delete()


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)
