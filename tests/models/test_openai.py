"""`OpenAIModel` and the official SDK against a stand-in server, without Ray."""

import json
import socket
import traceback
from base64 import b64encode

import pytest

from perdure import (
    ConfigurationError,
    ModelError,
    ModelRequest,
    ToolCallChunk,
    ToolSchema,
    ToolUse,
    Usage,
)
from perdure.actors.agent.model import AtLimit
from perdure.models import OpenAIModel
from perdure.models.adapter import ERROR_CHARS
from tests.models.asking import HELLO, KEY, message, result
from tests.models.stand_in import DONE, DROP, calls, delta, part, text, usage

pytestmark = pytest.mark.usefixtures("server")


async def reply(request=None, model=None):
    request = request or ModelRequest([HELLO])
    return [piece async for piece in (model or OpenAIModel("small")).stream(request)]


async def failure(model=None):
    """The error's message. Its traceback shows nothing of the SDK's, which may quote a key."""
    with pytest.raises(ModelError) as raised:
        await reply(model=model)
    assert "".join(traceback.format_exception(raised.value)).count("Traceback") == 1
    return str(raised.value)


def assembled(pieces):
    """The name and the arguments of each call, put together as `ToolCallChunk` lays down."""
    names, texts = {}, {}
    for piece in pieces:
        if isinstance(piece, ToolCallChunk):
            names[piece.index] = piece.name or names.get(piece.index)
            texts[piece.index] = texts.get(piece.index, "") + piece.arguments
    return [(names[index], texts[index] or "{}") for index in names]


# The request


async def test_a_request_asks_for_a_stream_with_usage_and_has_no_empty_list_of_tools(server):
    server.will_say("Hi")

    await reply()

    [request] = server.requests
    assert request.path == "/v1/chat/completions"
    assert request.body == {
        "model": "small",
        "messages": [{"role": "user", "content": "Hello"}],
        "stream": True,
        "stream_options": {"include_usage": True},
    }


async def test_instructions_tools_calls_and_results_are_sent_in_the_wire_format(server):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    oslo = ToolUse(id="c1", name="weather", input={"city": "Oslo"})
    bare = ToolUse(id="c2", name="weather")
    history = [
        message("system", "Be brief."),
        message("user", "Weather? 🌦"),
        message("assistant", "Looking.", oslo, bare),
        result("c1", "Sunny"),
        result("c2", ""),
        message("assistant", ToolUse(id="c3", name="weather")),
        result("c3", "Rain"),
        message("assistant", "Mixed."),
        message("user", "Thanks."),
    ]
    server.will_say("Hi")

    await reply(ModelRequest(history, [ToolSchema("weather", "Today's weather.", schema)]))

    def wire(id, arguments):
        function = {"name": "weather", "arguments": arguments}
        return {"id": id, "type": "function", "function": function}

    both = [wire("c1", '{"city":"Oslo"}'), wire("c2", "{}")]
    assert server.requests[0].body["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Weather? 🌦"},
        {"role": "assistant", "content": "Looking.", "tool_calls": both},
        {"role": "tool", "content": "Sunny", "tool_call_id": "c1"},
        {"role": "tool", "content": "", "tool_call_id": "c2"},
        {"role": "assistant", "content": None, "tool_calls": [wire("c3", "{}")]},
        {"role": "tool", "content": "Rain", "tool_call_id": "c3"},
        {"role": "assistant", "content": "Mixed."},
        {"role": "user", "content": "Thanks."},
    ]
    function = {"name": "weather", "description": "Today's weather.", "parameters": schema}
    assert server.requests[0].body["tools"] == [{"type": "function", "function": function}]


@pytest.mark.parametrize(
    ("name", "sent"),
    [("", "unnamed"), ("multi_tool_use.parallel", "multi_tool_use_parallel"), ("x" * 99, "x" * 64)],
    ids=["empty", "dotted", "long"],
)
async def test_a_malformed_call_in_the_history_is_sent_in_a_form_that_servers_accept(
    server, name, sent
):
    broken = ToolUse(id="c1", name=name, content='{"city": "Os')
    server.will_say("Sorry")

    await reply(ModelRequest([HELLO, message("assistant", broken), result("c1", "No such tool.")]))

    [call] = server.requests[0].body["messages"][1]["tool_calls"]
    assert call["function"] == {"name": sent, "arguments": "{}"}


# Text and usage


async def test_text_comes_piece_by_piece_and_then_its_usage(server):
    opening = delta(role="assistant", content="")
    server.will_stream(opening, text("Hel"), text("lo"), delta("stop"), usage(12, 2), DONE)

    assert await reply() == ["Hel", "lo", Usage(input_tokens=12, output_tokens=2)]


STOP = delta("stop")
WAYS_TO_SAY_HI = {
    "null or missing choices": [{"choices": None}, text("Hi"), {}, STOP, {"choices": []}, DONE],
    "null or missing delta": [
        {"choices": [{"delta": None}]},
        text("Hi"),
        {"choices": [{"finish_reason": "stop"}]},
    ],
    "null fields": [delta(content=None, tool_calls=None), delta(content="Hi", tool_calls=[]), STOP],
    "text on the last chunk": [delta("stop", content="Hi"), DONE],
    "an empty finish reason": [delta("", content="Hi"), STOP, delta(""), DONE],
    "another word for stop": [text("Hi"), delta("eos"), DONE],
    "stop in capitals": [text("Hi"), delta("STOP"), DONE],
    "comments and pings": [b": busy\n\n", text("Hi"), b"event: ping\ndata: {}\n\n", STOP, DONE],
    "a list of parts": [text([{"type": "text", "text": "Hi"}]), STOP, DONE],
    "a refusal": [delta(refusal="Hi"), STOP, DONE],
}


async def test_text_that_reached_the_limit_is_kept(server):
    server.will_stream(text("Hi"), delta("length"), DONE)

    assert await reply() == ["Hi", AtLimit()]


@pytest.mark.parametrize("frames", WAYS_TO_SAY_HI.values(), ids=WAYS_TO_SAY_HI)
async def test_text_is_read_from_servers_that_bend_the_format(server, frames):
    server.will_stream(*frames)

    assert await reply() == ["Hi"]


async def test_empty_usage_does_not_replace_the_real_one(server):
    server.will_stream(usage(9, None), text("Hi"), usage(9, 1), {**STOP, "usage": {}}, DONE)

    assert (await reply())[-1] == Usage(input_tokens=9, output_tokens=1)


# Tool calls

OSLO, ROME = '{"city": "Oslo"}', '{"city": "Rome"}'
HEAD, TAIL = OSLO[:8], OSLO[8:]  # ROME starts with the same head
W = "weather"


async def calls_from(server, parts, finish_reason="tool_calls"):
    server.will_stream(*map(calls, parts), delta(finish_reason), DONE)
    return assembled(await reply())


async def test_arguments_are_passed_on_as_they_come(server):
    parts = [part(0, "a", W, ""), part(0, arguments=HEAD), part(0, arguments=TAIL)]
    server.will_stream(text("Looking."), *map(calls, parts), delta("tool_calls"), DONE)

    said, *chunks = await reply()

    assert (said, [each.arguments for each in chunks]) == ("Looking.", ["", HEAD, TAIL])


ONE_CALL = {
    "whole": [part(0, "a", W, OSLO)],
    "no id": [part(0, None, W, HEAD), part(0, arguments=TAIL)],
    "no index": [part(None, "a", W, HEAD), part(arguments=TAIL)],
    "an index only at first": [part(0, "a", W, HEAD), part(arguments=TAIL)],
    "an index only later": [part(None, "a", W, HEAD), part(0, arguments=TAIL)],
    "an index per fragment": [part(0, "a", W), part(1, "", "", HEAD), part(2, "a", None, TAIL)],
    "empty id and name": [part(0, "a", W, HEAD), part(0, "", "", TAIL)],
    "id and name repeated": [part(0, "a", W, HEAD), part(0, "a", W, TAIL), part(0, "a", W, "")],
    "a new id per fragment": [part(0, "a", W, HEAD), part(0, "b", None, TAIL)],
    "a new id and the name": [part(0, "a", W, ""), part(0, "b", W, HEAD), part(0, "c", W, TAIL)],
    "the name last": [part(0, "a"), part(0, arguments=OSLO), part(0, name=W)],
    "the name in pieces": [part(0, "a", "wea"), part(0, name="ther"), part(0, arguments=OSLO)],
    "arguments as an object": [part(0, "a", W, json.loads(OSLO))],
    "a placeholder first": [
        part(0, "a", W, "{}"),
        part(0, None, None, HEAD),
        part(0, "a", W, TAIL),
    ],
    "an empty object last": [part(0, "a", W, OSLO), part(0, arguments="{}")],
    "the arguments again": [part(0, "a", W, HEAD), part(0, arguments=TAIL), part(0, "", "", OSLO)],
    "the whole call again": [part(0, "a", W, OSLO), part(0, "a", W, '{"city":"Oslo"}')],
}


@pytest.mark.parametrize("parts", ONE_CALL.values(), ids=ONE_CALL)
async def test_one_call_stays_one_however_it_is_streamed(server, parts):
    assert await calls_from(server, parts) == [(W, OSLO)]


def in_turn(first, second):
    """Two calls one after the other, each labelled with an (index, id)."""
    return [
        *(part(*first, W, HEAD), part(first[0], arguments=TAIL)),
        *(part(*second, W, HEAD), part(second[0], arguments=ROME[8:])),
    ]


TWO_CALLS = {
    "in turn": in_turn((0, "a"), (1, "b")),
    "counted from 1": in_turn((1, "a"), (2, "b")),
    "one index": in_turn((0, "a"), (0, "b")),
    "no index": in_turn((None, "a"), (None, "b")),
    "one id": in_turn((0, "a"), (1, "a")),
    "no id": in_turn((0, None), (1, None)),
    "one index and one id": in_turn((0, "a"), (0, "a")),
    "neither": in_turn((None, None), (None, None)),
    "interleaved": [
        *(part(0, "a", W, HEAD), part(1, "b", W, HEAD)),
        *(part(0, arguments=TAIL), part(1, arguments=ROME[8:])),
    ],
    "interleaved by id": [
        *(part(None, "a", W), part(None, "b", W)),
        *(part(None, "a", None, OSLO), part(None, "b", None, ROME)),
    ],
}


@pytest.mark.parametrize("parts", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_parallel_calls_stay_apart_however_they_are_labelled(server, parts):
    assert await calls_from(server, parts) == [(W, OSLO), (W, ROME)]


async def test_parallel_calls_may_share_a_chunk_that_ends_with_stop(server):
    server.will_stream(delta("stop", tool_calls=[part(0, "a", W, OSLO), part(1, "b", W, ROME)]))

    assert assembled(await reply()) == [(W, OSLO), (W, ROME)]


@pytest.mark.parametrize("labels", [[(0, "a"), (0, "b")], [(0, None), (1, None)]], ids=str)
async def test_equal_calls_that_the_server_tells_apart_are_two(server, labels):
    parts = [part(*label, W, OSLO) for label in labels]

    assert await calls_from(server, parts) == [(W, OSLO), (W, OSLO)]


@pytest.mark.parametrize("nothing", [None, "", "{}", {}], ids=repr)
async def test_a_call_without_arguments_does_not_swallow_the_next(server, nothing):
    parts = [part(0, "a", "now", nothing), part(0, "b", W, OSLO)]

    assert await calls_from(server, parts) == [("now", "{}"), (W, OSLO)]


async def test_unlabelled_calls_of_different_tools_are_two(server):
    parts = [part(name="now", arguments="{}"), part(name=W, arguments=OSLO)]

    assert await calls_from(server, parts) == [("now", "{}"), (W, OSLO)]


@pytest.mark.parametrize(
    "fragments",
    [['{"a":', "{}", "}"], ['{"a":', '{"a":', "1}", "}"], ['{"a":"', "{}", "{}", '"}'], "{}"],
    ids="".join,
)
async def test_fragments_that_only_look_like_repeats_are_kept(server, fragments):
    parts = [part(0, "a", W, fragment) for fragment in fragments]

    assert await calls_from(server, parts) == [(W, "".join(fragments))]


async def test_arguments_that_make_no_sense_are_passed_on_and_not_guessed_at(server):
    parts = [part(0, "a", W, OSLO), part(0, arguments=ROME)]

    assert await calls_from(server, parts) == [(W, OSLO + ROME)]


# Failures

ERROR = {"message": "Out of memory", "code": 500}
BREAKS = {
    "a dropped connection": ([DROP], "APIConnectionError.*peer closed"),
    "an early end": ([], "ended before"),
    "an early DONE": ([DONE], "ended before"),
    "half an event": ([b'data: {"choices": [{"finish_reason": "st'], "ended before"),
    "an event that is not JSON": ([b"data: <html>\n\n", STOP, DONE], "JSONDecodeError"),
    "an error field": ([{"error": ERROR}, STOP, DONE], "Out of memory"),
    "an error object": ([{"object": "error", **ERROR}, STOP, DONE], "Out of memory"),
    "an error in the choice": ([{"choices": [{"error": ERROR}]}, STOP, DONE], "Out of memory"),
    "an error and then stop": ([delta("error"), STOP, DONE], "'error'"),
    "an abort": ([delta("abort"), DONE], "'abort'"),
    "a filter": ([delta("content_filter"), DONE], "'content_filter'"),
}


@pytest.mark.parametrize("start", [text("Hel"), calls(part(0, "a", W, HEAD))], ids=["text", "call"])
@pytest.mark.parametrize(("frames", "cause"), BREAKS.values(), ids=BREAKS)
async def test_a_broken_stream_is_never_a_success(server, start, frames, cause):
    server.will_stream(start, *frames)

    with pytest.raises(ModelError, match=f"{server.host}.*{cause}") as raised:
        await reply()

    assert raised.value.transient == ("filter" not in cause)


@pytest.mark.parametrize(
    "frames",
    [[text("Looking."), calls(part(0, "a", W))], [delta(reasoning_content="Hmm")]],
    ids=["in a call", "before any text"],
)
async def test_reaching_the_length_limit_with_nothing_usable_is_a_failure(server, frames):
    server.will_stream(*frames, delta("length"), DONE)

    assert "cut off (finish reason 'length')" in await failure()


async def test_a_web_page_is_not_an_empty_reply(server):
    server.replies.append((200, {"Content-Type": "text/html"}, [b"<html>Please sign in</html>"]))

    assert "ended before" in await failure()


async def test_a_refusal_is_reported_in_the_servers_words_within_a_limit(server):
    server.will_refuse(400, "The context is too long: " + "word " * 100_000)

    explained = await failure()

    assert "400" in explained
    assert "The context is too long" in explained
    assert len(explained) < ERROR_CHARS + 100


async def test_a_server_that_is_down_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unused.getsockname()[1]}"

        explained = await failure(OpenAIModel("small", base_url=f"http://{host}/v1"))

    assert explained.startswith(f"{host}: APIConnectionError")


# Keys and addresses


async def test_the_key_and_the_address_come_from_the_environment_unless_given(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    server.will_say("Hi")
    server.will_say("Hi")

    await reply()
    await reply(model=OpenAIModel("small", base_url=f"http://{server.host}/own/", api_key="own"))

    assert [request[:2] for request in server.requests] == [
        ("/v1/chat/completions", f"Bearer {KEY}"),
        ("/own/chat/completions", "Bearer own"),
    ]


def test_a_missing_key_is_refused_before_any_request(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "")
    monkeypatch.setenv("OPENAI_API_KEY", " ")

    with pytest.raises(ConfigurationError, match=r"openai:small needs a key\. Set OPENAI_API_KEY"):
        OpenAIModel("small")


@pytest.mark.parametrize("key", ["sk-swordfish\nsk-other", "“sk-swordfish”"])
def test_a_key_that_cannot_be_sent_is_refused_and_not_quoted(key):
    with pytest.raises(ConfigurationError, match="Check OPENAI_API_KEY") as raised:
        OpenAIModel("small", api_key=key)

    assert "swordfish" not in str(raised.value)


@pytest.mark.parametrize(
    "url", ["127.0.0.1:8080/v1", "http://", "http://[::1/v1", "http://ann:sword/fish@127.0.0.1/v1"]
)
def test_a_malformed_base_url_is_refused_and_not_quoted(url):
    with pytest.raises(ConfigurationError, match="Set OPENAI_BASE_URL") as raised:
        OpenAIModel("small", base_url=url)

    assert "fish" not in str(raised.value)


async def test_a_key_that_the_server_quotes_is_left_out_of_the_error(server):
    server.will_refuse(401, f"Incorrect API key: {KEY} (Bearer%20{KEY})")

    explained = await failure(OpenAIModel("small", api_key=KEY))

    assert "401" in explained
    assert "Incorrect API key: *** (Bearer%20***)" in explained
    assert len(server.requests) == 1


async def test_a_placeholder_key_does_not_garble_the_error(server):
    server.will_refuse(400, "The context exceeds the maximum")

    assert "The context exceeds the maximum" in await failure(OpenAIModel("small", api_key="x"))


async def test_a_password_in_the_base_url_is_sent_and_left_out_of_the_error(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://ann:sword%2Ffish@{server.host}/v1")
    basic = b64encode(b"ann:sword/fish").decode()
    server.will_refuse(401, f"Wrong: sword/fish, sword%2Ffish, Basic {basic}")

    explained = await failure()

    assert server.requests[0].authorization == f"Basic {basic}"
    assert explained.startswith(f"{server.host}: ")
    assert "Wrong: ***, ***, Basic ***" in explained
