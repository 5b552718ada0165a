"""What holds for every adapter, each on its SDK against a stand-in server."""

import asyncio
import json
import pickle
import socket
import subprocess
import sys
import threading
import time
import traceback
from email.utils import formatdate

import pytest

from perdure import (
    Agent,
    ConfigurationError,
    GenerateOptions,
    Model,
    ModelRequest,
    Thinking,
    ToolUse,
    models,
)
from perdure.models import OpenAIModel, as_model, model_name
from tests.models.asking import (
    CALLED,
    HELLO,
    KEY,
    PNG,
    WAV,
    WEATHER,
    answered,
    ask,
    failure,
    message,
    sent,
)
from tests.models.stand_in import DROP, STALL, opening, text, text_block
from tests.support import PATIENCE_SECONDS

NAMES = [
    "openai:small",
    "dashscope:qwen-plus",
    "gemini:gemini-3-flash",
    "ollama:qwen3:8b",
    "anthropic:claude-haiku-4-5",
    "pydantic-ai:openai-chat:small",
    "pydantic-ai:anthropic:claude-haiku-4-5",
]


@pytest.fixture(autouse=True)
def keys(server, monkeypatch):
    for provider in ("OPENAI", "DASHSCOPE", "GEMINI", "OLLAMA", "ANTHROPIC"):
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)


# The short names share all of this with `openai:NAME`.
@pytest.fixture(params=[NAMES[0], *NAMES[4:]])
def model(request):
    return as_model(request.param)


def half_a_reply(model):
    return [opening(), *text_block(0, "Hel")[:2]] if "claude" in model.name else [text("Hel")]


@pytest.mark.parametrize("name", NAMES)
async def test_a_name_gives_a_model_that_travels_without_its_client(server, name):
    model = as_model(name)
    await sent(server, model)
    copy = pickle.loads(pickle.dumps(model))
    await sent(server, copy)

    assert isinstance(copy, Model)
    assert model_name(Agent("a", model=copy)) == name
    assert server.requests[0] == server.requests[1]
    assert name.endswith(f":{server.requests[0].body['model']}")
    assert server.requests[0].authorization == f"Bearer {KEY}"
    assert KEY not in repr(model) + repr(vars(model))


def test_constructing_a_model_imports_no_sdk():
    script = f"""if True:
        import sys
        from perdure.models import as_model
        list(map(as_model, {NAMES}))
        assert not sys.modules.keys() & {{"openai", "anthropic", "pydantic_ai"}}
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("name", "module"), [("anthropic:x", "anthropic"), ("pydantic-ai:groq:x", "pydantic_ai")]
)
def test_a_missing_extra_says_what_to_install(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(ConfigurationError, match=rf"install 'perdure\[{name.split(':')[0]}\]'"):
        as_model(name)


@pytest.mark.parametrize(
    "arguments", [{"name": " "}, {"options": {"seed": 1}}, {"media": "image"}], ids=str
)
def test_wrong_arguments_are_refused(arguments):
    with pytest.raises(ConfigurationError):
        OpenAIModel(**{"name": "small", **arguments})


async def test_options_are_kept_for_the_agent_to_merge(server):
    options = GenerateOptions(seed=7)
    model = OpenAIModel("small", options=options)

    assert model.options is options
    assert "seed" not in await sent(server, model)


async def test_one_client_is_built_off_the_loop_and_outlives_a_cancelled_call(server):
    building, release, built = threading.Event(), threading.Event(), []

    class Slow(OpenAIModel):
        def _connect(self):
            building.set()
            built.append(release.wait(PATIENCE_SECONDS))
            return super()._connect()

    model = Slow("small")
    first, second = (asyncio.create_task(ask(model)) for _ in range(2))
    await asyncio.to_thread(building.wait)
    first.cancel()
    server.will_say("Hi")
    release.set()

    assert (await second).text == "Hi"
    assert built == [True]


def test_a_model_works_in_one_event_loop_after_another(server, model):
    for _ in range(2):
        asyncio.run(sent(server, model))


@pytest.mark.parametrize("name", ["openai:small", "anthropic:small"])
async def test_the_sdk_has_no_timeout_for_a_reply(name):
    timeout = (await as_model(name)._client()).timeout

    assert (timeout.read, timeout.write, timeout.pool) == (None, None, None)


@pytest.mark.parametrize("way", ["cancelled", "closed"])
async def test_leaving_a_stream_closes_its_request(server, model, way):
    server.will_stream(*half_a_reply(model), STALL)
    stream = model.stream(ModelRequest([HELLO]))
    assert await anext(stream) == "Hel"

    if way == "closed":
        await stream.aclose()
    else:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await anext(stream)

    assert server.hung_up.wait(10)  # blocking, so that no later clean-up can do it


# Failures


async def test_a_status_decides_whether_to_try_again_and_the_sdk_never_does(server, model):
    statuses = {400: False, 401: False, 404: False, 408: True, 429: True, 500: True, 529: True}
    for status, transient in statuses.items():
        server.will_refuse(status, "No")

        error = await failure(model)

        assert (error.status, error.transient) == (status, transient)
    assert len(server.requests) == len(statuses)


async def test_the_wait_that_a_server_asks_for_is_reported(server, model):
    async def wait(headers, **fields):
        server.will_refuse(429, "Busy", headers, **fields)
        return (await failure(model)).retry_after

    assert await wait({"Retry-After": "7"}) == 7
    assert await wait({"Retry-After": "7", "Retry-After-Ms": "6500"}) == 6.5
    assert 500 < await wait({"Retry-After": formatdate(time.time() + 600, usegmt=True)}) <= 600
    assert await wait({"Retry-After": formatdate(0, usegmt=True)}) == 0
    assert await wait({}, details=[{"retryDelay": "31s"}]) == 31
    for nonsense in ("soon", "-1", "nan", "inf"):
        assert await wait({"Retry-After": nonsense}) is None


async def test_an_empty_account_is_told_from_a_rate_limit(server, model):
    async def is_transient(message, **fields):
        server.will_refuse(429, message, **fields)
        return (await failure(model)).transient

    assert not await is_transient("Over quota", code="insufficient_quota")
    assert not await is_transient("No", details={"error_code": "enforced_spend_limit_reached"})
    assert not await is_transient("No", details=[{"quotaId": "GenerateRequestsPerDayPerProject"}])
    assert await is_transient("See error-code#token-limit", code="insufficient_quota")


@pytest.mark.parametrize("end", [[], [DROP]], ids=["unfinished", "dropped"])
async def test_a_broken_stream_is_transient(server, model, end):
    server.will_stream(*half_a_reply(model), *end)

    assert (await failure(model)).transient


@pytest.mark.parametrize(
    ("type", "transient"), [("overloaded_error", True), ("invalid_request_error", False)]
)
async def test_an_error_in_the_stream_goes_by_its_type(server, model, type, transient):
    report = json.dumps({"type": "error", "error": {"type": type, "message": "Sorry"}})
    server.will_stream(*half_a_reply(model), f"event: error\ndata: {report}\n\n".encode())

    error = await failure(model)

    assert "Sorry" in str(error)
    assert error.transient == transient


async def test_a_server_that_is_down_is_transient(model, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{unused.getsockname()[1]}")

        assert (await failure(as_model(model.full_name))).transient


async def test_an_error_holds_no_key_and_survives_pickling(server, model):
    server.will_refuse(429, f"Slow down, {KEY}", {"Retry-After": "3"})

    error = await failure(model)

    assert "Slow down, ***" in str(error)
    assert error.__context__ is None
    assert KEY not in "".join(traceback.format_exception(error))
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)


# Contexts


async def test_roles_alternate_and_nothing_is_empty(server, model):
    history = [
        message("system", "Be brief."),
        message("assistant", "Left by a window."),
        message("user", "One"),
        message("assistant", ""),
        message("system", "Two"),
        message("user", " "),
        message("user", "Three"),
        message("assistant", "Said."),
    ]

    body = await sent(server, model, *history)

    turns = [each for each in body["messages"] if each["role"] != "system"]
    assert [each["role"] for each in turns] == ["user", "assistant", "user", "assistant", "user"]
    assert json.dumps("One\n\nTwo\n\nThree") in json.dumps(turns[2])
    assert "Be brief." in json.dumps(body.get("system") or body["messages"][0])


async def test_what_another_model_left_is_not_sent(server, model):
    data = {"for": "other", "signature": "foreign", "id": "foreign", "field": "reasoning"}
    thinking = Thinking(thinking="foreign", provider_data=data)
    call = ToolUse(id="c1", name="a.b", content='{"foreign', provider_data=data)

    body = await sent(server, model, *answered(message("assistant", thinking, call)))

    assert "foreign" not in json.dumps(body)
    assert json.dumps(body).count('"c1"') == 2


async def test_tool_options_are_not_sent_without_tools(server, model):
    body = await sent(server, model, *CALLED, tool_choice="weather", parallel_tool_calls=False)

    assert not body.keys() & {"tools", "tool_choice", "parallel_tool_calls"}


async def test_a_tool_can_be_forced_until_the_provider_refuses(server, model):
    server.will_refuse(400, "Thinking mode does not support this tool_choice")

    await sent(server, model, tools=[WEATHER], tool_choice="weather")

    forced, free = (json.dumps(each.body["tool_choice"]) for each in server.requests)
    assert "auto" not in forced
    assert "auto" in free


async def test_media_that_the_model_is_said_not_to_take_is_never_sent(server, model):
    deaf = getattr(models, type(model).__name__)(model.name, media=["image"])

    body = json.dumps(await sent(server, deaf, message("user", "Look", PNG, WAV)))

    assert "cG5n" in body
    assert "d2F2" not in body
    assert "[audio left out" in body
