"""`AnthropicModel` and the official SDK against a stand-in server."""

import json

import pytest

from perdure import Image, ToolUse, Usage
from perdure.models import AnthropicModel
from tests.models.asking import (
    CALLED,
    CITY,
    HELLO,
    MP4,
    OSLO,
    PNG,
    WAV,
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
    closing,
    event,
    opening,
    text_block,
    thinking_block,
)

OLD, NEW = "claude-haiku-4-5-20251001", "claude-opus-5-5"
ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.fixture
def model(server):
    return AnthropicModel(OLD, cache=False)


def text(words):
    return {"type": "text", "text": words}


def budget(tokens):
    return {"type": "enabled", "budget_tokens": tokens}


async def test_a_conversation_is_sent_in_the_wire_format(server, model):
    oslo, bare = CALLED[1].tool_calls[0], ToolUse(id="c2", name="weather")
    history = [
        *(message("system", "Be brief."), HELLO, message("assistant", "\n", oslo, bare)),
        *(result("c1", "Sunny", PNG), result("c2", "", state="denied"), message("user", "And?")),
    ]

    body = await sent(server, model, *history, tools=[WEATHER], stop=["END"], seed=1)

    def use(id, input):
        return {"type": "tool_use", "id": id, "name": "weather", "input": input}

    def answer(id, is_error, *content):
        fields = {"tool_use_id": id, "content": list(content), "is_error": is_error}
        return {"type": "tool_result", **fields}

    png = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}}
    results = [answer("c1", False, text("Sunny"), png), answer("c2", True, text("(no output)"))]
    assert server.requests[0].path == "/v1/messages"
    assert body == {
        "model": OLD,
        "max_tokens": 32_000,
        "stream": True,
        "stop_sequences": ["END"],
        "system": [text("Be brief.")],
        "tools": [{"name": "weather", "description": WEATHER.description, "input_schema": CITY}],
        "messages": [
            {"role": "user", "content": [text("Hello")]},
            {"role": "assistant", "content": [use("c1", {"city": "Oslo"}), use("c2", {})]},
            {"role": "user", "content": [*results, text("And?")]},
        ],
    }


async def test_only_images_are_sent_as_media(server, model):
    link, svg = "https://example.invalid/a", Image.from_bytes(b"<svg/>", "image/svg+xml")

    body = await sent(server, model, message("user", Image.from_url(link), svg, WAV, MP4))

    linked, *others = body["messages"][0]["content"]
    assert linked == {"type": "image", "source": {"type": "url", "url": link}}
    assert [each["text"].split()[0] for each in others] == ["[image", "[audio", "[video"]


@pytest.mark.parametrize("start", [[message("system", "Be brief.")], []], ids=["system", "tools"])
async def test_the_shared_start_and_the_last_two_requests_are_marked_for_the_cache(server, start):
    history = [*start, HELLO, message("assistant", "Hi"), *CALLED]

    body = await sent(server, AnthropicModel(NEW), *history, tools=[WEATHER])

    marked = ["cache_control" in each["content"][-1] for each in body["messages"]]
    assert marked == [False, False, True, False, True]
    assert body["system" if start else "tools"][-1]["cache_control"] == {"type": "ephemeral"}
    assert json.dumps(body).count("cache_control") == 3  # four is the limit


async def test_a_hint_after_results_stays_out_of_the_cache(server):
    hint = message("user", "Go on.").model_copy(update={"metadata": {"chat_input_kind": "hint"}})

    *_, turn = (await sent(server, AnthropicModel(NEW), *CALLED, hint))["messages"]

    assert ["cache_control" in each for each in turn["content"][-2:]] == [True, False]


SAMPLING = {"temperature": 0, "top_p": 0.5, "top_k": 3}
FORCED = {"type": "tool", "name": "weather"}
OPTIONS = [
    (OLD, SAMPLING, {"temperature": 0, "top_k": 3}),
    (NEW, SAMPLING, {}),
    ("claude-mythos-preview", SAMPLING, {}),
    ("small", SAMPLING, {**SAMPLING, "max_tokens": 8192}),
    ("claude-3-5-haiku-latest", {}, {"max_tokens": 8192}),
    (OLD, {**SAMPLING, "thinking": True}, {"thinking": budget(4096)}),
    ("claude-sonnet-4-20250514", {"thinking_budget": 10}, {"thinking": budget(1024)}),
    (
        OLD,
        {"thinking_budget": 2000, "max_tokens": 9},
        {"thinking": budget(2000), "max_tokens": 2009},
    ),
    ("claude-sonnet-4-6", {"thinking": True}, {"thinking": ADAPTIVE}),
    ("claude-sonnet-4-6", {"thinking_budget": 2000}, {"thinking": budget(2000)}),
    (NEW, {"thinking_budget": 2000}, {"thinking": ADAPTIVE}),
    (NEW, {"thinking": False}, {"thinking": {"type": "disabled"}}),
    (NEW, {"reasoning_effort": "low"}, {"output_config": {"effort": "low"}}),
    (NEW, {"extra_body": {"speed": "fast"}}, {"speed": "fast"}),
    (OLD, {"tool_choice": "weather"}, {"tool_choice": FORCED}),
    (OLD, {"tool_choice": "none", "parallel_tool_calls": False}, {"tool_choice": {"type": "none"}}),
    (
        OLD,
        {"tool_choice": "required", "parallel_tool_calls": False},
        {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
    ),
    (
        OLD,
        {"tool_choice": "weather", "thinking": True},
        {"tool_choice": {"type": "auto"}, "thinking": budget(4096)},
    ),
]


@pytest.mark.parametrize(("name", "options", "expected"), OPTIONS, ids=str)
async def test_options_are_sent_as_the_model_takes_them(server, name, options, expected):
    body = await sent(server, AnthropicModel(name), tools=[WEATHER], **options)

    for fixed in ("model", "messages", "stream", "tools"):
        del body[fixed]
    assert body == {"max_tokens": 32_000, **expected}


async def test_thinking_goes_back_unchanged_and_in_its_order(server, model):
    server.will_stream(
        opening(),
        *thinking_block(0, " Hmm…\n", "one"),
        *block(1, {"type": "redacted_thinking", "data": "secret"}),
        *text_block(2, "Look", "ing."),
        *thinking_block(3, "", "two"),
        *call_block(4, "toolu_1", "weather", "", OSLO[:5], OSLO[5:]),
        *closing("tool_use"),
    )
    reply = await ask(model)

    body = await sent(server, model, *answered(reply), thinking=True)

    assert body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": " Hmm…\n", "signature": "one"},
        {"type": "redacted_thinking", "data": "secret"},
        text("Looking."),
        {"type": "thinking", "thinking": "", "signature": "two"},
        {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}},
    ]
    assert body["messages"][2]["content"][0]["tool_use_id"] == "toolu_1"
    assert body["thinking"] == budget(4096)


async def test_thinking_with_a_budget_waits_for_the_next_turn_after_anothers_call(server, model):
    later = [*CALLED, message("assistant", "Sunny."), HELLO]

    assert "thinking" not in await sent(server, model, *CALLED, thinking=True)
    assert "thinking" in await sent(server, model, *later, thinking=True)


async def test_input_tokens_include_the_cached_ones(server, model):
    server.will_stream(
        opening(input_tokens=5, cache_read_input_tokens=100, cache_creation_input_tokens=20),
        *text_block(0, "Hi"),
        *closing(input_tokens=None, output_tokens=9, output_tokens_details={"thinking_tokens": 4}),
    )

    assert (await ask(model)).usage == Usage(
        input_tokens=125,
        output_tokens=9,
        cache_read_tokens=100,
        cache_write_tokens=20,
        reasoning_tokens=4,
    )


WHOLE = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Oslo"}}
FRAGMENT = {"type": "input_json_delta", "partial_json": OSLO}
ONE_CALL = {
    "arguments at the start": block(0, WHOLE),
    "at the start and again": block(0, WHOLE, FRAGMENT),
    "no end of the block": call_block(0, "a", "weather", OSLO)[:-1],
    "pings and news": [event("ping"), event("new"), *call_block(0, "a", "weather", OSLO)],
    "after a server's own tool": [
        *block(0, {**WHOLE, "type": "server_tool_use"}, FRAGMENT),
        *call_block(1, "a", "weather", OSLO),
    ],
}


@pytest.mark.parametrize("frames", ONE_CALL.values(), ids=ONE_CALL)
async def test_one_call_stays_one_however_it_is_streamed(server, model, frames):
    server.will_stream(opening(), *frames, *closing("tool_use"))

    assert [call.input for call in (await ask(model)).tool_calls] == [{"city": "Oslo"}]


async def test_calls_that_share_an_index_stay_apart(server, model):
    both = [*call_block(0, "a", "now"), *call_block(0, "b", "weather", OSLO)]
    server.will_stream(opening(), *both, *closing("tool_use"))

    assert [call.input for call in (await ask(model)).tool_calls] == [{}, {"city": "Oslo"}]


HALF = call_block(0, "a", "weather", OSLO[:5])
BREAKS = {
    "a call at the limit": ([*HALF, *closing("max_tokens")], False),
    "thinking at the limit": ([*thinking_block(0, "Hmm", ""), *closing("max_tokens")], False),
    "a full context": ([*HALF, *closing("model_context_window_exceeded")], False),
    "a refusal": ([*text_block(0, "Sure"), *closing("refusal")], False),
    "no stop reason": ([*HALF, event("message_stop")], True),
    "a second start": ([*HALF, opening(), *text_block(0, "Hi"), *closing()], True),
    "a delta without a block": ([*HALF[1:], *closing("tool_use")], True),
}


@pytest.mark.parametrize(("frames", "transient"), BREAKS.values(), ids=BREAKS)
async def test_an_incomplete_reply_is_never_a_success(server, model, frames, transient):
    server.will_stream(opening(), *frames)

    assert (await failure(model)).transient == transient


async def test_text_that_reached_the_limit_is_kept(server, model):
    server.will_stream(opening(), *text_block(0, "Once upon"), *closing("max_tokens"))

    reply = await ask(model)

    assert (reply.text, reply.metadata) == ("Once upon", {"finish_reason": "length"})
