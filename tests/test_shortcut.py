"""A channel over a real Unix socket."""

import asyncio
import contextlib
import stat
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from perdure.actors import shortcut
from perdure.actors.channel import BrokenChannelError, Caller, Server
from tests.test_channel import Service


class Socket:
    def __init__(self, path):
        self.path = path
        self.service = Service()
        self.server = Server(lambda: asyncio.sleep(0, self.service))
        self.listener = shortcut.Listener(self.server, path)

    @contextlib.asynccontextmanager
    async def __call__(self, id):
        self.server.open(id)
        async with shortcut.connect(str(self.path), id) as exchange:
            yield exchange


@pytest.fixture
async def socket():
    with TemporaryDirectory() as folder:  # pytest's own is too long a path for a socket
        yield Socket(Path(folder, "socket"))


async def test_small_and_large_calls_overtake_a_slow_one_and_get_their_own_results(socket):
    caller = Caller(socket)
    slow = caller.ask(Service.wait)
    values = [b"x" * size for size in (0, 30_000_000, 1, 70_000)]

    for value in values:
        assert await caller.ask(Service.echo, value) == value
    assert await asyncio.gather(*(caller.ask(Service.echo, each) for each in values)) == values

    socket.service.released.set()
    assert await slow == "released"


async def test_only_its_owner_may_connect(socket):
    assert stat.S_IMODE(socket.path.stat().st_mode) == 0o600


async def test_a_channel_that_the_server_does_not_know_breaks(socket):
    caller = Caller(lambda id: shortcut.connect(str(socket.path), id))

    with pytest.raises(BrokenChannelError):
        await caller.ask(Service.echo, 1)
    assert socket.service.heard == []
