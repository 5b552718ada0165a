"""A server on the SDK. `shop.py` speaks stdio, and `shop.py PORT` streamable HTTP and SSE."""

import asyncio
import base64
import json
import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import mcp_types as types
import uvicorn
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Resolve
from mcp.server.mcpserver.resolve import ElicitationResult
from pydantic import BaseModel
from starlette.responses import PlainTextResponse

server = MCPServer("shop", log_level="CRITICAL")


def note(ledger, line):
    with Path(ledger).open("a") as file:
        file.write(f"{line}\n")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def picture(size: int) -> types.CallToolResult:
    data = base64.b64encode(b"x" * size).decode()
    image = types.ImageContent(data=data, mime_type="image/png")
    return types.CallToolResult(content=[types.TextContent(text="A picture"), image])


@server.tool()
def fail(text: str, code: int = 0) -> types.CallToolResult:
    if code:
        raise MCPError(code, text)
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


@server.tool()
async def work(ledger: str, context: Context) -> str:
    """Runs until the ledger says "go"."""
    note(ledger, f"began {os.getpid()}")
    await context.report_progress(1, 2, "Halfway")
    try:
        while "go" not in Path(ledger).read_text().split():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        note(ledger, "cancelled")
        raise
    return "worked"


class Seats(BaseModel):
    seats: int


def how_many(guest: str) -> Elicit[Seats]:
    return Elicit(f"How many seats for {guest}?", Seats)


@server.tool()
def book(guest: str, answer: Annotated[ElicitationResult[Seats], Resolve(how_many)]) -> str:
    return f"{answer.data.seats} for {guest}" if answer.action == "accept" else answer.action


@server.tool()
async def grow(name: str, context: Context) -> str:
    server.add_tool(lambda: "new", name=name)
    await context.notify_tools_changed()
    if context.protocol_version < "2026":
        await context.session.send_tool_list_changed()
    return "grown"


@server.tool()
def surroundings(context: Context) -> str:
    if request := context.request_context.request:
        return json.dumps([request.headers.get("x-shop"), context.protocol_version])
    return json.dumps([os.environ.get("SHOP"), os.environ.get("UNRELATED"), str(Path.cwd())])


def serve_http(port):
    streamable, sse = server.streamable_http_app(), server.sse_app()

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return await streamable(scope, receive, send)
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        # A stand-in for a gateway: it keeps a record, and gives the status that a file holds.
        if ledger := headers.get("x-ledger"):
            note(ledger, f"{scope['path']}?{scope['query_string'].decode()}")
        if (status := headers.get("x-status-file")) and Path(status).exists():
            return await PlainTextResponse("No", int(Path(status).read_text()))(
                scope, receive, send
            )
        return await (streamable if scope["path"] == "/mcp" else sse)(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    serve_http(int(sys.argv[1])) if sys.argv[1:] else server.run()
