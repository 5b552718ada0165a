"""Timeouts, retries and fallback models."""

import asyncio
import math
import threading

import httpx
import pytest

from perdure import (
    ConfigurationError,
    ExecutionConfig,
    GenerateOptions,
    ModelError,
    OutcomeUnknown,
    ToolContext,
    TurnFailedError,
    tool,
)
from perdure.actors.agent.options import inheriting
from perdure.actors.agent.retries import Policy
from perdure.testing import ToolCall
from tests.agent.local import Script, logged, results, until

BUSY = ModelError("Busy", status=503)


def quickly(**more):
    return ExecutionConfig(**{"initial_backoff": 0.001} | more)


def options(**more):
    return GenerateOptions(execution=quickly(**more))


def http_error(status, **headers):
    response = httpx.Response(status, headers=headers, request=httpx.Request("GET", "http://x"))
    return httpx.HTTPStatusError("No", request=response.request, response=response)


def wrapped(cause):
    error = RuntimeError("wrapped")
    error.__cause__ = cause
    return error


def test_the_backoff_grows_by_the_multiplier_with_jitter_up_to_its_maximum():
    config = ExecutionConfig(
        max_attempts=9, initial_backoff=1, max_backoff=40, backoff_multiplier=3
    )
    policy = Policy(config, default_attempts=1)

    for failures, middle in enumerate([1, 3, 9, 27, 40, 40], 1):
        waits = [policy.next_wait(BUSY, failures) for _ in range(300)]
        assert middle * 0.5 <= min(waits) < middle * 0.7
        assert min(middle * 1.3, 39) < max(waits) <= min(middle * 1.5, 40)
    assert policy.next_wait(BUSY, 9) is None


@pytest.mark.parametrize(
    ("error", "retried"),
    [
        *[(ModelError("", status=status), True) for status in (408, 429, 500, 529)],
        *[(ModelError("", status=status), False) for status in (400, 401, 404, None)],
        *[(error, True) for error in (TimeoutError(), ConnectionResetError(), http_error(502))],
        (wrapped(ConnectionRefusedError()), True),
        *[(error, False) for error in (ValueError(), http_error(403), SystemExit())],
        (ModelError("", status=429, retry_after=86_400), False),
    ],
    ids=repr,
)
def test_only_what_may_pass_is_retried_by_default(error, retried):
    assert (Policy(None, default_attempts=3).next_wait(error, 1) is not None) == retried


@pytest.mark.parametrize(
    "error", [ModelError("", status=429, retry_after=90), http_error(429, **{"Retry-After": "90"})]
)
def test_retry_after_is_respected_beyond_the_maximum_backoff(error):
    assert Policy(None, default_attempts=3).next_wait(error, 1) == 90


def test_unset_fields_inherit_one_by_one_through_options():
    own = GenerateOptions(execution=ExecutionConfig(timeout=math.inf))

    merged = inheriting(own, GenerateOptions(execution=ExecutionConfig(timeout=1, max_attempts=5)))

    assert merged.execution == ExecutionConfig(timeout=math.inf, max_attempts=5)
    assert Policy(merged.execution, default_attempts=1).seconds is None


async def test_a_model_that_fails_halfway_leaves_only_its_second_attempt(local):
    paid, gate = [], asyncio.Event()

    async def pay(amount: int):
        paid.append(amount)

    first = ["Paying 1", ToolCall("pay", {"amount": 1}), gate, BUSY]
    model = Script(first, ["Paying 2", ToolCall("pay", {"amount": 2})])
    chat = await local.start(model, tools=[pay], options=options())
    turn = await chat.submit("pay")
    await until(lambda: logged(chat, "model/chunk"))
    gate.set()
    await turn.wait()

    items = (await chat.snapshot()).items
    assert [each.text for each in items] == ["pay", "Paying 2", "null", "Done"]
    assert (paid, model.said(1)) == ([2], ["user: pay"])
    assert [each["reason"] for each in await logged(chat, "model/retry")] == ["Busy"]


async def test_attempts_are_counted_for_each_step_and_afresh_after_a_resume(local):
    model = Script(BUSY, BUSY, ToolCall("none"), BUSY, BUSY, BUSY, BUSY)
    chat = await local.start(model, options=options())

    with pytest.raises(TurnFailedError, match=r"Busy \(attempt 3\)"):
        await chat.call("hi")

    assert len(model.requests) == 6
    assert (await (await chat.resume()).wait()).text == "Done"


async def test_a_restart_neither_resets_the_count_nor_cuts_the_wait_short(local):
    model = Script(ModelError("Later", status=429, retry_after=0.5), BUSY)
    chat = await local.start(model, options=options(max_attempts=2))
    turn = await chat.submit("hi")
    await until(lambda: logged(chat, "model/retry"))

    chat = await local.start(model, options=options(max_attempts=2))

    with pytest.raises(TurnFailedError, match="attempt 2"):
        await turn.wait()
    events = {event.type: event async for event in chat.events()}
    retry, again = events["model/retry"], events["model/dispatch"]
    assert again.occurred_at >= retry.payload["retryAt"] == retry.occurred_at + 500


async def test_an_interrupt_does_not_wait_out_a_backoff(local):
    chat = await local.start(Script(ModelError("Later", status=429, retry_after=3000)))
    turn = await chat.submit("hi")
    await until(lambda: logged(chat, "model/retry"))

    await chat.interrupt()

    assert (await turn.wait()).status == "interrupted"
    assert (await (await chat.resume()).wait()).text == "Done"


async def test_a_models_timeout_covers_the_whole_attempt_and_is_retried(local):
    class Trickle:
        async def stream(self, request):
            while True:
                yield "."
                await asyncio.sleep(0.01)

    chat = await local.start(Trickle(), options=options(timeout=0.1, max_attempts=2))

    with pytest.raises(TurnFailedError, match=r"no whole reply within 0.1 s. \(attempt 2\)"):
        await chat.call("hi")


async def test_retry_on_replaces_the_default(local):
    retry_on = lambda error: isinstance(error, KeyError)  # noqa: E731
    chat = await local.start(Script(KeyError(), BUSY), options=options(retry_on=retry_on))

    with pytest.raises(TurnFailedError, match=r"Busy \(attempt 2\)"):
        await chat.call("hi")


async def test_fallbacks_take_over_in_order_for_the_rest_of_the_turn(local):
    first, second = Script(BUSY, BUSY), Script(ModelError("No key", status=401))
    third = Script(ToolCall("none"), "From the third")
    chat = await local.start(first, fallback=[second, third], options=options(max_attempts=2))

    assert (await chat.call("hi")).text == "From the third"

    assert [each.get("fallback") for each in await logged(chat, "model/retry")] == [None, 1, 2]
    await chat.call("again")
    assert [len(each.requests) for each in (first, second, third)] == [3, 1, 2]


async def test_a_fallback_does_not_wait_for_a_long_retry_after(local):
    model = Script(ModelError("Later", status=429, retry_after=600))
    chat = await local.start(model, fallback=Script("Instead"))

    assert (await chat.call("hi")).text == "Instead"


def flaky(failures, error=ConnectionError):
    keys = []

    async def work(context: ToolContext):
        keys.append(context.idempotency_key)
        if len(keys) <= failures:
            raise error("down")
        return "worked"

    return work, keys


@pytest.mark.parametrize(
    ("failures", "result"), [(2, ("success", "worked")), (3, ("error", "ConnectionError: down"))]
)
async def test_an_idempotent_tool_is_retried_under_one_key(local, failures, result):
    work, keys = flaky(failures)
    tools = [tool(work, idempotent=True, execution=ExecutionConfig(max_attempts=3))]
    chat = await local.start(Script(ToolCall("work")), tools=tools, tool_execution=quickly())

    await chat.call("hi")

    assert (await results(chat), len(keys), len(set(keys))) == ([result], 3, 1)
    assert len(await logged(chat, "tool/retry")) == 2


async def test_a_tool_that_is_not_idempotent_is_never_retried(local):
    work, keys = flaky(1)
    model = Script(ToolCall("work"))
    chat = await local.start(model, tools=[work], tool_execution=quickly(max_attempts=3))

    await chat.call("hi")

    assert (await results(chat), len(keys)) == ([("error", "ConnectionError: down")], 1)
    with pytest.raises(ConfigurationError, match="not idempotent, so it is never retried"):
        tool(work, execution=ExecutionConfig(max_attempts=3))


async def test_a_tool_can_say_that_it_does_not_know_its_outcome(local):
    work, keys = flaky(1, OutcomeUnknown)
    chat = await local.start(Script(ToolCall("work")), tools=[work])

    [pending] = (await chat.call("hi")).pending

    assert (pending.kind, len(keys)) == ("unknown_outcome", 1)
    assert pending.reason == "down. The tool cannot tell whether it took effect."


async def test_the_timeout_of_an_unsafe_async_tool_leaves_its_outcome_unknown(local):
    @tool(timeout=0.05)
    async def pay():
        await asyncio.Event().wait()

    chat = await local.start(Script(ToolCall("pay")), tools=[pay])

    [pending] = (await chat.call("hi")).pending

    assert pending.kind == "unknown_outcome"
    assert "timeout of 0.05 s" in pending.reason
    assert "may have taken effect" in pending.reason


async def test_the_late_result_of_a_blocking_tool_settles_its_timeout(local):
    release = threading.Event()

    @tool(timeout=0.05)
    def pay():
        release.wait(60)
        return "paid"

    chat = await local.start(model := Script(ToolCall("pay")), tools=[pay])
    [pending] = (await chat.call("hi")).pending
    assert "may still be running" in pending.reason

    release.set()

    await until(lambda: logged(chat, "turn/completed"))
    assert model.said()[-1] == "tool: paid"


@pytest.mark.parametrize("blocking", [False, True])
async def test_an_idempotent_tool_that_times_out_is_retried_and_then_an_error(local, blocking):
    release = threading.Event()

    async def wait():
        await asyncio.Event().wait()

    look = tool((lambda: release.wait(60)) if blocking else wait, name="look", idempotent=True)
    execution = quickly(timeout=0.05, max_attempts=2)
    chat = await local.start(Script(ToolCall("look")), tools=[look], tool_execution=execution)

    await chat.call("hi")
    release.set()

    [(state, text)] = await results(chat)
    assert (state, len(await logged(chat, "tool/dispatch"))) == ("error", 2)
    assert "timeout of 0.05 s. It may have taken effect." in text
