"""The bridge, on pydantic-ai's own models against a stand-in server."""

import json
import threading

import cloudpickle
import pytest
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from perdure import ConfigurationError, Image, Usage
from perdure.models import PydanticAIModel
from tests.models.asking import (
    CALLED,
    KEY,
    MP4,
    OSLO,
    PNG,
    WEATHER,
    answered,
    ask,
    failure,
    message,
    result,
    sent,
)
from tests.models.stand_in import (
    block,
    call_block,
    calls,
    closing,
    delta,
    event,
    opening,
    part,
    text,
    text_block,
    thinking_block,
    usage,
)

CHAT, CLAUDE = "openai-chat:small", "anthropic:claude-haiku-4-5"


@pytest.fixture(autouse=True)
def keys(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test")


async def test_a_function_builds_the_model_once_where_it_is_used():
    threads = []

    async def script(messages, info):
        yield "Looking."
        yield {0: DeltaToolCall(info.function_tools[0].name, OSLO[:5])}
        yield {0: DeltaToolCall(json_args=OSLO[5:])}

    def build():
        threads.append(threading.current_thread())
        return FunctionModel(stream_function=script)

    model = PydanticAIModel(build)
    copy = cloudpickle.loads(cloudpickle.dumps(model))
    for each in (model, model, copy):
        reply = await ask(each, tools=[WEATHER])
        assert (reply.text, reply.tool_calls[0].input) == ("Looking.", {"city": "Oslo"})

    [thread] = threads
    assert thread is not threading.current_thread()


def test_a_built_model_is_refused():
    with pytest.raises(ConfigurationError, match="a function that builds"):
        PydanticAIModel(OpenAIChatModel("small"))


@pytest.mark.parametrize(
    ("given", "cause"), [("nobody:small", "Unknown model"), (lambda: None, "returned NoneType")]
)
async def test_a_model_that_cannot_be_built_fails_for_good(given, cause):
    error = await failure(PydanticAIModel(given))

    assert cause in str(error)
    assert not error.transient


async def test_a_key_given_in_code_is_left_out_of_an_error_behind_a_fallback(server):
    def build():
        return FallbackModel(OpenAIChatModel("small", provider=OpenAIProvider(api_key=KEY)))

    server.will_refuse(401, f"Wrong key: {KEY}")

    error = await failure(PydanticAIModel(build))

    assert "Wrong key: ***" in str(error)
    assert (error.status, error.transient) == (401, False)


async def test_options_become_settings(server):
    given = {"temperature": 0, "seed": 1, "stop": ["END"], "parallel_tool_calls": False}

    body = await sent(
        server, PydanticAIModel(CHAT), tools=[WEATHER], max_tokens=9, extra_body={"x": 1}, **given
    )

    assert body.items() >= {**given, "max_completion_tokens": 9, "x": 1}.items()
    assert float(server.requests[0].headers["x-stainless-read-timeout"]) > 3600


async def test_a_tool_is_not_forced_where_thinking_rules_it_out(server):
    model = PydanticAIModel(CLAUDE)

    body = await sent(server, model, tools=[WEATHER], tool_choice="weather", thinking=True)

    assert (body["thinking"]["type"], body["tool_choice"]["type"]) == ("enabled", "auto")


async def test_signatures_go_back_to_their_model_alone(server):
    server.will_stream(
        opening(input_tokens=5, cache_read_input_tokens=100, cache_creation_input_tokens=20),
        *thinking_block(0, "Hmm", "signed"),
        *block(1, {"type": "redacted_thinking", "data": "secret"}),
        *text_block(2, "Look", "ing."),
        *call_block(3, "toolu_1", "weather", OSLO[:5], OSLO[5:]),
        *closing("tool_use", output_tokens=9),
    )
    reply = await ask(PydanticAIModel(CLAUDE), tools=[WEATHER])

    body = await sent(server, PydanticAIModel(CLAUDE), *answered(reply), tools=[WEATHER])
    other = json.dumps(await sent(server, PydanticAIModel(CHAT), *answered(reply)))

    assert body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Hmm", "signature": "signed"},
        {"type": "redacted_thinking", "data": "secret"},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}},
    ]
    assert not any(word in other for word in ("Hmm", "signed", "secret", "toolu_1"))
    assert reply.usage == Usage(
        input_tokens=125, output_tokens=9, cache_read_tokens=100, cache_write_tokens=20
    )


async def test_reasoning_goes_back_in_its_field(server):
    server.will_stream(
        *(delta(reasoning_content="Hm"), delta(reasoning_content="m")),
        *(calls(part(0, "a", "weather", OSLO)), delta("tool_calls")),
        usage(9, 5, total_tokens=14, completion_tokens_details={"reasoning_tokens": 3}),
    )
    reply = await ask(PydanticAIModel(CHAT))

    body = await sent(server, PydanticAIModel(CHAT), *answered(reply))

    assert body["messages"][1]["reasoning_content"] == "Hmm"
    assert reply.usage.reasoning_tokens == 3


async def test_the_responses_api_gets_its_reasoning_item_with_the_message_after_it(server):
    model = PydanticAIModel("openai:gpt-6.1-sol")
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    said = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
    response = {"id": "resp_1", "model": "gpt-6.1-sol", "created_at": 1, "output": []}
    frames = [
        event("response.created", response={**response, "status": "in_progress"}),
        event("response.output_item.added", output_index=0, item=reasoning),
        event("response.output_item.done", output_index=0, item=reasoning),
        event("response.output_item.added", output_index=1, item=said),
        event("response.output_text.delta", item_id="msg_1", content_index=0, delta="Hi"),
        event("response.completed", response={**response, "status": "completed"}),
    ]
    server.will_stream(*frames)
    server.will_stream(*frames[:-1])

    reply = await ask(model)
    unfinished = await failure(model, *answered(reply))

    _, first, second, _ = server.requests[1].body["input"]
    assert (first["id"], first["encrypted_content"], second["id"]) == ("rs_1", "sealed", "msg_1")
    assert unfinished.transient


@pytest.mark.parametrize("name", [CHAT, CLAUDE])
async def test_media_is_sent_or_becomes_a_placeholder(server, name):
    link = Image.from_url("https://example.invalid/a.png")
    history = [message("user", link, MP4), CALLED[1], result("c1", "A map", PNG)]

    body = json.dumps(await sent(server, PydanticAIModel(name), *history))

    assert all(each in body for each in ("example.invalid/a.png", "[video left out", "cG5n"))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("frames", "transient"),
    [
        ([calls(part(0, "a", "weather", OSLO[:5])), delta("length")], False),
        ([text("Sure"), delta("content_filter")], False),
        ([text("Hel"), delta("abort")], True),
    ],
    ids=["a call at the limit", "a filter", "an abort"],
)
async def test_an_incomplete_reply_is_never_a_success(server, frames, transient):
    server.will_stream(*frames)

    assert (await failure(PydanticAIModel(CHAT))).transient == transient
