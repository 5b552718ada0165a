"""One model call: from a stream to chunks and a whole reply."""

import asyncio
import json
import pickle

import pytest

from perdure.actors import limits
from perdure.actors.agent.model import ModelRequest, ThinkingChunk, ToolCallChunk
from perdure.actors.agent.streaming import stream_reply
from perdure.actors.effects import Fragment, Requested
from perdure.actors.limits import CALLS_PER_REPLY
from perdure.projections.events import decode
from perdure.projections.messages import Message, Text, Usage
from perdure.projections.replay import from_checkpoint, to_checkpoint
from tests.rules.story import calling, fold

HELLO = Message(id="m0", role="user", content=(Text(text="hi"),))


class Script:
    """A model whose stream gives these pieces. It raises an exception and waits for an event."""

    def __init__(self, *pieces):
        self._pieces = iter(pieces)
        self.emitted = []
        self.closed = False

    async def reply(self):
        return await stream_reply(self, ModelRequest([HELLO]), "m1", self._emit, None)

    def _emit(self, shape, text):
        self.emitted.append(shape._replace(text=text))

    def stream(self, request):
        self.request = request
        return self

    def __aiter__(self):
        return self

    async def __anext__(self):
        piece = next(self._pieces, StopAsyncIteration())
        if isinstance(piece, Exception):
            raise piece
        if isinstance(piece, asyncio.Event):
            piece.set()
            await asyncio.Event().wait()
        return piece

    async def aclose(self):
        self.closed = True


async def only_call(arguments, name="charge"):
    [call] = (await Script(ToolCallChunk(0, name, arguments)).reply()).tool_calls
    return call


async def test_text_is_emitted_as_it_comes_and_returned_whole():
    model = Script("Hel", "", "lo")

    assert (await model.reply()).content == (Text(text="Hello"),)
    assert model.emitted == [Fragment("Hel"), Fragment("lo")]


async def test_blocks_keep_their_order_and_what_the_provider_wants_back():
    model = Script(
        ThinkingChunk("Let me "),
        ThinkingChunk("see.", provider_data={"signature": "old"}),
        ThinkingChunk(provider_data={"signature": "s1"}),
        "Looking.",
        ThinkingChunk(index=1, provider_data={"redacted": "x"}),
        ToolCallChunk(0, "look", "{}", {"signature": "s2"}),
    )

    first, text, second, call = (await model.reply()).content

    assert (first.thinking, first.provider_data) == ("Let me see.", {"signature": "s1"})
    assert (text.text, second.provider_data) == ("Looking.", {"redacted": "x"})
    assert call.provider_data == {"signature": "s2"}
    assert [each.thinking for each in model.emitted] == [True, True, False, False]


async def test_interleaved_chunks_make_up_calls_under_our_own_ids():
    model = Script(
        ToolCallChunk(7, "", '{"city":'),
        ToolCallChunk(3, "charge", '{"amount"'),
        ToolCallChunk(7, "look", '"Oslo"'),
        ToolCallChunk(3, "charge", ": 5}"),
        ToolCallChunk(7, "", "}"),
    )

    reply = await model.reply()

    assert [(call.id, call.name, call.input) for call in reply.tool_calls] == [
        ("call_m1_0", "look", {"city": "Oslo"}),
        ("call_m1_1", "charge", {"amount": 5}),
    ]
    assert model.emitted[-1] == Fragment("}", "call_m1_0", "look")


@pytest.mark.parametrize("raw", ["", " \n", "{}"])
async def test_no_arguments_are_an_empty_object(raw):
    call = await only_call(raw)

    assert (call.input, call.content) == ({}, None)


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


@pytest.mark.parametrize(
    "raw",
    [
        '{"amount": 5',
        "[5]",
        "null",
        "{}{}",
        '{"amount": NaN}',
        r'{"note": "\ud83d"}',
        pytest.param(nested(limits.in_force().json_depth + 1), id="too deep"),
        pytest.param(nested(10_000), id="far too deep"),
        pytest.param('{"amount": ' + "9" * 5000 + "}", id="endless number"),
    ],
)
async def test_unreadable_arguments_are_kept_as_text(raw):
    call = await only_call(raw)

    assert (call.content, call.input) == (raw, {})


@pytest.mark.parametrize(
    ("raw", "arguments"),
    [
        ('{"n": 1e999}', {"n": None}),
        ('{"n": 123456789012345678901234567890}', {"n": 123456789012345678901234567890}),
        ('{"n": 1, "n": 2}', {"n": 2}),
        (r'{"text": "\u0000\ud83d\ude00"}', {"text": "\0😀"}),
        (nested(limits.in_force().json_depth), json.loads(nested(limits.in_force().json_depth))),
    ],
    ids=["infinite", "huge", "repeated", "escapes", "deep"],
)
async def test_a_tool_gets_the_same_arguments_before_and_after_a_restart(raw, arguments):
    requested = Requested(await only_call(raw), idempotent=True)
    story = calling(requested)
    story.kill_worker()

    assert requested.call.input == arguments
    assert fold(decode(entry.encode()) for entry in story.entries) == story.state
    assert from_checkpoint(to_checkpoint(story.state)) == story.state


async def test_lone_surrogates_are_replaced_wherever_they_are():
    model = Script("\ud83d", ToolCallChunk(0, "\ud83d", '{"a": "\ud83d"}'))

    text, call = (await model.reply()).content

    assert (text.text, call.name, call.input) == ("\ufffd", "\ufffd", {"a": "\ufffd"})


async def test_the_last_usage_counts_and_can_be_sent_to_any_process():
    class Detailed(Usage):
        cached: int = 0

    model = Script(Usage(input_tokens=7), "ok", Detailed(input_tokens=7, output_tokens=1))

    reply = pickle.loads(pickle.dumps(await model.reply()))

    assert reply.usage == Usage(input_tokens=7, output_tokens=1)


async def test_a_broken_stream_is_an_error_and_never_a_reply():
    model = Script(ToolCallChunk(0, "charge", '{"amount": 5}'), ConnectionError("reset"))

    with pytest.raises(ConnectionError):
        await model.reply()


async def test_a_piece_of_another_type_fails_the_call_and_closes_the_stream():
    model = Script({"text": "hi"}, "more")

    with pytest.raises(
        TypeError, match=r"yields text, thinking, tool calls and Usage, not \{'text'"
    ):
        await model.reply()

    assert model.closed


@pytest.mark.parametrize(
    "piece", ["x" * 10, "", ToolCallChunk(0, "", "x" * 10), ToolCallChunk(0, "x" * 10)], ids=repr
)
async def test_a_reply_without_end_is_cut_off(piece, monkeypatch):
    monkeypatch.setattr(limits, "REPLY_CHARS", 100)
    model = Script(*[piece] * (11 if piece else 101))

    with pytest.raises(ValueError, match="longer than 100 characters"):
        await model.reply()

    assert model.closed


async def test_a_reply_holds_only_so_many_calls():
    calls = [ToolCallChunk(index, "look") for index in range(CALLS_PER_REPLY + 1)]

    assert len((await Script(*calls[:-1]).reply()).tool_calls) == CALLS_PER_REPLY
    with pytest.raises(ValueError, match="more than 256 tool calls"):
        await Script(*calls).reply()


async def test_cancelling_closes_the_stream():
    waiting = asyncio.Event()
    model = Script("Hel", waiting)
    replying = asyncio.create_task(model.reply())
    await waiting.wait()

    replying.cancel()

    with pytest.raises(asyncio.CancelledError):
        await replying
    assert model.closed
