"""perdure calling perdure over A2A."""

import asyncio
import socket

import uvicorn

from perdure import ToolContext, tool
from perdure.protocols.a2a import A2AServer, RemoteAgent
from perdure.testing import AsyncLocalRuntime
from tests.teams.cast import using

TOKEN = "a-token-of-the-other-team"


async def test_a_question_and_an_approval_outlast_crashes_on_both_sides():
    booked = []

    @tool(idempotent=True, approval=True)
    async def book(context: ToolContext) -> str:
        booked.append(await context.ask("Which city?"))
        return booked[-1]

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    far = RemoteAgent("far", url, headers={"Authorization": f"Bearer {TOKEN}"})
    lead = using("lead", far.as_tool())
    async with (
        AsyncLocalRuntime([using("desk", book)]) as theirs,
        AsyncLocalRuntime([lead]) as ours,
    ):
        app = A2AServer(theirs, token=TOKEN)
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, ws="none"))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            chat, asked = ours.session(lead, "ann"), []
            outcome = await chat.call("Book a room")
            for answer in ("perhaps", "yes", "Oslo"):
                [request] = outcome.pending
                asked.append(request.reason)
                turn = await chat.respond(request.request_id, answer)
                await asyncio.gather(ours.restart(), theirs.restart())
                outcome = await turn.wait()
        finally:
            server.should_exit = True
            await serving

    assert (outcome.text, booked) == ("lead(desk(Oslo))", ["Oslo"])
    assert "book" in asked[0]
    assert "Send 'approve'" in asked[1]
    assert asked[2] == "Which city?"
