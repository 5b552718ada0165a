"""Bounding the memory of requests: of each one's body, and of all that wait for an answer."""

from collections.abc import Callable
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.actors.limits import Limits
from perdure.server.problems import problem

REQUEST_BYTES = 16 * 1024  # what a request counts for apart from its body
LEAST_ROOM = 64 * 2**20
BODIES_AT_ONCE = 4  # of the largest size


@dataclass
class Intake:
    app: ASGIApp
    limits: Callable[[], Limits]
    held: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        most, own = self.limits().body_bytes, 0

        def take(size: int) -> None:
            nonlocal own
            own += size
            self.held += size
            if own - REQUEST_BYTES > most:
                raise _too_large(most)
            if self.held > max(BODIES_AT_ONCE * (most + REQUEST_BYTES), LEAST_ROOM):
                busy = "The server has too many requests under way. Nothing was stored. Try again."
                raise HTTPException(503, busy, {"Retry-After": "1"})

        def give_back() -> None:
            nonlocal own
            self.held, own = self.held - own, 0

        async def counting() -> Message:
            if body := (message := await receive()).get("body"):
                take(len(body))
            return message

        async def answering(message: Message) -> None:
            give_back()  # a stream then counts as a stream
            await send(message)

        try:
            try:
                take(REQUEST_BYTES)
                declared = Headers(scope=scope).get("content-length", "")
                if declared.isdecimal() and float(declared) > most:
                    raise _too_large(most)
            except HTTPException as refusal:
                answer = problem(refusal.status_code, refusal.detail, refusal.headers)
                return await answer(scope, receive, answering)
            return await self.app(scope, counting, answering)
        finally:
            give_back()


def _too_large(most: int) -> HTTPException:
    return HTTPException(
        413,
        f"The body is too large: the limit is {most:,} bytes (body_bytes). "
        "Send text in parts, and give a large attachment by its URL.",
    )
