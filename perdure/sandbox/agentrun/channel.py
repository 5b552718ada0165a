"""The tools of one sandbox, over MCP."""

import asyncio
import json
import re
import shlex
from contextlib import suppress
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CallToolResult, TextContent

from perdure.mcp.link import explain
from perdure.mcp.logs import screen_logging
from perdure.sandbox.agentrun.service import ATTEMPTS, REQUEST_SECONDS, Http, advice
from perdure.sandbox.agentrun.settings import Settings
from perdure.sandbox.box import SandboxError

SCRIPT_SECONDS = 30

_CHECK = "Check AGENTRUN_MCP_URL, and that the template has process_exec_cmd and write_file."
_NAMED = re.compile(r"Sandbox ID[^`\n]*`([^`\n]+)`")


class Channel:
    """A call may be sent more than once."""

    def __init__(self, settings: Settings, id: str) -> None:
        self._settings, self._id = settings, id
        self._client: Client | None = None
        self._talking: asyncio.Task[None] | None = None
        self._settled, self._over = asyncio.Event(), asyncio.Event()
        self._failure = "the connection closed"
        self._status = 200

    async def bash(self, script: str) -> str:
        """The output of a short script that has to succeed."""
        command = f"bash -c {shlex.quote(script)}"
        result = await self._call(
            "process_exec_cmd", command=command, cwd="/", timeout=SCRIPT_SECONDS
        )
        for answer in (result.structured_content, _json_in(text := _text(result))):
            ended = answer.get("result", answer) if isinstance(answer, dict) else None
            if isinstance(ended, dict) and type(code := ended.get("exitCode")) is int:
                if code == 0:
                    return str(ended.get("stdout") or "")
                raise self._settings.error(
                    f"A script in the AgentRun sandbox ended with {code}. It needs bash, "
                    "GNU's tools and room in /tmp, and must not be replaced during a call.",
                    str(ended.get("stderr") or ""),
                )
        raise self.unreadable(text)

    async def write(self, path: str, content: str) -> None:
        await self._call("write_file", path=path, content=content)

    def unreadable(self, answer: str) -> SandboxError:
        words = f"AgentRun's answer cannot be read, so the outcome is unknown. {_CHECK}"
        return self._settings.error(words, answer)

    async def close(self) -> None:
        self._over.set()
        if self._talking:
            await asyncio.wait([self._talking], timeout=1)
            self._talking.cancel()

    async def _call(self, tool: str, **arguments: Any) -> CallToolResult:
        # The SDK must be entered and left in one task, and a box is closed from another.
        self._talking = self._talking or asyncio.create_task(self._talk())
        try:
            async with asyncio.timeout(ATTEMPTS * REQUEST_SECONDS):
                await self._settled.wait()
                result = await asyncio.create_task(self._send(tool, arguments))
        except Exception as error:
            status = f" (HTTP {self._status})" if self._status >= 300 else ""
            words = f"AgentRun's MCP endpoint failed{status}. {advice(self._status, _CHECK)}"
            raise self._settings.error(words, explain(error)) from None
        if result.is_error:
            raise self._settings.error(f"AgentRun's {tool} failed. {_CHECK}", _text(result))
        named = _NAMED.search(_text(result).partition("{")[0])
        if named and named[1] != self._id:
            raise self._settings.error(
                f"AgentRun answered from the sandbox {named[1]}, not from {self._id}. "
                "AGENTRUN_MCP_URL must be an endpoint that takes the sandbox's id as its session's."
            )
        return result

    async def _send(self, tool: str, arguments: dict[str, Any]) -> CallToolResult:
        screen_logging(self._settings.secrets)
        if self._client is None:
            raise ConnectionError(self._failure)
        return await self._client.call_tool(tool, arguments)

    async def _talk(self) -> None:
        screen_logging(self._settings.secrets)
        try:
            async with Http(self._settings) as http:
                http.event_hooks = {"request": [self._address], "response": [self._note]}
                transport = streamable_http_client(
                    self._settings.mcp_url,
                    http_client=http,
                    terminate_on_close=False,  # the session is the sandbox
                    keep_open_on_network_error=True,  # a command may still have to be ended
                )
                # Revisions from 2026 on have no sessions.
                async with Client(
                    transport, mode="legacy", cache=None, validate_tool_results=False
                ) as self._client:
                    self._settled.set()
                    await self._over.wait()
        except Exception as error:
            self._failure = explain(error)
        finally:
            self._client = None
            self._settled.set()

    async def _address(self, request: httpx2.Request) -> None:
        """The URL is the template's. Left to itself, each connection would get a new sandbox."""
        request.headers["Mcp-Session-Id"] = self._id

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code


def _text(result: CallToolResult) -> str:
    return "\n".join(each.text for each in result.content if isinstance(each, TextContent))


def _json_in(text: str) -> object:
    """The service puts Markdown around it."""
    with suppress(ValueError):
        return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    return None
