"""The A2A server, through the official clients."""

import asyncio
import contextlib
import socket
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from a2a import types as a2a
from a2a.utils import errors
from fastapi import FastAPI
from google.protobuf.json_format import MessageToDict
from pydantic import BaseModel

from perdure import Agent, ConfigurationError, Limits
from perdure.protocols.a2a import A2AServer
from perdure.testing import AsyncLocalRuntime, FunctionModel, ToolCall
from tests.needs import need
from tests.protocols.a2a_desk import desk, opened
from tests.protocols.a2a_peer import Peer, State, fold, question, reply, request
from tests.support import PATIENCE_SECONDS

OLD_PYTHON = Path(__file__).parents[2] / ".cache/a2a-0.3/bin/python"
CARD = ".well-known/agent-card.json"
BODY_BYTES = 100_000


class Count(BaseModel):
    apples: int


async def count(messages):
    yield '{"apples": 3}'


async def delegate(messages):
    last = messages[-1]
    yield last.text if last.role == "tool" else ToolCall("call_desk", {"message": last.text})


counter = Agent("head count", model=FunctionModel(count), output=Count, output_mode="prompt")
boss = Agent("boss", model=FunctionModel(delegate), tools=[desk.as_tool()])


class Quiet(uvicorn.Server):
    capture_signals = contextlib.nullcontext  # or its exit would end every later test's streams


@pytest.fixture
async def site():
    limits = Limits(body_bytes=BODY_BYTES)
    runtime = AsyncLocalRuntime([desk, counter, boss], grace_seconds=0.05, limits=limits)
    app = FastAPI()
    app.mount("/users", A2AServer(runtime, user=lambda request: request.headers.get("x-user")))
    app.mount("/locked", A2AServer(runtime, token="sesame"))
    app.mount("/", A2AServer(runtime))
    server = Quiet(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    async with runtime, contextlib.AsyncExitStack() as exits:
        listener = exits.enter_context(socket.create_server(("127.0.0.1", 0)))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        serving = asyncio.create_task(server.serve([listener]))

        def connect(headers=None):
            options = {"timeout": PATIENCE_SECONDS, "trust_env": False, "verify": False}
            http = httpx.AsyncClient(base_url=url, headers=headers, **options)
            exits.push_async_callback(http.aclose)
            return http

        async def peer(path="", headers=None):
            return await Peer.at(url + path, connect(headers))

        yield SimpleNamespace(url=url, runtime=runtime, connect=connect, peer=peer)
        server.should_exit = True
        await serving


@pytest.fixture
async def peer(site):
    return await site.peer()


def data(task):
    return MessageToDict(task.status.message.parts[1].data)


@pytest.mark.parametrize("streaming", [False, True])
async def test_the_current_client_holds_a_conversation(peer, streaming):
    def say(*args, **fields):
        return fold(peer.stream(*args, **fields)) if streaming else peer.send(*args, **fields)

    first = await say("weather Oslo")
    assert (first.status.state, reply(first)) == (State.TASK_STATE_COMPLETED, "Got: Sunny in Oslo")
    asked = await say("ask Name?", context_id=first.context_id)
    assert question(asked) == "Name?"
    answered = await say("Ada", asked)
    assert (answered.id, reply(answered)) == (asked.id, "Got: Ada")
    last = await say("recall", context_id=first.context_id)
    assert reply(last) == "weather Oslo / ask Name? / recall"

    got = await peer.get(asked)
    assert (got.status, got.artifacts) == (answered.status, answered.artifacts)
    said = [each.parts[0].text for each in got.history]
    assert said == ["ask Name?", "One moment.", "Ada", "Got: Ada"]
    assert len((await peer.get(asked, history_length=1)).history) == 1


async def test_the_old_client_holds_a_conversation(site):
    need(OLD_PYTHON.exists(), "the A2A 0.3 client, which `make install` gets")
    script = Path(__file__).with_name("a2a_old_client.py")
    client = await asyncio.create_subprocess_exec(
        OLD_PYTHON, "-I", script, site.url, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await client.communicate()

    talk = [
        "completed Got: Sunny in Oslo",
        "input-required Name?",
        "completed Got: Ada",
        "completed weather Oslo / ask Name? / recall",
    ]
    later = [*["completed Got: Ada"] * 2, *["input-required Sure?"] * 2, "canceled One moment."]
    assert output.decode().splitlines() == [*talk, *talk, *later]


async def test_a_message_sent_again_is_the_same_task(peer):
    first, again = await asyncio.gather(*[peer.send("hello", message_id="m") for _ in range(2)])
    assert first == again
    assert (await peer.send("other words", message_id="m")).context_id != first.context_id
    with pytest.raises(errors.InvalidParamsError, match="already used"):
        await peer.send("other words", message_id="m", context_id=first.context_id)


async def test_an_answer_sent_again_does_not_settle_the_next_question(peer):
    task = await peer.send("ask One?|Two?", message_id="m")
    assert question(task) == "One?"
    with pytest.raises(errors.InvalidParamsError, match="another message"):
        await peer.send("1", task, message_id="m")
    for each in await asyncio.gather(*[peer.send("1", task, message_id="a") for _ in range(3)]):
        assert question(each) == "Two?"
    assert question(await fold(peer.stream("1", task, message_id="a"))) == "Two?"
    for _ in range(2):
        assert reply(await peer.send({"n": 2}, task, message_id="b")) == 'Got: 1, {"n":2}'
    with pytest.raises(errors.UnsupportedOperationError, match="completed"):
        await peer.send("3", task)


async def test_an_answer_can_name_its_request(peer):
    task = await peer.send("ask One?|Two?")
    second = {"requestId": data(task)["pending"][1]["requestId"]}
    assert question(await peer.send("2", task, metadata=second)) == "One?"
    with pytest.raises(errors.InvalidParamsError, match="settled"):
        await peer.send("2", task, metadata=second)


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        ("Yes.", "Paid 12"),
        ({"approved": True, "arguments": {"amount": 5}}, "Paid 5"),
        ("deny", "denied"),
        ({"approved": False, "reason": "Too dear"}, "Too dear"),
    ],
)
async def test_an_approval_takes_only_a_clear_verdict(peer, answer, result):
    task = await peer.send("pay")
    assert 'pay({"amount":12})' in question(task)
    for unclear in ("yes, but half", {"approved": "no"}):
        with pytest.raises(errors.InvalidParamsError, match="approval"):
            await peer.send(unclear, task)
    assert result in reply(await peer.send(answer, task))


@pytest.mark.parametrize("path", ["", "agents/boss"])
async def test_a_running_tool_asks_even_from_a_sub_agent(site, path):
    peer = await site.peer(path)
    task = await peer.send("paint")
    assert question(task) == "Which colour?"
    for _ in range(2):
        assert "Painted red" in reply(await peer.send("red", task, message_id="a"))


async def test_an_unknown_outcome_waits_to_be_reconciled(site, peer, tmp_path):
    task = await peer.send(f"charge {tmp_path}/gate", wait=False)
    await opened(tmp_path / "gate.reached")
    events = peer.subscribe(task)
    await anext(events)
    await site.runtime.restart()
    while not (await anext(events)).HasField("status_update"):
        pass
    assert data(await peer.get(task))["pending"][0]["kind"] == "unknown_outcome"
    with pytest.raises(errors.InvalidParamsError, match="rerun"):
        await peer.send("It went through", task)
    await peer.send({"result": "Charged once"}, task, wait=False)
    assert reply(await fold(events, task)) == "Got: Charged once"


async def test_a_failed_turn_is_a_failed_task_without_its_words(peer):
    for task in (await peer.send("fail"), await fold(peer.stream("fail"))):
        assert (task.status.state, reply(task)) == (State.TASK_STATE_FAILED, "")
        assert "Out of ink" in task.status.message.parts[0].text


async def test_a_void_attempt_leaves_the_streamed_artifact(site, peer, tmp_path):
    events = peer.stream(f"hold {tmp_path}/gate")
    task = await fold(events, until="A first attempt")
    assert task.status.state == State.TASK_STATE_WORKING
    await site.runtime.restart()
    assert (await fold(events, task, until="")).status.state == State.TASK_STATE_WORKING
    (tmp_path / "gate").touch()
    assert reply(await fold(events, task)) == "Done."


async def test_cancel_ends_a_task_and_its_streams(peer, tmp_path):
    events = peer.stream(f"hold {tmp_path}/gate")
    task = await fold(events, until="A first attempt")
    assert (await peer.cancel(task)).status.state == State.TASK_STATE_CANCELED
    assert (await fold(events, task)).status.state == State.TASK_STATE_CANCELED
    with pytest.raises(errors.TaskNotCancelableError):
        await peer.cancel(task)
    with pytest.raises(errors.UnsupportedOperationError):
        await fold(peer.subscribe(task))


async def test_a_message_steers_a_working_task_and_resumes_an_interrupted_one(site, peer, tmp_path):
    events = peer.stream(f"hold {tmp_path}/gate")
    task = await fold(events, until="A first attempt")
    await peer.send("left", task, wait=False)
    await site.runtime.session(desk, task.context_id).interrupt()
    assert "interrupted" in question(await fold(events, task))
    assert reply(await peer.send("right", task)).endswith("gate / left / right")


async def test_a_parked_task_says_what_it_waits_for(peer):
    asked = await peer.send("ask Name?", context_id="a.1/b c")
    parked = await peer.send("hello", context_id=asked.context_id)
    streamed = await fold(peer.stream("again", context_id=asked.context_id))
    for task in (parked, streamed):
        assert task.status.state == State.TASK_STATE_SUBMITTED
        assert data(task) == {"blockedBy": asked.id}
    assert (await peer.cancel(streamed)).status.state == State.TASK_STATE_CANCELED
    events = peer.subscribe(parked)
    await anext(events)
    await peer.cancel(asked)
    assert reply(await fold(events, parked)) == "ask Name? / hello"


async def test_a_context_lists_its_tasks_by_the_page(peer):
    ids = [(await peer.send(text, context_id="c")).id for text in ("one", "two", "ask Three?")]

    async def page(**fields):
        found = await peer.plain.list_tasks(a2a.ListTasksRequest(context_id="c", **fields))
        return [each.id for each in found.tasks], found.next_page_token

    first, token = await page(page_size=2)
    assert (first, await page(page_token=token)) == ([ids[2], ids[1]], ([ids[0]], ""))
    assert await page(status=State.TASK_STATE_INPUT_REQUIRED) == ([ids[2]], "")


async def test_each_agent_has_a_path_and_structured_output_is_data(site):
    task = await (await site.peer("agents/head%20count")).send("How many?")
    assert MessageToDict(task.artifacts[0].parts[0].data) == {"apples": 3}
    with pytest.raises(errors.TaskNotFoundError):
        await (await site.peer()).get(task)
    assert (await site.connect().get(f"agents/nobody/{CARD}")).status_code == 404


async def test_media_is_stored_and_bad_input_is_refused(site, peer):
    task = await peer.send(a2a.Part(raw=b"GIF89a", media_type="image/gif"))
    session = site.runtime.session(desk, task.context_id)
    [image] = (await session.snapshot()).messages[0].media
    assert await session.media(image.source.id) == b"GIF89a"
    with pytest.raises(errors.ContentTypeNotSupportedError):
        await peer.send(a2a.Part(raw=b"PK", media_type="application/zip"))
    for said, fields in [(" ", {}), ("hi", {"task_id": task.id, "context_id": "other"})]:
        with pytest.raises(errors.InvalidParamsError):
            await peer.send(said, **fields)
    turn, seq, context = task.id.split(".")
    for id in ("x", f"{turn}.1.{context}", f"{turn}.999.{context}", f"f.{seq}.{context}", "a.1. "):
        with pytest.raises(errors.TaskNotFoundError):
            await peer.get(a2a.Task(id=id))
    await session.delete()
    with pytest.raises(errors.TaskNotFoundError):
        await peer.get(task)


async def test_a_user_is_who_the_server_says(site):
    ada, bob = [await site.peer("users", {"x-user": each}) for each in ("ada", "bob")]
    claim = {"metadata": {"userId": "ada"}}
    task = await ada.send("ask Name?", message_id="m")
    for attempt in (bob.get(task), bob.cancel(task), bob.send("Bob", task, **claim)):
        with pytest.raises(errors.TaskNotFoundError):
            await attempt
    with pytest.raises(errors.TaskNotFoundError):
        await fold(bob.subscribe(task))
    with pytest.raises(errors.InvalidParamsError):
        await bob.send("recall", context_id=task.context_id, **claim)
    listed = await bob.plain.list_tasks(a2a.ListTasksRequest(context_id=task.context_id))
    assert not listed.tasks
    await bob.send("ask Name?", message_id="m", **claim)
    assert sorted(each.user for each in await site.runtime.sessions()) == ["ada", "bob"]


async def test_a_session_id_in_the_metadata_carries_memory(site):
    ada, bob = [await site.peer("users", {"x-user": each}) for each in ("ada", "bob")]
    claim = {"userId": "ada", "sessionId": "s"}
    await ada.send("one", metadata=claim)
    assert reply(await ada.send("two", metadata=claim)) == "one / two"
    assert reply(await ada.send("three", metadata=claim | {"userId": 7})) == "three"
    assert reply(await bob.send("four", metadata=claim)) == "four"


async def test_the_servers_checks_apply(site):
    http = site.connect({"A2A-Version": "1.0"})
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage"}
    call["params"] = MessageToDict(request("hello"))

    async def endless():
        yield b" " * (BODY_BYTES + 1)

    refusals = [
        await http.get(f"locked/{CARD}"),
        await http.post("locked/", json=call),
        await http.post("users/agents/boss", json=call),
        await http.post("", json=call, headers={"Origin": "https://other.example"}),
        await http.post("", json=call, headers={"Host": "other.example"}),
        await http.post("", content=endless(), headers={"Content-Type": "application/json"}),
        await http.post("", content="{}", headers={"Content-Type": "text/plain"}),
    ]
    assert [each.status_code for each in refusals] == [401, 401, 401, 403, 403, 413, 415]
    assert await site.runtime.sessions() == []
    token = {"Authorization": "Bearer sesame"}
    assert "bearer" in (await http.get(f"locked/{CARD}", headers=token)).json()["securitySchemes"]
    assert reply(await (await site.peer("locked", token)).send("hello")) == "hello"


async def test_on_ready_gets_each_card_even_after_a_failure():
    runtime, urls = AsyncLocalRuntime([desk, boss]), asyncio.Queue()

    async def register(card):
        urls.put_nowait(card.supported_interfaces[0].url)
        raise OSError("The registry is down.")

    async with A2AServer(runtime, url="https://a.example/x", on_ready=register).lifespan():
        assert await urls.get() == "https://a.example/x/"
        assert await urls.get() == "https://a.example/x/agents/boss/"
    with pytest.raises(ConfigurationError, match="needs url"):
        A2AServer(runtime, on_ready=register)


async def test_a_client_may_leave_while_it_sends():
    headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": "/", "query_string": b"", "headers": headers}
    heard, sent = asyncio.Queue(), asyncio.Queue()
    heard.put_nowait({"type": "http.disconnect"})
    async with AsyncLocalRuntime([desk]) as runtime:
        await A2AServer(runtime)(scope, heard.get, sent.put)
    assert sent.get_nowait()["status"] == 400
