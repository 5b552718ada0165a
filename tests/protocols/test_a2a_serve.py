"""A2A tasks outlive the real `perdure serve`."""

import httpx
import pytest
from a2a.client import A2AClientError

from tests.protocols.a2a_peer import Peer, State, fold, question, reply
from tests.server.serving import Server
from tests.support import PATIENCE_SECONDS


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path, "tests.protocols.a2a_desk")
    try:
        yield server.start()
    finally:
        server.close()


async def test_tasks_go_on_after_a_sigkill(server, tmp_path):
    async with httpx.AsyncClient(trust_env=False, timeout=PATIENCE_SECONDS) as http:
        peer = await Peer.at(server.url, http)
        done = await peer.send("weather Oslo", message_id="first")
        asked = await peer.send("ask One?|Two?", context_id=done.context_id)
        await peer.send("1", asked, message_id="answer")
        unpaid, unwanted = await peer.send("pay"), await peer.send("paint")
        events = peer.stream(f"hold {tmp_path}/gate")
        held = await fold(events, until="A first attempt")

        server.kill()
        with pytest.raises(A2AClientError):
            await fold(events, held)
        server.start()

        events = peer.subscribe(held)
        held = (await anext(events)).task
        (tmp_path / "gate").touch()
        held = await fold(events, held)
        assert held.status.state == State.TASK_STATE_COMPLETED
        assert reply(held) == "Done."
        assert await peer.get(done) == await peer.send("weather Oslo", message_id="first") == done
        assert question(await peer.send("1", asked, message_id="answer")) == "Two?"
        assert reply(await fold(peer.stream("2", asked))) == "Got: 1, 2"
        assert reply(await peer.send("approve", unpaid)) == "Got: Paid 12"
        assert (await peer.cancel(unwanted)).status.state == State.TASK_STATE_CANCELED
        assert "<html" in (await http.get(server.url)).text
        assert "agent-card" not in (await http.get(f"{server.url}openapi.json")).text

        for method in ("SendMessage", "message/send"):
            params = {"message": {"parts": "private words"}}
            call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            assert (await http.post(server.url, json=call)).json()["error"]["code"] == -32602
        assert "private words" not in server.output()

        # AG-UI is checked here too, to save starting another server.
        run = {"threadId": done.context_id, "runId": "r", "messages": []}
        assert "Got: Sunny in Oslo" in (await http.post(f"{server.url}ag-ui", json=run)).text
