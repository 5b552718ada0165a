"""Readers that stop half-way hold neither a transaction nor a growing buffer."""

import asyncio
import gc
import socket
import tracemalloc
from pathlib import Path

import uvicorn

from perdure import Agent
from perdure.eventstore.sqlite import SqliteStore
from perdure.eventstore.store import PAGE
from perdure.operations import AsyncOperations
from perdure.server import create_app
from perdure.testing import AsyncLocalRuntime, FunctionModel
from tests.operations.test_sinks import until

MEGABYTE = 1_000_000
MESSAGE = "x" * 250_000  # which the log holds twice
TURNS = 24


def brief(_):
    yield "ok"


async def test_writes_go_on_in_bounded_space_beside_a_stalled_stream_and_export(new, monkeypatch):
    agent = Agent("shop", model=FunctionModel(brief), window=2)
    read, half_read, go_on = SqliteStore.read, asyncio.Event(), asyncio.Event()

    async def stalling(*arguments, **options):
        page = await read(*arguments, **options)
        if asyncio.current_task().get_name() == "export":
            half_read.set()
            await go_on.wait()
        return page

    async def write(turns):
        for _ in range(turns):
            await chat.call(MESSAGE)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    monkeypatch.setattr(SqliteStore, "read", stalling)
    async with AsyncLocalRuntime([agent], store=new) as runtime:
        chat = runtime.session(agent, "busy")
        for _ in range(PAGE // 8):  # so that the export has another page to read
            await chat.call("hello")
        app = create_app(runtime)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as stalled:
            serving = asyncio.create_task(server.serve([listener]))
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
            stalled.connect(listener.getsockname())
            stalled.sendall(b"GET /api/sessions/busy/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
            export = AsyncOperations(new).export_session("shop", "busy", new.with_name("busy.gz"))
            export = asyncio.create_task(export, name="export")
            await half_read.wait()
            await until(lambda: app.state.service.feeds._feeds)

            tracemalloc.start()
            try:
                full = await write(TURNS * 2 // 3)  # more than the sockets hold
                grown = await write(TURNS) - full
            finally:
                tracemalloc.stop()
            wal, streams = Path(f"{new}-wal").stat().st_size, app.state.service.feeds._streams

            go_on.set()
            exported = await export
            stalled.close()
            server.should_exit = True
            await serving

    assert (streams, exported.events > PAGE) == (1, True)
    assert new.stat().st_size > 15 * MEGABYTE
    assert wal < 8 * MEGABYTE  # SQLite reuses it from 4 MB on
    assert grown < 3 * MEGABYTE
