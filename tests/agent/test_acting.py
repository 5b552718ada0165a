"""One tool call: whatever the model sends and the tool does, it ends in a report."""

import asyncio
import contextvars
import dataclasses
import datetime
import enum
import functools
import math
import pickle
import sys
import threading

import pytest
from pydantic import BaseModel

from perdure.actors import limits
from perdure.actors.agent.context import ToolContext
from perdure.actors.agent.tools import Suspend, tool
from perdure.actors.effects import CutOff, Returned, Suspended
from perdure.projections.messages import ToolUse
from tests.agent.calling import act, call, context, define


def blocking(body):
    def work():
        return body()

    return work


def asynchronous(body):
    async def work():
        return body()

    return work


@pytest.fixture(params=[blocking, asynchronous])
def as_tool(request):
    return request.param


def raising(error):
    def body():
        raise error

    return body


def never(amount: int):
    raise AssertionError("The tool ran.")


async def test_an_unknown_tool_is_answered_with_the_known_ones():
    ending = await act(define(never), ToolUse(id="c1", name="nevr"), context())

    assert ending == Returned("error", "There is no tool named 'nevr'. Available tools: never.")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "amount: Field required"),
        ({"amount": "much"}, "amount: Input should be a valid integer"),
        ({"amount": 1, "tip": 2}, "tip: Extra inputs are not permitted"),
    ],
)
@pytest.mark.parametrize("external", [False, True])
async def test_wrong_arguments_run_nothing_and_the_model_is_told_why(arguments, problem, external):
    state, text, *_ = await call(tool(never, external=external), **arguments)

    assert state == "error"
    assert text.startswith(f"The tool was not run: its arguments are wrong. {problem}")


async def test_unreadable_arguments_run_nothing():
    use = ToolUse(id="c1", name="never", content='{"amount": 1')

    state, text, *_ = await act(define(never), use, context())

    assert state == "error"
    assert text.startswith("The tool was not run: its arguments must be one JSON object")


async def test_a_validation_error_inside_the_tool_is_not_taken_for_wrong_arguments(as_tool):
    _, text, *_ = await call(as_tool(lambda: Forecast(city=None)))

    assert text.startswith("ValidationError")


async def test_progress_goes_to_the_context():
    def work(context: ToolContext):
        context.progress("half way")

    notes = []
    await act(define(work), ToolUse(id="c1", name="work"), context(notes.append))

    assert notes == ["half way"]


class Forecast(BaseModel):
    city: str


@dataclasses.dataclass
class Day:
    date: datetime.date


class Opaque:
    def __repr__(self):
        return "<opaque>"


def cycle():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("as it is\0", "as it is\0"),
        ("", ""),
        (None, "null"),
        ({"größe": [1, 2.5, True]}, '{"größe":[1,2.5,true]}'),
        (Forecast(city="Oslo"), '{"city":"Oslo"}'),
        (Day(datetime.date(2030, 1, 2)), '{"date":"2030-01-02"}'),
        (b"\xff\x00", '"_wA="'),
        ([math.nan, -math.inf], '["NaN","-Infinity"]'),
        ({(1, 2): {3}}, '{"1,2":[3]}'),
        ([Opaque()], '["<opaque>"]'),
        (cycle(), "[[...]]"),
        ("half \ud83d", "half \ufffd"),
        ("\ud83d\ude00", "😀"),
        (["\ud83d"], r"['\ud83d']"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_any_result_becomes_text_that_can_be_stored(value, text):
    assert await call(asynchronous(lambda: value)) == Returned("success", text)


async def test_a_result_of_a_string_subclass_can_be_sent_to_a_process_that_lacks_the_class():
    class Colour(enum.StrEnum):
        RED = "red"

    ending = await call(asynchronous(lambda: Colour.RED))

    assert pickle.loads(pickle.dumps(ending)) == Returned("success", "red")


async def test_a_lazy_result_is_worked_out_as_part_of_the_call():
    assert await call(blocking(lambda: map(int, "12"))) == Returned("success", "[1,2]")

    state, text, *_ = await call(blocking(lambda: map(int, "1x")))
    assert (state, text.partition(":")[0]) == ("error", "ValueError")


@pytest.mark.parametrize("body", [lambda huge: huge, lambda huge: raising(Exception(huge))()])
async def test_a_huge_result_or_error_is_cut_to_a_marked_excerpt(body):
    huge = "start" + "x" * 50_000_000 + "end"

    _, text, *_ = await call(blocking(lambda: body(huge)))

    assert len(text) < limits.in_force().tool_result_chars + 100
    assert "start" in text[:20]
    assert text.endswith("end")
    assert "characters left out" in text


@pytest.mark.parametrize("error", [RuntimeError("no"), SystemExit(1)])
async def test_a_result_with_no_text_form_says_that_the_tool_ran(error):
    class Broken:
        def __repr__(self):
            raise error

    state, text, *_ = await call(asynchronous(Broken))

    assert state == "error"
    assert text.startswith("The tool ran, but its result has no text form")


class Mute(Exception):
    def __str__(self):
        raise RuntimeError("no words")


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (KeyError("city"), "KeyError: 'city'"),
        (TimeoutError(), "TimeoutError"),
        (ValueError("half \ud83d"), "ValueError: half \ufffd"),
        (Mute(), "Mute"),
        (SystemExit(3), "SystemExit: 3"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (asyncio.CancelledError(), "CancelledError"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_any_exception_becomes_an_error_result(as_tool, error, text):
    assert await call(as_tool(raising(error))) == Returned("error", text)


async def test_stop_iteration_does_not_hang_the_call(as_tool):
    state, text, *_ = await call(as_tool(lambda: next(iter([]))))

    assert state == "error"
    assert "StopIteration" in text


async def test_a_failing_task_group_is_the_tools_error_and_not_a_stop():
    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(asynchronous(raising(KeyError("city")))())

    ending = await asyncio.create_task(call(fan_out))

    assert ending == Returned("error", "ExceptionGroup: KeyError: 'city'")


async def test_an_external_tool_suspends_without_running():
    assert isinstance(await call(tool(never, external=True), amount=1), Suspended)


class MuteSuspend(Mute, Suspend):
    pass


@pytest.mark.parametrize(
    ("signal", "reason"),
    [
        (Suspend("Which city?"), "Which city?"),
        (Suspend(), "The tool waits for an answer."),
        (MuteSuspend(), "The tool waits for an answer."),
    ],
    ids=["with a reason", "without", "with a broken one"],
)
async def test_a_tool_can_suspend_the_turn(as_tool, signal, reason):
    assert await call(as_tool(raising(signal))) == Suspended(reason)


async def test_an_async_function_behind_a_plain_decorator_is_awaited():
    inner = asynchronous(lambda: "awaited")

    assert await call(functools.wraps(inner)(lambda: inner())) == Returned("success", "awaited")


async def test_a_blocking_tool_sees_the_callers_context_variables():
    variable = contextvars.ContextVar("variable")
    variable.set("seen")

    assert await call(blocking(variable.get)) == Returned("success", "seen")


async def test_many_blocking_tools_run_at_the_same_time():
    everyone = threading.Barrier(50, timeout=30)

    endings = await asyncio.gather(*(call(blocking(everyone.wait)) for _ in range(50)))

    assert {ending.state for ending in endings} == {"success"}


async def stopped(on_cancel):
    """How an async tool ends that does this when it is cancelled."""
    started = asyncio.Event()

    async def work():
        started.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError as error:
            return on_cancel(error)

    running = asyncio.create_task(call(work))
    await started.wait()
    running.cancel()
    return await running


async def test_cancelling_stops_an_async_tool():
    assert await stopped(lambda error: raising(error)()) == CutOff("stopped")


async def test_a_tool_whose_clean_up_fails_was_stopped_all_the_same():
    assert await stopped(lambda _: 1 / 0) == CutOff("stopped")


async def test_a_tool_that_finishes_in_spite_of_cancelling_has_its_real_result():
    assert await stopped(lambda _: "finished") == Returned("success", "finished")


@pytest.mark.parametrize(
    ("finish", "ending"),
    [
        (lambda: "charged", Returned("success", "charged")),
        (lambda: sys.exit("declined"), Returned("error", "SystemExit: declined")),
    ],
    ids=["result", "error"],
)
async def test_a_blocking_tool_runs_on_and_has_its_real_outcome(finish, ending):
    started, release = threading.Event(), threading.Event()

    def charge():
        started.set()
        release.wait(30)
        return finish()

    running = asyncio.create_task(call(charge))
    await asyncio.to_thread(started.wait, 30)
    for _ in range(2):
        running.cancel()
        await asyncio.sleep(0)  # lets the task take the cancellation
    release.set()

    assert await running == ending
