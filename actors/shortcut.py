"""A channel's exchanges over a Unix socket, where both of its ends are on one machine.

Ray calls would be half of a turn's time. The socket is its owner's alone, as it has to be for
one that carries pickles.
"""

import asyncio
import contextlib
import socket
import struct
from collections.abc import AsyncIterator, Generator
from pathlib import Path
from typing import Any

from perdure.actors.channel import BrokenChannelError, Exchange, Server
from perdure.eventstore import forks

_HEADER = struct.Struct("!qq")  # the serial, and the length of what follows
_READ_BUFFER_BYTES = 1 << 20


class Listener:
    """Serves exchanges at a path. Each connection begins with the id of an open channel."""

    def __init__(self, server: Server, path: Path) -> None:
        self._server = server
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(str(path))
        path.chmod(0o600)
        self._socket.listen()
        self._serving = asyncio.create_task(
            asyncio.start_unix_server(self._serve, sock=self._socket, limit=_READ_BUFFER_BYTES)
        )

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def answer(serial: int, requests: bytes, earlier: asyncio.Task[None] | None) -> None:
            try:
                replies = await self._server.exchange(channel, serial, requests)
            except BrokenChannelError:
                writer.close()
                return
            if earlier is not None:
                await earlier  # the caller reads the answers in the order of its exchanges
            if not writer.is_closing():
                _write(writer, serial, replies)

        latest = None
        with contextlib.suppress(EOFError, OSError), contextlib.closing(writer):
            forks.hide(writer.get_extra_info("socket").fileno())
            channel = (await _read(reader))[1].decode()
            while True:
                latest = asyncio.create_task(answer(*await _read(reader), latest))


class _NextAnswer:
    """Unlike a coroutine, it does not mind never being awaited."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader

    def __await__(self) -> Generator[Any, None, bytes]:
        _, replies = yield from _read(self._reader).__await__()
        return replies


@contextlib.asynccontextmanager
async def connect(path: str, channel: str) -> AsyncIterator[Exchange]:
    """Raises `OSError` if the listener is on another machine, or is another user's."""
    reader, writer = await asyncio.open_unix_connection(path, limit=_READ_BUFFER_BYTES)

    def exchange(serial: int, requests: bytes) -> _NextAnswer:
        if not writer.is_closing():
            _write(writer, serial, requests)
        return _NextAnswer(reader)

    with contextlib.closing(writer):
        _write(writer, 0, channel.encode())
        yield exchange


def _write(writer: asyncio.StreamWriter, serial: int, data: bytes) -> None:
    # No flow control is needed: a channel has at most two exchanges under way.
    writer.write(_HEADER.pack(serial, len(data)) + data)


async def _read(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    serial, length = _HEADER.unpack(await reader.readexactly(_HEADER.size))
    return serial, await reader.readexactly(length)
