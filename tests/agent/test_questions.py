"""A tool that asks the user, and calls that run in sequence."""

import asyncio

import pytest

from perdure import InputError, ToolContext, tool
from perdure.testing import ToolCall
from tests.agent.local import Script, logged, results, until


@pytest.fixture(params=["async", "blocking"])
def interview(request):
    """A tool with two questions, and a list of how far each of its runs got."""
    runs = []

    async def asynchronous(context: ToolContext):
        runs.append("began")
        try:
            return [await context.ask("Who?", schema={"type": "string"}), await context.ask("Who?")]
        finally:
            runs.append("ended")

    def blocking(context: ToolContext):
        runs.append("began")
        try:
            return [context.ask_sync("Who?", schema={"type": "string"}), context.ask_sync("Who?")]
        except Exception:
            runs.append("went on without an answer")
        finally:
            runs.append("ended")

    return tool(asynchronous if request.param == "async" else blocking, name="ask"), runs


async def answer(chat, outcome, text):
    [pending] = outcome.pending
    return await (await chat.respond(pending.request_id, text)).wait()


async def test_a_tool_that_is_not_idempotent_waits_in_place_beyond_its_timeout(local, interview):
    ask, runs = interview
    chat = await local.start(Script(ToolCall("ask")), tools=[tool(ask, timeout=0.5)])

    outcome = await chat.call("hi")
    [pending] = outcome.pending
    assert (pending.kind, pending.reason) == ("question", "Who?")
    assert pending.answer_schema == {"type": "string"}
    await local.restart_session_actor()
    await asyncio.sleep(0.6)  # the timeout would have passed
    outcome = await answer(chat, await answer(chat, outcome, "Me"), "You")

    assert (outcome.text, await results(chat)) == ("Done", [("success", '["Me","You"]')])
    assert runs == ["began", "ended"]


async def test_an_idempotent_tool_holds_nothing_and_its_answers_outlast_restarts(local, interview):
    ask, runs = interview
    tools, model = [tool(ask, idempotent=True)], Script(ToolCall("ask"))
    outcome = await (await local.start(model, tools=tools)).call("hi")
    await until(lambda: runs == ["began", "ended"])
    assert await local.store.due(2**62) == []

    for text in ("Me", "You"):
        chat = await local.start(model, tools=tools)
        outcome = await answer(chat, outcome, text)

    assert await results(chat) == [("success", '["Me","You"]')]
    assert len(await logged(chat, "interaction/requested")) == 2


async def test_a_waiting_tool_whose_process_dies_is_unknown_and_keeps_its_answers(local, interview):
    ask, _ = interview
    chat = await local.start(model := Script(ToolCall("ask")), tools=[ask])
    [question] = (await answer(chat, await chat.call("hi"), "Me")).pending

    chat = await local.start(model, tools=[ask])
    await until(lambda: logged(chat, "tool/cutoff"))

    [pending] = (await chat.snapshot()).pending
    assert pending.kind == "unknown_outcome"
    with pytest.raises(InputError, match="already settled"):
        await chat.respond(question.request_id, "Too late")
    await answer(chat, await (await chat.reconcile(pending.call_id, rerun=True)).wait(), "You")
    assert await results(chat) == [("success", '["Me","You"]')]


async def test_cancelling_releases_a_waiting_tool(local, interview):
    ask, runs = interview
    chat = await local.start(Script(ToolCall("ask")), tools=[ask])
    await chat.call("hi")

    await chat.cancel()

    await until(lambda: runs == ["began", "ended"])
    assert [state for state, _ in await results(chat)] == ["unknown"]


async def test_an_interrupt_leaves_a_waiting_tool_alone(local, interview):
    ask, runs = interview

    @tool(idempotent=True)
    async def endless():
        await asyncio.Event().wait()

    model = Script([ToolCall("ask"), ToolCall("endless")])
    chat = await local.start(model, tools=[ask, endless], grace=0)
    turn = await chat.submit("hi")
    await until(lambda: logged(chat, "interaction/requested"))

    await chat.interrupt()
    [pending] = (await turn.wait()).pending
    await chat.respond(pending.request_id, "Me")

    await until(lambda: logged(chat, "turn/resumed"))
    assert (pending.kind, runs) == ("question", ["began"])


async def test_a_blocking_question_in_an_async_tool_is_refused(local):
    async def ask(context: ToolContext):
        context.ask_sync("Who?")

    chat = await local.start(Script(ToolCall("ask")), tools=[ask])

    await chat.call("hi")

    assert "await context.ask" in (await results(chat))[0][1]


@pytest.mark.parametrize(
    ("parallel", "expected"),
    [(True, "<1 <2 1> 2> <3 3> <4 <5 4> 5>"), (False, "<1 1> <2 2> <3 3> <4 4> <5 5>")],
)
async def test_sequential_calls_run_alone_and_in_order(local, parallel, expected):
    async def work(n: int):
        return n

    tools = [work, tool(work, name="alone", sequential=True)]
    calls = [ToolCall("alone" if n == 3 else "work", {"n": n}) for n in range(1, 6)]
    chat = await local.start(Script(calls), tools=tools, parallel_tools=parallel)

    await chat.call("hi")

    marks = {"tool/dispatch": "<{}", "tool/result": "{}>"}
    events = [each async for each in chat.events() if each.type in marks]
    trace = [marks[e.type].format(int(e.payload["toolCallId"][-1]) + 1) for e in events]
    assert " ".join(trace) == expected


async def test_a_sequence_waits_behind_an_approval(local):
    ran = []
    first = tool(lambda: ran.append(1), name="first", approval=True)
    second = tool(lambda: ran.append(2), name="second")
    model = Script([ToolCall("first"), ToolCall("second")])
    chat = await local.start(model, tools=[first, second], parallel_tools=False)

    outcome = await chat.call("hi")

    assert ran == []
    await answer(chat, outcome, True)
    assert ran == [1, 2]
