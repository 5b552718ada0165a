"""Repeats, refusals and access, with requests that the official client would not make."""

import asyncio
import json
import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI
from pydantic import BaseModel

from perdure import Agent, ConfigurationError, Limits
from perdure.actors import validation
from perdure.protocols.ag_ui import Frontend, add_ag_ui
from perdure.server import create_app
from perdure.testing import AsyncLocalRuntime, FunctionModel
from tests.protocols.ag_ui_shop import PAINT, Shop


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def runtime(shop):
    agents = [shop.agent, Agent("plain", model="demo")]
    async with AsyncLocalRuntime(agents, limits=Limits(body_bytes=100_000)) as runtime:
        yield runtime


@pytest.fixture
def app(runtime):
    add_ag_ui(app := create_app(runtime))
    return app


async def post(app, *said, headers=(), path="/ag-ui", **fields):
    messages = [{"id": f"m{n}", "role": "user", "content": each} for n, each in enumerate(said)]
    body = json.dumps({"threadId": "t", "runId": "r", "messages": messages} | fields)
    headers = {"content-type": "application/json", **dict(headers)}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        return await client.post(f"http://localhost{path}", content=body, headers=headers)


async def run(app, *said, **fields):
    lines = (await post(app, *said, **fields)).raise_for_status().text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]


def resolved(events, payload):
    ids = [each["id"] for each in events[-1]["outcome"]["interrupts"]]
    return [{"interruptId": id, "status": "resolved", "payload": payload} for id in ids]


async def log(runtime, agent="shop"):
    return [event.type async for event in runtime.session(agent, "t").events()]


async def test_a_repeated_run_changes_nothing(app, runtime):
    def send():
        return run(app, 'add {"item": "tea"}', state={"cart": []}, tools=[PAINT])

    twins = await asyncio.gather(send(), send(), send())
    before = await log(runtime)
    await runtime.restart()
    again = await send()

    assert {each[-1]["type"] for each in [*twins, again]} == {"RUN_FINISHED"}
    assert before.count("turn/start") == 1
    assert await log(runtime) == before
    assert again[1]["messages"][-1]["content"] == "Got added"
    assert again[2]["snapshot"] == {"cart": ["tea"]}


async def test_a_repeated_answer_changes_nothing(app, shop):
    resume = resolved(await run(app, said := 'pay {"amount": 1}'), {"approved": True})
    runs = await asyncio.gather(*(run(app, said, resume=resume) for _ in range(3)))
    runs.append(await run(app, said, resume=resume))

    assert [each[-1].get("outcome") for each in runs] == [{"type": "success"}] * 4
    assert shop.ran["pay"] == 1


async def test_what_breaks_the_rules_for_interrupts_is_an_error(app, runtime):
    resume = resolved(await run(app, said := 'pay {"amount": 1}\npay {"amount": 2}'), True)
    before = await log(runtime)

    for events in [
        await run(app, said, "hi"),
        await run(app, said, resume=resume[:1]),
        await run(app, said, resume=[resume[0], resume[1] | {"payload": "yes"}]),
        await run(app, said, resume=[*resume, resume[0] | {"interruptId": "other"}]),
    ]:
        assert [each["type"] for each in events] == ["RUN_STARTED", "RUN_ERROR"]
    assert await log(runtime) == before


async def test_an_expired_approval_is_an_error(app, runtime):
    await post(app, "bid {}")
    async for event in runtime.session("shop", "t").events(follow=True):
        if event.type == "interaction/requested":
            entry = {"interruptId": event.payload["requestId"], "status": "resolved"}
        elif event.type == "turn/completed":
            break

    assert "expired" in (await run(app, resume=[entry | {"payload": True}]))[-1]["message"]
    assert (await run(app, resume=[entry | {"status": "cancelled"}]))[-1]["type"] == "RUN_FINISHED"


@pytest.mark.parametrize(
    ("said", "tool"),
    [
        (" ", PAINT),
        ([{"type": "document", "source": {"type": "url", "value": "https://a.example/"}}], PAINT),
        ("hi", PAINT | {"name": "two words"}),
        ("hi", PAINT | {"parameters": {"properties": 3}}),
    ],
)
async def test_a_bad_message_or_tool_stores_nothing(app, runtime, said, tool):
    assert (await run(app, said, tools=[tool], state={"a": 1}))[-1]["type"] == "RUN_ERROR"
    assert await log(runtime) == []


async def test_several_new_messages_make_one_turn(app, runtime, shop):
    source = {"type": "data", "value": "R0lGODlh", "mimeType": "image/gif"}
    await run(app, [{"type": "image", "source": source}], "half \ud83d")

    assert (await log(runtime)).count("turn/start") == 1
    assert shop.prompt[-2].media[0].source.decoded() == b"GIF89a"
    assert (await run(app, "", "half \ud83d"))[1]["messages"][1]["content"] == "half \ud83d"


async def test_half_an_emoji_from_the_front_end_is_stored_as_any_text_is(app, runtime, shop):
    half = "half \ud83d"
    fields = {
        "state": {half: [half]},
        "context": [{"description": half, "value": half}],
        "tools": [PAINT | {"description": half, "parameters": {"description": half}}],
    }

    for said in (["hi"], ["hi", "again"]):
        assert (await run(app, *said, **fields))[-1]["type"] == "RUN_FINISHED"

    assert shop.prompt[0].text.count("half \ufffd") == 4
    assert sum("ag-ui/" in each for each in await log(runtime)) == 3


async def test_a_client_cannot_replace_a_tool_of_the_agent(app, runtime, shop):
    await run(app, 'stock {"item": "tea"}', tools=[PAINT | {"name": "stock"}])
    assert shop.ran["stock"] == 1
    assert (await runtime.session("shop", "t").state(Frontend())).tools == ()


async def test_an_agent_without_the_capability_takes_only_messages(app, runtime):
    events = await run(app, "/ask", path="/ag-ui?agent=plain", tools=[PAINT], state={"a": 1})
    assert events[-1]["outcome"]["interrupts"][0]["metadata"]["tool"] == "ask_user"
    assert not [each for each in await log(runtime, "plain") if "custom" in each]


async def test_a_structured_output_is_the_result():
    class Count(BaseModel):
        apples: int

    async def count(messages):
        yield '{"apples": 3}'

    counter = Agent("counter", model=FunctionModel(count), output=Count, output_mode="prompt")
    async with AsyncLocalRuntime([counter]) as runtime:
        add_ag_ui(app := create_app(runtime))
        for said in (["How many?"], []):
            assert (await run(app, *said))[-1]["result"] == {"apples": 3}


async def test_the_checks_of_the_server_apply(runtime):
    add_ag_ui(app := create_app(runtime, token="secret"))
    token = {"authorization": "Bearer secret"}
    answers = [
        await post(app, "hi"),
        await post(app, "hi", headers=token | {"origin": "https://other.example"}),
        await post(app, "x" * 100_000, headers=token),
        await post(app, "hi", headers=token | {"content-type": "text/plain"}),
        await post(app, "hi", headers=token, threadId=" "),
        await post(app, "hi", headers=token, messages=None),
        await post(app, "hi", headers=token, path="/ag-ui?agent=nobody"),
    ]
    assert [each.status_code for each in answers] == [401, 403, 413, 415, 400, 400, 400]
    assert await log(runtime) == []
    assert app.openapi() == create_app(runtime, token="secret").openapi()


@pytest.mark.parametrize("own", [False, True])
async def test_a_thread_belongs_to_its_user(runtime, own):
    def user(request):
        return request.headers.get("x-user")

    if own:
        add_ag_ui(app := FastAPI(), runtime, user=user)
    else:
        add_ag_ui(app := create_app(runtime, user=user))

    answers = [await post(app, "hi", headers={"x-user": each}) for each in ("ann", "bob", "")]
    assert [each.status_code for each in answers] == [200, 403, 401]


async def test_wrong_set_ups_say_what_to_do(runtime, monkeypatch):
    with pytest.raises(ConfigurationError, match=r"add_ag_ui\(app, runtime\)"):
        add_ag_ui(FastAPI())
    with pytest.raises(ConfigurationError, match="from create_app"):
        add_ag_ui(create_app(runtime), user=lambda request: "ann")
    monkeypatch.setattr(validation, "find_spec", lambda name: None)
    with pytest.raises(ConfigurationError, match=r"perdure\[ag-ui\]"):
        add_ag_ui(create_app(runtime))


def test_the_capability_loads_no_sdk():
    code = "import sys, perdure.protocols.ag_ui; assert 'ag_ui' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
