"""A server as all of an agent's sessions see it: its tools, over whichever connection lives."""

import asyncio
import contextlib
import time
from typing import Any

import mcp_types as types

from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.tools import Tool
from perdure.mcp.call import Call
from perdure.mcp.callers import Caller
from perdure.mcp.catalog import Catalog
from perdure.mcp.errors import MCPUnavailableError
from perdure.mcp.link import Link
from perdure.mcp.logs import logger
from perdure.mcp.results import Piece
from perdure.mcp.settings import Settings

CONNECTIONS = 8  # there is more than one only for an older server that asks questions
RETRY_SECONDS = 5  # between looks at an optional server that is down


class Server:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings = settings
        self._catalog = catalog
        self._links: list[Link] = []
        self._askers: set[str] = set()
        self._listed: list[types.Tool] | None = None
        self._tools: list[Tool[..., Any]] = []
        self._down_since: float | None = None
        self._closed = False

    async def tools(self, context: Context) -> list[Tool[..., Any]]:
        # A call connects for itself and says what went wrong. Waiting or failing here would also
        # hit the calls to the agent's other servers.
        if isinstance(context, ToolContext) and self._listed is not None:
            return self._tools
        if self._stays_down():
            return []
        try:
            listed = await self._list()
        except MCPUnavailableError as error:
            if not self._settings.optional:
                raise
            logger.warning("%s Going on without its tools.", error)
            self._down_since = time.monotonic()
            return []
        if listed is not self._listed:
            if self._listed is None:  # later, a name may be missing because its tool was removed
                self._catalog.check_names(listed)
            self._tools, self._listed = self._catalog.tools(listed, self._call), listed
        return self._tools

    async def close(self) -> None:
        self._closed = True
        for link in self._links:
            link.close()
        await asyncio.gather(*(link.task for link in self._links))

    async def _call(
        self, tool: str, arguments: dict[str, Any], context: ToolContext
    ) -> str | list[Piece]:
        return await Call(self._settings, self._link_for, tool, arguments, context).run()

    async def _list(self) -> list[types.Tool]:
        if (link := self._link_for(None)).has_opened:
            with contextlib.suppress(MCPUnavailableError):  # it may have died unnoticed
                return await link.tools()
            link = self._link_for(None)
        return await link.tools()

    def _stays_down(self) -> bool:
        """An optional server is tried again in the background, so that no step waits for it."""
        if self._down_since is None:
            return False
        if any(link.usable and link.has_opened for link in self._links):
            self._down_since = None
            return False
        if time.monotonic() >= self._down_since + RETRY_SECONDS:
            self._down_since = time.monotonic()
            self._link_for(None)
        return True

    def _link_for(self, caller: Caller | None) -> Link:
        if self._closed:
            raise MCPUnavailableError(f"{self._settings.title} was closed.")
        self._links = [link for link in self._links if not link.task.done()]
        usable = [link for link in self._links if link.usable]
        for link in usable:
            if caller is None or link.callers.admits(caller):
                return link
        for spare in usable[1:]:
            if spare.callers.deserters and not spare.callers.busy:
                spare.close()
        if sum(link.usable for link in usable) >= CONNECTIONS:
            return usable[0]
        self._links.append(link := Link(self._settings, self._askers))
        return link
