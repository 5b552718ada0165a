"""The official client, which checks the order of events, against a real server."""

import asyncio
import json
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
import uvicorn

from perdure.protocols.ag_ui import Frontend, add_ag_ui
from perdure.server import create_app
from perdure.testing import AsyncLocalRuntime
from tests.needs import need
from tests.protocols.ag_ui_shop import PAINT, Shop

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def node():
    installed = (HERE / "../../.cache/ag-ui/node_modules").is_dir()
    need(installed, "the AG-UI client, which `make install` gets if there is npm")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", HERE / "ag_ui_client.mjs"], **pipes) as process:
        yield process
        process.kill()


class Page:
    def __init__(self, node, url):
        self._node, self._who = node, {"page": uuid4().hex, "url": url, "threadId": "t"}

    async def run(self, text=None, *, add=(), state=None, leave_at=None, **parameters):
        said = [{"id": uuid4().hex, "role": "user", "content": text}] if text else []
        parameters.setdefault("tools", [PAINT])
        command = {"add": [*add, *said], "state": state, "leaveAt": leave_at}
        print(json.dumps(self._who | command | {"parameters": parameters}), file=self._node.stdin)
        self._node.stdin.flush()
        run = SimpleNamespace(**json.loads(await asyncio.to_thread(self._node.stdout.readline)))
        assert leave_at or (run.thrown, run.warnings) == (None, [])
        run.types = [each["type"] for each in run.events]
        run.end = run.events[-1]
        run.texts = [each["content"] for each in run.messages if each.get("content")]
        return run

    async def answer(self, run, payload):
        [interrupt] = run.interrupts
        entry = {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}
        return await self.run(resume=[entry])

    async def cancel(self, run):
        entries = [{"interruptId": each["id"], "status": "cancelled"} for each in run.interrupts]
        return await self.run(resume=entries)


@pytest.fixture
async def site(node):
    shop = Shop()
    async with AsyncLocalRuntime([shop.agent], grace_seconds=0) as runtime:
        add_ag_ui(app := create_app(runtime))
        config = uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/ag-ui"
            yield SimpleNamespace(
                shop=shop,
                runtime=runtime,
                session=runtime.session("shop", "t"),
                page=Page(node, url),
                reload=lambda: Page(node, url),
            )
            server.should_exit = True
            await serving


def result(call_id, content):
    return {"id": uuid4().hex, "role": "tool", "toolCallId": call_id, "content": content}


async def until(session, type):
    async for _ in session.events(follow=True, types=[type]):
        return


async def test_a_conversation_goes_on_across_restarts(site):
    page, shop = site.page, site.shop
    context = [{"description": "Page", "value": "checkout"}]

    run = await page.run('stock {"item": "tea"}', state={"cart": ["jam"]}, context=context)
    assert run.texts[1:] == ["3 of tea", "Got 3 of tea"]
    call = run.messages[1]["toolCalls"][0]["function"]
    assert (call["name"], json.loads(call["arguments"])) == ("stock", {"item": "tea"})
    assert "MESSAGES_SNAPSHOT" not in run.types
    assert '- Page: checkout\n- Shared state: {"cart": ["jam"]}' in shop.prompt[0].text

    run = await page.run('paint {"colour": "red"}', context=context)
    [call_id] = run.end["outcome"]["pendingToolCallIds"]
    assert run.messages[-1]["toolCalls"][0]["id"] == call_id
    await site.runtime.restart()
    run = await page.run(add=[result(call_id, "painted")], context=context)
    assert run.texts[-2:] == ["painted", "Got painted"]
    assert "checkout" in shop.prompt[0].text

    run = await page.run('add {"item": "tea"}', context=context)
    assert run.state == {"cart": ["jam", "tea"]}

    run = await page.run("size {}", context=context)
    [asked] = run.interrupts
    assert (asked["reason"], asked["message"]) == ("input_required", "Which size?")
    assert asked["responseSchema"] == {"type": "string"}
    await site.runtime.restart()
    run = await page.answer(run, "large")
    assert (run.texts[-1], run.interrupts) == ("Got large", [])

    stored = (await site.session.snapshot()).messages
    assert [(each["role"], each.get("content", "")) for each in run.messages] == [
        (each.role, each.text) for each in stored
    ]
    assert shop.ran["stock"] == 1
    assert (await site.session.state(Frontend())).state == run.state
    changes = [e.payload["name"] async for e in site.session.events() if "custom" in e.type]
    # The last run gave no context.
    assert [each[6:] for each in changes] == ["tools", "context", "state", "state", "context"]

    reloaded = await site.reload().run()
    assert (reloaded.texts, reloaded.state) == (run.texts, run.state)


@pytest.mark.parametrize(
    ("payload", "text", "paid"),
    [
        ({"approved": True}, "paid 5", 1),
        ({"approved": True, "editedArgs": {"amount": 2}}, "paid 2", 1),
        ({"approved": False, "reason": "Too dear"}, "Too dear", 0),
    ],
)
async def test_an_approval_is_an_interrupt(site, payload, text, paid):
    run = await site.page.run('pay {"amount": 5}')
    [asked] = run.interrupts
    assert asked["reason"] == "tool_call"
    assert asked["toolCallId"] == run.messages[-1]["toolCalls"][0]["id"]

    run = await site.page.answer(run, payload)

    assert run.texts[-1].endswith(text)
    assert site.shop.ran["pay"] == paid
    assert "TOOL_CALL_START" not in run.types


async def test_an_unknown_outcome_is_reconciled(site):
    run = await site.page.run("ship {}")
    assert (await site.page.answer(run, "yes")).end["type"] == "RUN_ERROR"
    assert (await site.page.answer(run, {"result": "sent"})).texts[-1] == "Got sent"


async def test_a_reloaded_page_learns_of_a_question_and_may_cancel_it(site):
    await site.page.run("size {}")
    page = site.reload()

    run = await page.cancel(await page.run())

    assert run.end["outcome"] == {"type": "cancelled"}
    assert (await page.run("hi")).texts[-1] == "You said hi"


async def test_a_frontend_call_waits_beside_an_interrupt(site):
    run = await site.page.answer(await site.page.run('paint {}\npay {"amount": 1}'), True)
    [call_id] = run.end["outcome"]["pendingToolCallIds"]
    assert len(run.messages[1]["toolCalls"]) == 2

    run = await site.page.run(add=[result(call_id, "")])

    assert [each.text for each in site.shop.prompt[-2:]] == ["(no output)", "paid 1"]
    assert [each["role"] for each in run.messages].count("tool") == 2


async def test_a_new_message_leaves_a_frontend_call_behind(site):
    await site.page.run("paint {}")
    run = await site.page.run("hi")
    assert run.texts[1:] == ["The turn was cancelled before an answer came.", "hi", "You said hi"]


async def test_a_voided_attempt_leaves_the_messages(site):
    running = asyncio.create_task(site.page.run("flaky"))
    await until(site.session, "model/chunk")
    site.shop.gate.set()
    run = await running

    assert "Void" in [each.get("delta") for each in run.events]
    assert "TOOL_CALL_START" not in run.types
    assert [each["content"] for each in run.messages] == ["flaky", "You said flaky"]


async def test_an_open_run_outlives_its_actors(site):
    running = asyncio.create_task(site.page.run("slow"))
    await until(site.session, "model/chunk")
    await site.runtime.restart()
    site.shop.gate.set()
    assert (await running).texts == ["slow", "You said slow"]


async def test_a_reply_ends_as_hooks_left_it(site):
    assert (await site.page.run("secret")).texts == ["secret", "Redacted."]


async def test_a_failed_turn_is_an_error(site):
    run = await site.page.run("fail")
    assert run.end["type"] == "RUN_ERROR"
    assert "No credit." in run.end["message"]
    assert (await site.page.run("hi")).texts == ["fail", "hi", "You said hi"]


async def test_a_turn_goes_on_without_its_client_which_then_catches_up(site):
    await site.page.run("slow", leave_at="TEXT_MESSAGE_CONTENT")
    site.shop.gate.set()
    await until(site.session, "turn/completed")

    assert (await site.page.run("hi")).texts == ["slow", "You said slow", "hi", "You said hi"]
    assert site.shop.ran["slow"] == 1


async def test_a_client_joins_a_reply_that_is_under_way(site):
    await site.page.run("slow", leave_at="TEXT_MESSAGE_CONTENT")
    run = await site.page.run(leave_at="TEXT_MESSAGE_CONTENT")
    assert run.types[1:4] == ["MESSAGES_SNAPSHOT", "TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT"]
    site.shop.gate.set()
    assert (await site.page.run()).texts == ["slow", "You said slow"]


async def test_a_paused_turn_is_an_interrupt(site):
    running = asyncio.create_task(site.page.run("slow"))
    await site.shop.reached.wait()
    await site.session.interrupt()
    run = await running
    assert run.interrupts[0]["reason"] == "perdure:paused"
    site.shop.gate.set()
    assert (await site.page.answer(run, True)).texts == ["slow", "You said slow"]


async def test_messages_that_came_another_way_are_shown_and_not_taken_as_new(site):
    await site.session.call("hi")
    await site.session.inject("aside")
    assert (await site.page.run()).texts == ["hi", "You said hi", "aside"]
    await site.page.run("more")
    assert [each.text for each in site.shop.prompt if each.role == "user"] == [
        "hi",
        "aside",
        "more",
    ]
