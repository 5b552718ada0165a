"""The capability: one server's settings, and its connection once there is one."""

import asyncio
import importlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from perdure.actors.agent.capabilities import Capability, Instructions
from perdure.actors.agent.context import Context
from perdure.actors.agent.tools import Tool, ToolOptions
from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import check_seconds, require
from perdure.mcp.catalog import Catalog
from perdure.mcp.questions import Answerer
from perdure.mcp.settings import Settings, target_of

if TYPE_CHECKING:
    from perdure.mcp.server import Server


class MCP(Capability):
    """The tools of one MCP server: a `command` to start, or a `url` to reach.

    Args:
        name: What messages and questions call the server.
        env: Added to the few variables that a command inherits, such as PATH and HOME.
        transport: Of a `url`. By default, streamable HTTP.
        query: Parameters added to the `url`.
        enable: The only tools to offer. Here and below, tools go by the server's names.
        disable: Tools not to offer.
        prefix: Put before each tool's name.
        tool_options: Options of `@tool` by tool, and under "*" for all of them.
        trust_annotations: Believe the server when it calls a tool read-only or idempotent.
        elicit: Who answers the server's questions: the person in the calling session (True),
            a function of the `Elicitation` and the `ToolContext`, or nobody (False).
        optional: While the server is down, go on without its tools instead of failing the turn.
        timeout: Seconds for a call, without the time that a person takes to answer.
        init_timeout: Seconds to connect and to list the tools.
        protocol: "legacy" for a server that breaks when offered a revision from 2026 on.
    """

    _server: "Server | None" = None

    def __init__(
        self,
        name: str,
        *,
        command: str | os.PathLike[str] | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        transport: Literal["http", "sse"] | None = None,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        enable: Iterable[str] | None = None,
        disable: Iterable[str] = (),
        prefix: str = "",
        tool_options: Mapping[str, ToolOptions] | None = None,
        trust_annotations: bool = False,
        elicit: bool | Answerer = True,
        optional: bool = False,
        timeout: float = 120,
        init_timeout: float = 30,
        protocol: Literal["auto", "legacy"] = "auto",
        instructions: Instructions = "",
    ) -> None:
        if not (isinstance(name, str) and name.strip()) or "://" in name:
            raise ConfigurationError("Write MCP(name, command=...) or MCP(name, url=...).")
        require("MCP", "mcp", "mcp", "mcp_types")  # the SDK's version 1 lacks the latter
        super().__init__(name, instructions=instructions)
        try:
            if not (isinstance(elicit, bool) or callable(elicit)):
                raise ConfigurationError("elicit is True, False or a function.")
            if protocol not in ("auto", "legacy"):
                raise ConfigurationError("protocol is 'auto' or 'legacy'.")
            target = target_of(command, args, env, cwd, url, transport, headers, query)
            seconds = check_seconds(init_timeout, "init_timeout")
            self._catalog = Catalog(
                enable, disable, prefix, tool_options or {}, trust_annotations, timeout
            )
            presets = self._catalog.presets()
            self._settings = Settings(name, target, presets, elicit, optional, seconds, protocol)
        except ConfigurationError as error:
            raise ConfigurationError(f"The MCP server {name!r}: {error}") from None

    async def find_tools(self, context: Context) -> Sequence[Tool[..., Any]]:
        if self._server is None:
            # The SDK takes a second to import, for which other sessions must not wait.
            module = await asyncio.to_thread(importlib.import_module, "perdure.mcp.server")
            self._server = self._server or module.Server(self._settings, self._catalog)
        return await self._server.tools(context)

    async def close(self) -> None:
        server, self._server = self._server, None
        if server:
            await server.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_server": None}

    def __repr__(self) -> str:
        return f"<MCP {self.name}>"
