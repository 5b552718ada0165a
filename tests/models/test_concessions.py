"""A refused request is sent again without what was refused, so that no session gets stuck."""

import json

import pytest

from perdure import Image
from perdure.models import AnthropicModel, OpenAIModel
from tests.models.asking import (
    CALLED,
    HELLO,
    PNG,
    WAV,
    WEATHER,
    ask,
    failure,
    message,
    result,
    sent,
)
from tests.models.stand_in import closing, opening, text, text_block, thinking_block

GIF = Image.from_bytes(b"gif", "image/gif")  # "Z2lm" in base64
SEEN = [message("user", "First", PNG), message("assistant", "Seen."), message("user", GIF, WAV)]


@pytest.fixture
def model(server):
    return OpenAIModel("small")


def media_sent(server):
    names = {"png": "cG5n", "gif": "Z2lm", "wav": "d2F2"}
    bodies = [json.dumps(each.body) for each in server.requests]
    return [" ".join(name for name in names if names[name] in body) for body in bodies]


async def test_a_bad_image_in_an_earlier_turn_does_not_hide_a_new_one(server, model, caplog):
    server.will_refuse(400, "Could not process image")

    body = await sent(server, model, *SEEN)

    assert media_sent(server) == ["png gif wav", "gif wav"]
    assert body["messages"][0]["content"].startswith("First[image left out")
    assert "again with placeholders for media" in caplog.text


async def test_a_text_only_model_ends_up_with_text(server, model):
    for variant in ("image_url", "image_url", "input_audio"):
        server.will_refuse(400, f"unknown variant `{variant}`, expected `text`")

    body = await sent(server, model, *SEEN)

    assert media_sent(server) == ["png gif wav", "gif wav", "wav", ""]
    assert all(isinstance(each["content"], str) for each in body["messages"])


async def test_a_link_that_has_died_is_left_out_alone(server, model):
    link = Image.from_url(f"{server.url}/gone.png")
    server.will_refuse(400, "Unable to download the file.")

    body = await sent(server, model, *CALLED[:2], result("c1", link, PNG))

    assert "gone.png" not in json.dumps(body)
    assert media_sent(server) == ["png", "png"]


@pytest.mark.parametrize(
    ("status", "refusal"),
    [(400, "The context is too long"), (401, "No images for you"), (503, "Image service is down")],
)
async def test_other_failures_concede_nothing(server, model, status, refusal):
    server.will_refuse(status, refusal)

    assert (await failure(model, *SEEN)).status == status
    assert len(server.requests) == 1


async def test_the_last_refusal_is_raised_when_nothing_is_left_to_concede(server, model):
    for number in range(2):
        server.will_refuse(400, f"{number}: tool_choice, signature, thinking, toolConfig, image")

    error = await failure(model, tools=[WEATHER], tool_choice="required")

    assert "1: tool_choice" in str(error)


async def test_a_reply_that_has_begun_is_not_asked_for_again(server, model):
    server.will_stream(text("Hel"), {"error": {"code": 400, "message": "Bad image"}})

    assert not (await failure(model, *SEEN)).transient
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "refusal",
    [
        "Missing `reasoning_content` field in the assistant message at message index 1.",
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
        "thinking is enabled but reasoning_content is missing in assistant tool call message",
    ],
)
async def test_a_call_without_reasoning_gets_a_blank_one_on_demand(server, model, refusal):
    server.will_refuse(400, refusal)

    assert (await sent(server, model, *CALLED))["messages"][1]["reasoning_content"] == " "


async def test_a_model_that_always_thinks_is_left_to_it(server):
    server.will_refuse(400, '"thinking.type.disabled" is not supported for this model.')

    assert "thinking" not in await sent(server, AnthropicModel("claude-fable-5"), thinking=False)


async def test_a_proxy_that_wants_the_tools_of_past_calls_gets_them_turned_off(server, model):
    server.will_refuse(400, "The toolConfig field must be defined when using toolUse blocks.")

    body = await sent(server, model, *CALLED)

    assert [each["function"]["name"] for each in body["tools"]] == ["weather"]
    assert body["tool_choice"] == "none"


async def test_thinking_that_was_refused_stays_out_and_later_thinking_goes_back(server):
    model, history = AnthropicModel("claude-opus-5-5", cache=False), [HELLO]

    async def turn(signature, instructions):
        thought = thinking_block(0, "Hmm", signature)
        server.will_stream(opening(), *thought, *text_block(1, "Hi"), *closing())
        history.extend([await ask(model, message("system", instructions), *history), HELLO])

    await turn("first", "Old")
    server.will_refuse(400, "Invalid `signature` in `thinking` block. The block is bound to …")
    await turn("second", "New")
    await turn("third", "New")

    _, refused, accepted, following = (each.body["messages"] for each in server.requests)
    assert "first" in json.dumps(refused)
    assert "first" not in json.dumps(accepted)
    # The second signature holds only if all that came before it is as it was.
    assert following[: len(accepted)] == accepted
    assert following[len(accepted)]["content"][0]["signature"] == "second"


NO_TOOLS = (
    "Function tools with reasoning_effort are not supported for gpt-6 in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
ALWAYS_ON = "Unsupported value: 'reasoning_effort' does not support 'none' with this model."


async def test_reasoning_that_nobody_asked_for_gives_way_to_tools(server):
    server.will_refuse(400, NO_TOOLS)

    body = await sent(server, OpenAIModel("gpt-6"), tools=[WEATHER])

    assert (body["reasoning_effort"], len(body["tools"])) == ("none", 1)


@pytest.mark.parametrize(
    ("options", "refusals"),
    [
        ({"thinking": True}, [NO_TOOLS]),
        ({"reasoning_effort": "high"}, [NO_TOOLS]),
        ({}, [NO_TOOLS, ALWAYS_ON]),
        ({"thinking": False}, [ALWAYS_ON, NO_TOOLS, ALWAYS_ON]),
    ],
)
async def test_tools_with_reasoning_are_pointed_to_the_responses_api(server, options, refusals):
    for refusal in refusals:
        server.will_refuse(400, refusal)

    error = await failure(OpenAIModel("gpt-6"), tools=[WEATHER], **options)

    assert "'pydantic-ai:openai:gpt-6'" in str(error)
    assert len(server.requests) == len(refusals)


async def test_a_model_that_reasons_does_without_sampling_options(server, model):
    server.will_refuse(400, "Unsupported value: 'temperature' does not support 0.2 with this model")

    body = await sent(server, model, temperature=0.2, top_p=0.9, seed=1)

    assert body.keys() & {"temperature", "top_p", "seed"} == {"seed"}
