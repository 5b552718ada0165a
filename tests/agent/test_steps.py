"""What the model is sent, and the bounds of a turn."""

import asyncio
import pickle
import threading
from types import SimpleNamespace

import pytest

from perdure import (
    ConfigurationError,
    GenerateOptions,
    ModelError,
    ThinkingChunk,
    TurnFailedError,
    Usage,
    tool,
)
from perdure.actors.agent.reasoning import SUMMARY_PROMPT
from perdure.actors.agent.window import window_of
from perdure.projections.messages import INPUT_KIND, Message, Text, ToolResult, ToolUse
from perdure.testing import FunctionModel, ToolCall
from tests.agent.local import Script, logged, results, signed_call, until
from tests.projections.saving import count_reads
from tests.runtime.puppet import check_valid


@tool(idempotent=True)
async def look():
    return "found"


async def test_the_model_gets_the_instructions_the_context_and_the_tools(local):
    chat = await local.start(model := Script(), instructions="Be brief \ud83d", tools=[look])

    await chat.call("hi")

    assert (model.said(), model.offered()) == (["system: Be brief \ufffd", "user: hi"], ["look"])


async def test_instructions_may_be_a_function_of_the_context(local):
    await local.start(model := Script(), instructions=lambda context: f"Serve {context.user}.")

    await local.session("one", "alice").call("hi")
    await local.session("two", "bob").call("hi")

    assert [model.said(n)[0] for n in (0, 1)] == ["system: Serve alice.", "system: Serve bob."]


@pytest.mark.parametrize("instructions", [lambda context: 1 / 0, lambda context: 5])
async def test_instructions_that_fail_are_named(local, instructions):
    chat = await local.start(Script(), instructions=instructions)

    with pytest.raises(TurnFailedError, match="'helper''s instructions failed"):
        await chat.call("hi")


async def test_options_inherit_one_by_one_from_the_models(local):
    model = Script()
    model.options = GenerateOptions(temperature=1, max_tokens=50, tool_choice="required")
    chat = await local.start(model, options=GenerateOptions(temperature=0))

    await chat.call("hi")

    assert model.requests[0].options == GenerateOptions(temperature=0, max_tokens=50)


def test_a_wrong_option_is_named():
    with pytest.raises(ConfigurationError, match="GenerateOptions: temprature: Extra inputs"):
        GenerateOptions(temprature=0)


def test_a_model_error_survives_pickling():
    error = pickle.loads(pickle.dumps(ModelError("Busy", status=429, retry_after=3)))

    assert (str(error), error.status, error.retry_after, error.transient) == ("Busy", 429, 3, True)


async def test_a_summary_offers_no_tools_and_runs_none(local):
    model = Script(ToolCall("look"), ["So far", ToolCall("look")])
    chat = await local.start(model, tools=[look], max_iterations=1)

    outcome = await chat.call("hi")

    assert (outcome.reason, outcome.text) == ("MAX_ITERATIONS", "So far")
    assert (model.said()[-1], model.offered()) == (f"user: {SUMMARY_PROMPT}", [])
    assert [item.kind for item in (await chat.snapshot()).items].count("tool") == 1


async def test_calls_beyond_the_limit_do_not_run_and_the_model_sums_up(local):
    model = Script([ToolCall("look")] * 2, [ToolCall("look")] * 2, "So far")
    chat = await local.start(model, tools=[look], max_tool_calls=3)

    outcome = await chat.call("hi")

    assert (outcome.status, outcome.reason, model.offered()) == ("completed", "MAX_TOOL_CALLS", [])
    assert model.said()[-2] == "tool: The tool was not run: a turn makes at most 3 tool calls."
    assert len(await logged(chat, "tool/dispatch")) == 3
    assert (await chat.call("again")).reason == "MODEL_STOP"


async def test_a_turn_that_has_used_its_tokens_fails_until_the_limit_is_raised(local):
    model = Script(*[[ToolCall("look"), Usage(input_tokens=50, output_tokens=10)]] * 2)
    chat = await local.start(model, tools=[look], max_turn_tokens=100)

    with pytest.raises(TurnFailedError, match="used 120 tokens") as failure:
        await chat.call("hi")

    assert (failure.value.outcome.reason, len(model.requests)) == ("MAX_TOKENS", 2)
    chat = await local.start(model, tools=[look], max_turn_tokens=200)
    assert (await (await chat.resume()).wait()).text == "Done"


@pytest.mark.parametrize("call", [ToolCall("lok"), ToolCall("look", '{"a": '), ToolCall("")])
async def test_an_unknown_tool_or_broken_arguments_are_never_dispatched(local, call):
    chat = await local.start(model := Script(call), tools=[look])

    assert (await chat.call("hi")).text == "Done"

    check_valid(model.requests[-1].messages)
    assert [state for state, _ in await results(chat)] == ["error"]
    assert await logged(chat, "tool/dispatch") == []


async def test_a_result_of_50_mb_reaches_the_model_as_an_excerpt_and_the_session_goes_on(local):
    def dump():
        return "start".ljust(50_000_000 - 3, "x") + "end"

    chat = await local.start(model := Script(ToolCall("dump")), tools=[dump])
    await chat.call("hi")
    chat = await local.start(model, tools=[dump])

    assert (await chat.call("again")).text == "Done"
    excerpt = f"start{'x' * 49_995}\n[… 49,900,000 characters left out …]\n{'x' * 49_997}end"
    assert [request.messages[2].text == excerpt for request in model.requests[1:]] == [True, True]
    assert sum([len(str(event.payload)) async for event in chat.events()]) < 110_000


async def test_thinking_and_signatures_come_back_unchanged_after_a_crash(local):
    began = asyncio.Event()

    @tool(idempotent=True)
    async def slow():
        if not began.is_set():
            began.set()
            await asyncio.Event().wait()

    signed = {"signature": "c2ln+/=", "more": [None, {"snake_case": 1}]}
    model = Script(
        [ThinkingChunk("Hm. "), ThinkingChunk("Yes.", 0, signed), signed_call("slow", "s")]
    )
    turn = await (await local.start(model, tools=[slow])).submit("hi")
    await began.wait()

    chat = await local.start(model, tools=[slow])
    await turn.wait()

    thinking, call = model.requests[-1].messages[1].content
    assert (thinking.thinking, thinking.provider_data) == ("Hm. Yes.", signed)
    assert call.provider_data == {"signature": "s"}
    item = (await chat.snapshot()).items[1]
    assert (item.text, item.thinking, item.status) == ("", "Hm. Yes.", "completed")


async def test_without_streaming_only_the_whole_reply_is_stored(local):
    chat = await local.start(Script(["a", "b"]), options=GenerateOptions(stream=False))

    assert (await chat.call("hi")).text == "ab"
    assert await logged(chat, "model/chunk") == []


@pytest.mark.parametrize("wrapped", [False, True])
async def test_a_blocking_model_stalls_no_other_session_and_keeps_its_thread(local, wrapped):
    release, threads = threading.Event(), set()

    def reply(messages):
        for piece in ("slow", "ly") if messages[-1].text == "block" else ["quick"]:
            if piece != "quick":
                threads.add(threading.get_ident())
                release.wait(60)
            yield piece

    bare = SimpleNamespace(stream=lambda request: reply(request.messages))
    chat = await local.start(FunctionModel(reply) if wrapped else bare)
    blocked = await chat.submit("block")
    await until(lambda: threads)

    assert (await local.session("other").call("hi")).text == "quick"
    release.set()
    assert ((await blocked.wait()).text, len(threads)) == ("slowly", 1)


async def test_an_interrupt_closes_a_blocking_model(local):
    waiting, release, closed = threading.Event(), threading.Event(), threading.Event()

    def reply(messages):
        try:
            yield "Hel"
            waiting.set()
            release.wait(60)
            yield "lo"
        finally:
            closed.set()

    chat = await local.start(FunctionModel(reply))
    turn = await chat.submit("hi")
    await until(waiting.is_set)

    await chat.interrupt()

    assert (await turn.wait()).status == "interrupted"
    await until(lambda: not any(desk.jobs for desk in local.worker._desks.values()))
    release.set()
    await until(closed.is_set)


KINDS = {"s": "steer", "h": "hint"}
COUNTS = {str(count): count for count in range(10)}


def history(shape):
    """`u` is a request, `s` a steer, `h` a hint, `a` a reply, and a digit so many calls."""
    messages = []
    for at, letter in enumerate(shape):
        calls = [ToolUse(id=f"c{at}-{n}", name="look") for n in range(COUNTS.get(letter, 0))]
        role = "user" if letter in "ush" else "assistant"
        metadata = {INPUT_KIND: KINDS[letter]} if letter in KINDS else {}
        content = (Text(text=letter), *calls)
        messages.append(Message(id=str(at), role=role, content=content, metadata=metadata))
        for call in calls:
            result = ToolResult(id=call.id, name="look", output=(), state="success")
            messages.append(Message(id=call.id, role="tool", content=(result,)))
    return messages


@pytest.mark.parametrize("shape", ["uau3auu12au", "u1a" * 4 + "u2131", "u5", "uuuu"])
def test_a_window_of_any_size_is_valid_and_has_the_request_and_the_latest_step(shape):
    messages = history(shape)
    request = [each for each in messages if each.role == "user"][-1]
    for size in range(1, len(messages) + 2):
        window = window_of(messages, size)

        check_valid(window)
        assert (window[0].role, window[-1]) == ("user", messages[-1])
        assert request in window
        assert len(window) <= size or [each.role for each in window].count("assistant") == 1
    assert window == messages


@pytest.mark.parametrize(
    ("shape", "size", "expected"),
    [
        ("uau111ah", 6, "u1.ah"),
        ("uau111ah", 1, "uah"),
        ("u111s", 6, "u1.s"),
        ("u1s111", 6, "us1.1."),
        ("ussss", 3, "usss"),
        ("uauu111", 5, "uu1."),
        ("uau1s", 5, "u1.s"),
    ],
)
def test_a_hint_or_a_steer_does_not_push_its_request_out_of_the_window(shape, size, expected):
    window = window_of(history(shape), size)

    assert "".join(each.text or "." for each in window) == expected


async def test_a_repair_late_in_a_long_turn_still_has_the_request(local):
    answer = ToolCall("generate_response", {"value": 1})
    model = Script(*[ToolCall("look")] * 3, "One", *[ToolCall("look")] * 3, "One", answer)
    chat = await local.start(model, tools=[look], output=int, window=3)

    assert (await chat.call("How many?")).output == 1
    assert {request.messages[1].text for request in model.requests} == {"How many?"}


async def test_a_window_is_the_same_after_a_restart_and_waking_reads_only_so_much(
    local, monkeypatch
):
    model = Script(*[ToolCall("look"), "ok"] * 302)
    chat = await local.start(model, tools=[look], window=7)
    for number in range(300):
        await chat.call(f"m{number}")
    [desk] = local.worker._desks.values()
    assert len(desk.view.messages) < 20
    await chat.fork("twin")
    await chat.call("last")
    warm = model.said()

    await local.start(model, tools=[look], window=7)
    records = count_reads(local.store, monkeypatch)
    await local.session("twin").call("last")

    assert model.said() == warm
    assert (warm[0], len(warm)) == ("user: m299", 7)
    assert len(records) < 700
    assert len((await chat.snapshot(limit=5000)).messages) == 301 * 4
