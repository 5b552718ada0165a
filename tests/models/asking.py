"""Asking a model directly, and keeping its reply as a session would."""

import itertools
import json

import pytest

from perdure import (
    Audio,
    GenerateOptions,
    Image,
    Message,
    ModelError,
    ModelRequest,
    Text,
    Thinking,
    ThinkingChunk,
    ToolCallChunk,
    ToolResult,
    ToolSchema,
    ToolUse,
    Usage,
    Video,
)
from perdure.actors.agent.model import AtLimit

KEY = "sk-test-0123456789abcdef"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = ToolSchema("weather", "Today's weather in a city.", CITY)
OSLO = '{"city":"Oslo"}'
PNG = Image.from_bytes(b"png", "image/png")  # "cG5n" in base64
WAV = Audio.from_bytes(b"wav", "audio/x-wav")  # "d2F2"
MP4 = Video.from_bytes(b"mp4", "video/mp4")  # "bXA0"

_numbers = itertools.count()


def _blocks(given):
    return [Text(text=block) if isinstance(block, str) else block for block in given]


def message(role, *blocks):
    return Message(id="id", role=role, content=_blocks(blocks))


def result(id, *output, state="success", name="weather"):
    return message("tool", ToolResult(id=id, name=name, output=_blocks(output), state=state))


def answered(reply):
    """A question, this reply, and a result for each of its calls."""
    return [HELLO, reply, *(result(call.id, "Sunny", name=call.name) for call in reply.tool_calls)]


HELLO = message("user", "Hello")
CALLED = answered(message("assistant", ToolUse(id="c1", name="weather", input={"city": "Oslo"})))


async def ask(model, *messages, tools=(), **options):
    request = ModelRequest(messages or [HELLO], tools, GenerateOptions(**options))
    return stored([chunk async for chunk in model.stream(request)])


async def sent(server, model, *messages, **more):
    """The body of the request."""
    server.will_say("Hi")
    assert (await ask(model, *messages, **more)).text == "Hi"
    return server.requests[-1].body


async def failure(model, *messages, **more):
    with pytest.raises(ModelError) as raised:
        await ask(model, *messages, **more)
    return raised.value


def stored(chunks):
    """The message that the chunks make up, after a round trip through JSON."""
    groups = {}
    for chunk in chunks:
        index = 0 if isinstance(chunk, str | Usage | AtLimit) else chunk.index
        groups.setdefault((type(chunk), index), []).append(chunk)
    *_, usage = None, *groups.pop((Usage, 0), ())
    metadata = {"finish_reason": "length"} if groups.pop((AtLimit, 0), None) else {}
    content = map(_block, groups.values())
    reply = Message(id="id", role="assistant", content=content, usage=usage, metadata=metadata)
    return Message.model_validate_json(reply.model_dump_json())


def _block(chunks):
    if isinstance(chunks[0], str):
        return Text(text="".join(chunks))
    *_, data = None, *(each.provider_data for each in chunks if each.provider_data)
    if isinstance(chunks[0], ThinkingChunk):
        return Thinking(thinking="".join(each.text for each in chunks), provider_data=data)
    assert isinstance(chunks[0], ToolCallChunk)
    *_, name = (each.name for each in chunks if each.name)
    arguments = json.loads("".join(each.arguments for each in chunks) or "{}")
    return ToolUse(id=f"ours_{next(_numbers)}", name=name, input=arguments, provider_data=data)
