"""One connection to a server, from its start to its end. It is never opened again."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Callable
from importlib.metadata import version
from typing import Any, Self

import anyio
import mcp_types as types
from mcp import Client, ConnectionClosedError, MCPError
from pydantic import ValidationError

from perdure.actors.text import describe_error, problems
from perdure.mcp.callers import Callers
from perdure.mcp.errors import MCPUnavailableError
from perdure.mcp.listing import Listing
from perdure.mcp.logs import screen_logging
from perdure.mcp.remote import Remote
from perdure.mcp.settings import Command, Settings
from perdure.mcp.stdio import Process

_IDENTITY = types.Implementation(name="perdure", version=version("perdure"))


class Link:
    def __init__(self, settings: Settings, askers: set[str]) -> None:
        self.callers = Callers(askers, self._close_if_done)
        self.listing = Listing()
        self.usable = True
        """Whether new work may come here."""
        self._settings = settings
        target = settings.target
        self._wire = (
            Process(settings, target)
            if isinstance(target, Command)
            else Remote(settings, target, self._lost)
        )
        self._client: Client | None = None
        self._failure = "was closed."
        self._settled = asyncio.Event()
        self._over = asyncio.Event()
        self._scope = anyio.CancelScope()
        # The SDK must be entered and left in one task, which outlives whoever needed it first.
        self.task = asyncio.create_task(self._live(), context=contextvars.Context())

    @property
    def has_opened(self) -> bool:
        return self._client is not None

    @property
    def is_over(self) -> bool:
        return self._over.is_set()

    async def client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise self._unavailable(self._failure)
        return self._client

    async def tools(self) -> list[types.Tool]:
        client, seconds = await self.client(), self._settings.init_timeout
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.create_task(self._list(client))
        except Exception as error:
            reason = (
                f"no answer in {seconds:g} s" if type(error) is TimeoutError else explain(error)
            )
        self.retire()
        raise self._unavailable(f"did not list its tools ({reason}).")

    def retire(self) -> None:
        """Close once the calls that are here have ended."""
        self.usable = False
        self._close_if_done()

    def close(self) -> None:
        self.usable = False
        self._over.set()
        self._settled.set()

    def _close_if_done(self) -> None:
        if not (self.usable or self.callers.busy):
            self.close()

    async def _list(self, client: Client) -> list[types.Tool]:
        screen_logging(self._settings.secrets)
        return await self.listing.get(client)

    async def _live(self) -> None:
        screen_logging(self._settings.secrets)
        talking = asyncio.create_task(self._talk())
        try:
            try:
                await asyncio.wait_for(self._settled.wait(), seconds := self._settings.init_timeout)
            except TimeoutError:
                self._fail(f"did not answer within {seconds:g} s.")
            await self._over.wait()
        finally:
            self.listing.close()
            self._scope.cancel()
            await self._wire.end(talking)

    async def _talk(self) -> None:
        settings = self._settings
        # No revision from 2026 on has the SSE transport.
        legacy = settings.protocol == "legacy" or getattr(settings.target, "sse", False)
        try:
            with self._scope:
                async with Client(
                    self._transport(),
                    mode="legacy" if legacy else "auto",
                    client_info=_IDENTITY,
                    message_handler=self.listing.hear,
                    elicitation_callback=self.callers.route if settings.elicit else None,
                    cache=None,
                    # The tool has run by then, and the model can use what it gave.
                    validate_tool_results=False,
                ) as client:
                    await self.listing.get(client)
                    self._client = client
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._fail(f"is not available ({explain(error)}).")
        finally:
            self.close()

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        async with self._wire.open() as (incoming, outgoing):
            yield _Watched(incoming, self._lost), outgoing

    def _lost(self) -> None:
        # During the start, the request that fails has more to say.
        if self.has_opened or getattr(self._settings.target, "sse", False):
            self._fail("is not available (the connection closed).")

    def _fail(self, reason: str) -> None:
        if not self._settled.is_set():
            self._failure = reason + self._wire.remark()
        self.close()

    def _unavailable(self, reason: str) -> MCPUnavailableError:
        return MCPUnavailableError(f"{self._settings.title} {self._settings.secrets.hide(reason)}")


def explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ValidationError):
        return f"its reply is not valid: {problems(error)}"
    if isinstance(error, ConnectionClosedError):
        return "the connection failed" if error.__cause__ else "the connection closed"
    if hasattr(error, "response"):  # its message has the whole URL
        return "it answered with an error"
    return error.message if isinstance(error, MCPError) else describe_error(error)


class _Watched:
    """Incoming messages. Without this, their end would show only by the next call's failure."""

    def __init__(self, stream: Any, ended: Callable[[], None]) -> None:
        self._stream = stream
        self._ended = ended

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await anext(self._stream)
        except (StopAsyncIteration, anyio.ClosedResourceError):
            self._ended()
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._stream.aclose()
