"""One run's connection to Studio: calls go out over HTTP, and answers come in over Socket.IO."""

import asyncio
import contextlib
import os
from collections import Counter
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import socketio

from perdure.actors.errors import UnavailableError
from perdure.actors.text import describe_error
from perdure.eventstore.events import now_ms
from perdure.protocols.studio.wire import Json, timestamp

NAMESPACE = "/python"
RETRIES = 3
FIRST_PAUSE_SECONDS = 0.1
REQUEST_SECONDS = 10
CONTACT_SECONDS = 10  # for a request for input to arrive, retries included
HANG_UP_SECONDS = 1
MOST_FAULTS = 60  # answers of 500 in a row, which with the pauses takes about a minute

_FAILURES = (aiohttp.ClientError, socketio.exceptions.SocketIOError, OSError, UnavailableError)
_NEVER_ACCEPTED = (400, 413, 422)
_REGISTER = "trpc/registerRun"

Answer = tuple[object, object]
"""Blocks and a form's values, unchecked."""


class Link:
    def __init__(self, url: str, run_id: str, project: str, name: str) -> None:
        self.run_id = run_id
        self._url = url
        self._run = {
            "id": run_id,
            "project": project,
            "name": name,
            "timestamp": timestamp(now_ms()),
            "pid": os.getpid(),
            "status": "running",
            "run_dir": "",
        }
        self._http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=REQUEST_SECONDS))
        self._socket: Any = None
        self._connected = False
        self._abandoned = False  # Studio may still show a request that nobody waits for
        self._faults = Counter[str]()  # by path
        self._connecting = asyncio.Lock()
        self._waiters: dict[str, asyncio.Future[Answer | None]] = {}

    async def connect(self) -> None:
        """Registers each time, because Studio marks a run as done when its socket closes."""
        async with self._connecting:
            if self._connected:
                return
            try:
                await self._hang_up()
                if self._abandoned:
                    await self._dial()
                    await self._hang_up()  # the only way to withdraw a request
                    self._abandoned = False
                if refusal := await self._post(_REGISTER, self._run):
                    raise UnavailableError(refusal)
                await self._dial()
                self._connected = True
            except _FAILURES as error:
                raise _unavailable(error) from error

    async def send(self, path: str, body: Json | bytes) -> str | None:
        """Returns why, if Studio will never take this. Raises `UnavailableError` if it may."""
        for retry in range(RETRIES):
            with contextlib.suppress(UnavailableError):
                return await self._attempt(path, body)
            await asyncio.sleep(FIRST_PAUSE_SECONDS * 2**retry)
        return await self._attempt(path, body)

    async def ask(self, request_id: str, name: str, schema: Json | None) -> Answer | None:
        """None if the connection was lost, and the request with it."""
        request = {
            "requestId": request_id,
            "runId": self.run_id,
            "agentId": name,
            "agentName": name,
            "structuredInput": schema,
        }
        # Before the request, since the answer can overtake its response.
        waiter = self._waiters[request_id] = asyncio.Future[Answer | None]()
        answer = None
        try:
            try:
                async with asyncio.timeout(CONTACT_SECONDS):
                    if refusal := await self.send("trpc/requestUserInput", request):
                        raise UnavailableError(f"Studio refused the request: {refusal}")
            except TimeoutError as error:
                raise _unavailable(error) from error
            answer = await waiter
            return answer
        finally:
            del self._waiters[request_id]
            if answer is None:
                # Or else the person's next message would answer this request, and be lost.
                self._abandoned = True
                if not waiter.done() or waiter.cancelled():
                    await self._hang_up()

    async def close(self) -> None:
        await self._hang_up()
        await self._http.close()

    async def _attempt(self, path: str, body: Json | bytes) -> str | None:
        if self._http.closed:
            raise UnavailableError("The connection to Studio was closed.")
        await self.connect()
        try:
            refusal = await self._post(path, body)
            if refusal and f"{self.run_id} does not exist" in refusal:  # deleted in Studio
                await self._post(_REGISTER, self._run)
                refusal = await self._post(path, body)
        except _FAILURES as error:
            raise _unavailable(error) from error
        return refusal

    async def _post(self, path: str, body: Json | bytes) -> str | None:
        content: Json = {"json": body}
        if isinstance(body, bytes):
            content = {"data": body, "headers": {"Content-Type": "application/x-protobuf"}}
        url = f"{self._url}/{path}"
        async with self._http.post(url, allow_redirects=False, **content) as response:
            text = await response.text(errors="replace")
        self._faults[path] = self._faults[path] + 1 if response.status == 500 else 0
        if response.status == 200:
            return None
        # A server that cannot take traces must not hold up the messages behind them.
        no_traces = isinstance(body, bytes) and response.status in (404, 500)
        if response.status not in _NEVER_ACCEPTED and not no_traces:
            if path == _REGISTER or self._faults[path] < MOST_FAULTS:
                raise UnavailableError(f"HTTP {response.status} from /{path}")
            # This raises if Studio can store nothing. If it can, the message is at fault.
            await self._post(_REGISTER, self._run)
            self._faults[path] = 0
        return f"HTTP {response.status}: {text:.300}"

    async def _dial(self) -> None:
        socket = self._socket = socketio.AsyncClient(
            reconnection=False, handle_sigint=False, http_session=self._http
        )
        socket.on("forwardUserInput", self._answered, NAMESPACE)
        socket.on("disconnect", partial(self._dropped, socket), NAMESPACE)
        async with asyncio.timeout(REQUEST_SECONDS):
            await socket.connect(
                self._url,
                auth={"run_id": self.run_id},
                transports=["websocket"],
                namespaces=[NAMESPACE],
                socketio_path=f"{urlsplit(self._url).path}/socket.io",
                wait_timeout=REQUEST_SECONDS,
            )

    async def _hang_up(self) -> None:
        socket, self._socket = self._socket, None
        self._lost()
        if socket is not None:
            with contextlib.suppress(*_FAILURES):
                await asyncio.wait_for(socket.disconnect(), HANG_UP_SECONDS)

    def _answered(self, request_id: str, blocks: object = None, values: object = None) -> None:
        # Studio sends each answer to every run.
        if (waiter := self._waiters.get(request_id)) and not waiter.done():
            waiter.set_result((blocks, values))

    def _dropped(self, socket: object, reason: str) -> None:
        if socket is self._socket:
            self._lost()

    def _lost(self) -> None:
        was_connected, self._connected = self._connected, False
        for waiter in self._waiters.values():
            if was_connected and not waiter.done():
                waiter.set_result(None)


def _unavailable(error: Exception) -> UnavailableError:
    cause = error if isinstance(error, UnavailableError) else describe_error(error)
    return UnavailableError(f"Studio cannot be reached ({cause}).")
