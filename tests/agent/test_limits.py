"""Each of `Limits`, set low: what fits passes, and what does not is refused by the limit's name."""

import asyncio
import dataclasses
import re
from pathlib import Path

import pytest

from perdure import (
    Agent,
    Approve,
    AsyncRuntime,
    ConfigurationError,
    Image,
    InputError,
    Limits,
    StateError,
    UnavailableError,
    tool,
)
from perdure.actors.limits import DEEPEST_JSON, LARGE_CHARS, LARGE_COMMANDS
from perdure.actors.session.host import SessionHost
from perdure.testing import ToolCall
from tests.agent.local import Script, results, until


def nested(depth):
    return {"value": nested(depth - 1) if depth > 1 else 1}


def image(size):
    return Image.from_bytes(b"x" * size, "image/png")


@tool
async def echo(value: object):
    return value


async def test_a_message_and_an_answer(local):
    model = Script(ToolCall("ask", {"value": 1}))
    ask = tool(echo.function, name="ask", external=True)
    chat = await local.start(model, tools=[ask], limits=Limits(message_chars=10))
    [request] = (await chat.call("x" * 10)).pending

    for send in (chat.submit, chat.inject, lambda text: chat.respond(request.request_id, text)):
        with pytest.raises(InputError, match=r"11 characters, and the limit is 10 \(message_chars"):
            await send("x" * 11)


async def test_a_message_and_an_attachment_of_10_mb_arrive_whole(local):
    chat = await local.start(model := Script())

    await chat.call(["é" * 10_000_000, image(10 * 2**20)])

    [message] = model.requests[0].messages
    assert message.text == "é" * 10_000_000
    assert message.media[0].source.decoded() == b"x" * 10 * 2**20
    assert max(len(r.data) for s in local.host._sessions.values() for r in s._recent) < LARGE_CHARS


async def test_attachments_of_a_message_and_of_a_result(local):
    async def photo():
        return image(101)

    model = Script(ToolCall("photo"))
    chat = await local.start(model, tools=[photo], limits=Limits(attachment_bytes=100))

    with pytest.raises(InputError, match=r"100 bytes \(attachment_bytes"):
        await chat.submit([image(50), image(51)])
    await chat.call([image(100)])
    [(_, text)] = await results(chat)
    assert "attachment_bytes" in text


@pytest.mark.parametrize(("limit", "whole"), [(1000, False), (300_000, True)])
async def test_a_tool_result(local, limit, whole):
    model = Script(ToolCall("echo", {"value": "x" * 200_000}))
    chat = await local.start(model, tools=[echo], limits=Limits(tool_result_chars=limit))

    await chat.call("Go")

    text = model.requests[-1].messages[-1].text
    assert text == "x" * 200_000 if whole else len(text) < 1100


async def test_a_result_from_outside_is_a_tool_result_like_any_other(local):
    model, ask = Script(ToolCall("echo", {"value": 1})), tool(echo.function, external=True)
    chat = await local.start(model, tools=[ask], limits=Limits(tool_result_chars=1000))
    [request] = (await chat.call("Go")).pending

    await (await chat.respond(request.request_id, "x" * 200_000)).wait()

    assert 900 < len(model.requests[-1].messages[-1].text) < 1100


@pytest.mark.parametrize("limit", [3, DEEPEST_JSON])
async def test_the_nesting_of_arguments(local, limit):
    calls = [ToolCall("echo", nested(limit + 1)), ToolCall("echo", nested(limit))]
    gated = tool(echo.function, approval=True)
    chat = await local.start(Script(calls), tools=[gated], limits=Limits(json_depth=limit))

    [request] = (await chat.call("Go")).pending
    with pytest.raises(InputError, match=f"at most {limit} deep"):
        await chat.respond(request.request_id, Approve(nested(limit + 1)))
    await local.restart_session_actor()
    await (await chat.respond(request.request_id, True)).wait()

    (refused, why), (ran, _) = await results(chat)
    assert (refused, ran) == ("error", "success")
    assert f"at most {limit} deep" in why


@pytest.mark.parametrize("limits", [{"queue_length": 2}, {"queue_chars": 12}], ids=str)
async def test_a_full_queue_refuses_until_it_has_room(local, limits):
    chat = await local.start(Script([gate := asyncio.Event(), "Done"]), limits=Limits(**limits))
    turns = [await chat.submit(text) for text in ("longer than the queue", "second", "third")]

    with pytest.raises(StateError, match=next(iter(limits))):
        await chat.submit("fourth")
    gate.set()
    await turns[-1].wait()

    assert (await chat.call("fourth")).status == "completed"


async def test_busy_sessions_keep_others_out_and_idle_ones_make_room(local):
    gate = asyncio.Event()
    await local.start(Script([gate, "A"], [gate, "B"]), limits=Limits(active_sessions=2))
    turns = [await local.session(id).submit("Go") for id in "ab"]

    with pytest.raises(UnavailableError, match=r"2 sessions are busy.*active_sessions"):
        await local.session("c").submit("Go")
    gate.set()
    for turn in turns:
        await turn.wait()

    assert (await local.session("c").call("Go")).status == "completed"
    assert len(local.host._sessions) <= 2


async def test_a_turn_that_is_over_is_read_without_room_for_its_session(local):
    model = Script("First", [asyncio.Event()])
    chat = await local.start(model, limits=Limits(active_sessions=1))
    await (turn := await chat.submit("Go")).wait()

    await local.session("busy").submit("Go")

    assert (await turn.wait()).text == "First"
    assert [event async for event in turn.events()][-1].type == "turn/completed"


async def test_addresses_count_as_text(local):
    limits = Limits(message_chars=100, queue_chars=100)
    chat = await local.start(Script([asyncio.Event()]), limits=limits)
    link = Image.from_url("https://example.com/".ljust(60, "a"))
    for _ in ("running", "queued"):
        await chat.submit(link)

    with pytest.raises(InputError, match="message_chars"):
        await chat.submit([link, link])
    with pytest.raises(StateError, match="queue_chars"):
        await chat.submit(link)


async def test_a_burst_of_large_messages_reaches_the_actors_a_few_at_a_time(local, monkeypatch):
    under_way, most, command = set(), [], SessionHost.command

    async def counting(host, key, request):
        under_way.add(key)
        most.append(len(under_way))
        try:
            return await command(host, key, request)
        finally:
            under_way.remove(key)

    counting.__name__ = "command"
    monkeypatch.setattr(SessionHost, "command", counting)
    gate = asyncio.Event()
    await local.start(Script(*[[gate, "Done"]] * 20))
    large = "x" * (LARGE_CHARS + 1)

    calls = asyncio.gather(*(local.session(str(n)).call(large) for n in range(20)))
    await until(lambda: len(most) == 20)  # no turn has to end for the next to begin
    gate.set()

    assert {each.text for each in await calls} == {"Done"}
    assert max(most) == LARGE_COMMANDS


@pytest.mark.parametrize("wrong", [0, -1, 1.5, "10", None, True])
def test_a_limit_that_is_no_count_is_refused(wrong):
    with pytest.raises(ConfigurationError, match="queue_length is a whole number"):
        Limits(queue_length=wrong)


def test_limits_that_cannot_hold_are_refused():
    with pytest.raises(ConfigurationError, match="json_depth can be 128 at most"):
        Limits(json_depth=129)
    with pytest.raises(ConfigurationError, match="limits is a Limits"):
        AsyncRuntime([Agent("a", model="demo")], limits={"streams": 1})


def test_each_is_documented_with_its_default():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    rows = re.findall(r"^\|[^|]*\| ([\d,]+)( MiB)?[^|]*\| `([a-z_]+)` \|", page, re.M)

    documented = {name: int(n.replace(",", "")) << (20 if mib else 0) for n, mib, name in rows}
    assert documented == dataclasses.asdict(Limits())
