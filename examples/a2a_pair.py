"""One runtime serves an agent over A2A, and an agent in another calls it as a tool.

It needs the extra `a2a`. As a rule the server is elsewhere, and is `perdure serve`.
"""

import asyncio
import logging
import secrets
import socket

import uvicorn

from perdure import Agent, AsyncRuntime, ToolContext, tool
from perdure.protocols.a2a import A2AServer, RemoteAgent
from perdure.testing import AsyncLocalRuntime, FunctionModel, ToolCall


def passing_on(tool_name):
    """Stands in for a model such as "openai:gpt-4.1-mini"."""

    async def model(messages):
        last = messages[-1]
        asking = ToolCall(tool_name, {"message": last.text})
        yield asking if last.role == "user" else last.text.splitlines()[-1]

    return FunctionModel(model)


@tool(idempotent=True)
async def book(message: str, context: ToolContext) -> str:
    """Book a room."""
    return f"{message}: booked for {await context.ask('For how many nights?')} nights."


async def main():
    listener, token = socket.create_server(("127.0.0.1", 0)), secrets.token_urlsafe()

    # The hotel's side. Its runtime needs no Ray, so that both fit in one script.
    desk = Agent("desk", model=passing_on("book"), tools=[book])
    app = A2AServer(AsyncLocalRuntime([desk]), token=token)
    # A task this quick may end as its caller subscribes, and the SDK warns of that.
    logging.getLogger("a2a").setLevel(logging.ERROR)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    serving = asyncio.create_task(server.serve([listener]))

    # The traveller's side knows only an address and a token.
    hotel = RemoteAgent(
        "hotel",
        f"http://127.0.0.1:{listener.getsockname()[1]}",
        description="Books rooms.",
        headers={"Authorization": f"Bearer {token}"},
    )
    planner = Agent("planner", model=passing_on("call_hotel"), tools=[hotel.as_tool()])

    async with AsyncRuntime([planner], store="memory://") as runtime:
        trip = runtime.session(planner, "ann")
        [question] = (await trip.call("A room in Oslo")).pending
        print(question.reason)
        # -> For how many nights?
        turn = await trip.respond(question.request_id, "2")
        print((await turn.wait()).text)
        # -> A room in Oslo: booked for 2 nights.

    server.should_exit = True
    await serving


asyncio.run(main())
