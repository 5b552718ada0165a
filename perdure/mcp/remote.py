"""A server behind a URL. The SDK does not tell how far a request got, so this looks itself."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from perdure.actors.text import describe_error
from perdure.mcp.settings import Address, Settings

EVENT_BYTES = 128 * 2**20  # the SDK's 1 MiB is less than many a screenshot

_BEFORE_SENDING = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.ProxyError,
)


@dataclass
class Delivery:
    """What became of the POST that carried one request."""

    status: int | None = None
    unsent: bool = False
    trouble: str = ""

    @property
    def accepted(self) -> bool:
        return self.status is not None and self.status < 300


delivery: ContextVar[Delivery | None] = ContextVar("perdure_mcp_delivery", default=None)
"""The SDK posts each message in its sender's context."""


class Remote:
    def __init__(self, settings: Settings, address: Address, broke: Callable[[], None]) -> None:
        self._settings = settings
        self._address = address
        self._broke = broke
        self._trouble = ""

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        url = self._address.url
        client = await asyncio.to_thread(self._client)  # it loads the certificates
        if self._address.sse:
            async with sse_client(
                url,
                httpx_client_factory=lambda headers=None, timeout=None, auth=None: client,
                max_sse_event_size=EVENT_BYTES,
            ) as streams:
                yield streams
        else:
            transport = streamable_http_client(
                url,
                http_client=client,
                max_sse_event_size=EVENT_BYTES,
                keep_open_on_network_error=True,  # one request's failure is not the others'
            )
            async with client, transport as streams:
                yield streams

    def remark(self) -> str:
        return f" The last request got {self._trouble}." if self._trouble else ""

    async def end(self, talking: asyncio.Task[None]) -> None:
        """The SDK is telling the server that the session is over."""
        await asyncio.wait([talking], timeout=1)

    def _client(self) -> httpx2.AsyncClient:
        return _Client(
            self._note,
            headers=self._address.headers,
            # A call has its own timeout, and a stream may rightly be silent for hours.
            timeout=httpx2.Timeout(self._settings.init_timeout, read=None),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        )

    def _note(self, request: httpx2.Request, outcome: httpx2.Response | Exception) -> None:
        if request.method != "POST" and not self._address.sse:
            return
        if isinstance(outcome, Exception):
            status, trouble = None, describe_error(outcome)
        else:
            status = outcome.status_code
            trouble = "" if status < 300 else f"HTTP {status} {outcome.reason_phrase}".strip()
        self._trouble = trouble
        # Later POSTs in the same context carry answers and cancellations.
        if (sent := delivery.get()) and not sent.accepted:
            sent.status, sent.trouble = status, trouble
            sent.unsent = isinstance(outcome, _BEFORE_SENDING)
            # The SDK reports this with an error code that servers use for errors of their own.
            if not (trouble or self._address.sse or _may_hold_a_reply(outcome)):
                sent.trouble = f"HTTP {status} without a reply"
        # After a failed POST the SDK's SSE transport sends nothing more, and tells nobody.
        if self._address.sse and request.method == "POST" and (status or 500) >= 400:
            self._broke()


def _may_hold_a_reply(outcome: httpx2.Response | Exception) -> bool:
    if isinstance(outcome, Exception) or outcome.status_code == 202:
        return False
    kind: str = outcome.headers.get("content-type", "")
    return kind.lower().startswith(("application/json", "text/event-stream"))


class _Client(httpx2.AsyncClient):
    def __init__(
        self, note: Callable[[httpx2.Request, httpx2.Response | Exception], None], **options: Any
    ) -> None:
        super().__init__(**options)
        self._note = note

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
        except Exception as error:
            self._note(request, error)
            raise
        self._note(request, response)
        return response
