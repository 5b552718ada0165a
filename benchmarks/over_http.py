"""The benchmark turn through `perdure serve`: a POST, and the session's stream to the turn's end.

The client is bare sockets, so that it leaves the processor to the server.
"""

import asyncio
import json
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from benchmarks.workload import SESSIONS, Turn

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Client:
    """Of one session. Like the chat page, it keeps its stream open between turns."""

    def __init__(self, port: int, session: str) -> None:
        self._port = port
        self._path = f"/api/sessions/{session}"
        self._commands: Connection | None = None
        self._stream: Connection | None = None
        self._turns = 0

    async def turn(self, message: str) -> str:
        self._turns += 1
        await self._post(json.dumps({"request_id": str(self._turns), "message": message}))
        if self._stream is None:
            self._stream = await self._connect()
            self._stream[1].write(self._head("GET", "stream") + b"\r\n")
        return await _last_reply(self._stream[0])

    def close(self) -> None:
        for connection in (self._commands, self._stream):
            if connection:
                connection[1].close()

    async def _post(self, body: str) -> None:
        if self._commands is None or self._commands[0].at_eof():
            self._commands = await self._connect()
        reader, writer = self._commands
        rest = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        writer.write(self._head("POST", "turns") + rest.encode())
        head = await reader.readuntil(b"\r\n\r\n")
        [length] = re.findall(rb"(?i)content-length: (\d+)", head)
        answer = await reader.readexactly(int(length))
        if not head.startswith(b"HTTP/1.1 2"):
            raise ConnectionError(f"The server refused a turn: {answer!r}")

    async def _connect(self) -> Connection:
        return await asyncio.open_connection("127.0.0.1", self._port)

    def _head(self, method: str, route: str) -> bytes:
        return f"{method} {self._path}/{route} HTTP/1.1\r\nHost: localhost\r\n".encode()


async def _last_reply(stream: asyncio.StreamReader) -> str:
    reply = b""
    async for line in stream:
        if b'"type":"message/assistant"' in line:
            reply = line
        elif b'"type":"turn/completed"' in line:
            message = json.loads(reply.removeprefix(b"data: "))["data"]["message"]
            return str(message["content"][0]["text"])
        elif b'"type":"turn/failed"' in line or line.startswith(b"HTTP/1.1 5"):
            raise ConnectionError(f"The turn did not complete: {line!r}")
    raise ConnectionError("A stream was dropped.")


@asynccontextmanager
async def system(store: str) -> AsyncIterator[Turn]:
    command = ["serve", "benchmarks.on_perdure", "--port", "0", "--store", store]
    server = await asyncio.create_subprocess_exec(
        sys.executable,
        *["-m", "perdure", *command],
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
    )
    clients: dict[str, Client] = {}

    async def turn(session: str, message: str) -> str:
        if session not in clients:
            if len(clients) == SESSIONS:  # no more talk at once, so the oldest is done
                clients.pop(next(iter(clients))).close()
            clients[session] = Client(port, session)
        return await clients[session].turn(message)

    try:
        assert server.stdout
        port = urlsplit((await server.stdout.readline()).decode().split()[-1]).port or 0
        yield turn
    finally:
        for client in clients.values():
            client.close()
        if server.returncode is None:
            server.terminate()
        await server.wait()
