"""A connection's list of tools, kept until the server changes it or it grows old."""

import asyncio
import contextlib
import time

import mcp_types as types
from mcp import Client
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

FRESH_SECONDS = 60  # unless the server names a time; not every server announces its changes
PAGES = 1000
SUBSCRIBE_SECONDS = 2


class Listing:
    def __init__(self) -> None:
        self._tools: list[types.Tool] = []
        self._fresh_until = 0.0
        self._changes = 0
        self._lock = asyncio.Lock()
        self._listener: asyncio.Task[None] | None = None

    async def get(self, client: Client) -> list[types.Tool]:
        """The same object for as long as it is kept."""
        async with self._lock:
            if time.monotonic() >= self._fresh_until and client.server_capabilities.tools:
                await self._subscribe(client)
                changes = self._changes
                self._tools, seconds = await _all_pages(client)
                if changes == self._changes:
                    self._fresh_until = time.monotonic() + seconds
            return self._tools

    def expire(self) -> None:
        self._changes += 1
        self._fresh_until = 0

    async def hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.expire()

    def close(self) -> None:
        if self._listener:
            self._listener.cancel()

    async def _subscribe(self, client: Client) -> None:
        """From 2026 on, a server announces changes only to a client that has asked for them."""
        offered = client.server_capabilities.tools
        if not (client.protocol_version in MODERN_PROTOCOL_VERSIONS and offered):
            return
        if offered.list_changed and (self._listener is None or self._listener.done()):
            started = asyncio.Event()
            self._listener = asyncio.create_task(self._listen(client, started))
            # Listing first could miss a change in between.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(started.wait(), SUBSCRIBE_SECONDS)

    async def _listen(self, client: Client, started: asyncio.Event) -> None:
        with contextlib.suppress(Exception):  # the list then only ages
            async with client.listen(tools_list_changed=True) as changes:
                started.set()
                async for _ in changes:
                    self.expire()
        if started.is_set():
            self.expire()  # the server may have been replaced
        started.set()


async def _all_pages(client: Client) -> tuple[list[types.Tool], float]:
    tools: dict[str, types.Tool] = {}
    cursors: list[str | None] = [None]
    lifetimes = []
    while len(cursors) <= PAGES:
        page = await client.list_tools(cursor=cursors[-1])
        tools |= {each.name: each for each in page.tools}
        lifetimes.append(page.ttl_ms / 1000 or FRESH_SECONDS)
        if page.next_cursor in cursors:  # none, or one that would lead in a circle
            return list(tools.values()), min(lifetimes)
        cursors.append(page.next_cursor)
    raise ValueError(f"The list of tools has more than {PAGES:,} pages.")
