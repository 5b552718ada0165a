"""Bounding the memory of requests: of each one's body, and of all that wait for an answer."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.actors.limits import Limits
from perdure.server.problems import problem

REQUESTS_AT_ONCE = 4096
BODIES_AT_ONCE = 4  # of the largest size
LEAST_ROOM_BYTES = 64 * 2**20
SMALL_BYTES = 16 * 1024  # a body of this size gets through, however many large ones are under way
UPLOAD_SECONDS = 120


@dataclass
class Intake:
    app: ASGIApp
    limits: Callable[[], Limits]
    requests: int = 0
    bytes: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        most, size, waiting = self.limits().body_bytes, 0, True
        if refusal := self._refusal(scope, most):
            answer = problem(refusal.status_code, refusal.detail, refusal.headers)
            return await answer(scope, receive, send)
        deadline = asyncio.get_running_loop().time() + UPLOAD_SECONDS

        async def counting() -> Message:
            nonlocal size
            if not waiting:
                return await receive()  # a stream listens for its reader's leaving
            try:
                async with asyncio.timeout_at(deadline if scope["method"] == "POST" else None):
                    message = await receive()
            except TimeoutError:
                slow = f"The body did not arrive within {UPLOAD_SECONDS} s. Send it again."
                raise HTTPException(408, slow) from None
            size += (more := len(message.get("body", b"")))
            self.bytes += more
            if size > most:
                raise _too_large(most)
            if size > SMALL_BYTES and self.bytes > max(BODIES_AT_ONCE * most, LEAST_ROOM_BYTES):
                raise _busy()
            return message

        def give_back() -> None:
            nonlocal waiting
            if waiting:
                waiting, self.requests, self.bytes = False, self.requests - 1, self.bytes - size

        async def answering(message: Message) -> None:
            give_back()  # a stream then counts as a stream
            await send(message)

        self.requests += 1
        try:
            return await self.app(scope, counting, answering)
        finally:
            give_back()

    def _refusal(self, scope: Scope, most: int) -> HTTPException | None:
        declared = Headers(scope=scope).get("content-length", "")
        if declared.isdecimal() and float(declared) > most:
            return _too_large(most)
        return _busy() if self.requests >= REQUESTS_AT_ONCE else None


def _busy() -> HTTPException:
    busy = "The server has too many requests under way. Nothing was stored. Try again."
    return HTTPException(503, busy, {"Retry-After": "1"})


def _too_large(most: int) -> HTTPException:
    return HTTPException(
        413,
        f"The body is too large: the limit is {most:,} bytes (body_bytes). "
        "Send text in parts, and give a large attachment by its URL.",
    )
