"""What the model is sent after a turn was stopped around a tool."""

import asyncio

import pytest

from perdure import tool
from perdure.testing import ToolCall
from tests.agent.local import Script, logged, until


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("moment", ["before", "during", "after"])
async def test_each_call_has_one_result_after_an_interrupt_a_cancel_and_a_message(
    local, moment, idempotent
):
    never, began = asyncio.Event(), asyncio.Event()

    @tool(idempotent=idempotent)
    async def work(stuck: bool):
        if stuck:
            began.set()
            await never.wait()

    calls = [ToolCall("work", {"stuck": stuck}) for stuck in (moment == "during", False)]
    model = Script([*calls, never]) if moment == "before" else Script(calls, never)
    chat = await local.start(model, tools=[work], grace=0.01)
    turn = await chat.submit("first")
    await until(
        {
            "before": lambda: logged(chat, "model/chunk"),
            "during": lambda: began.is_set() and logged(chat, "tool/result"),
            "after": lambda: len(model.requests) == 2,
        }[moment]
    )

    await chat.interrupt()
    assert (await turn.wait()).status == "interrupted"
    await chat.cancel()
    model.replies.clear()
    assert (await chat.call("second")).text == "Done"

    first, *between, last = model.requests[-1].messages
    assert (first.text, last.text) == ("first", "second")
    if moment == "before":
        assert (between, await logged(chat, "tool/dispatch")) == ([], [])
    else:
        results = [result for each in between[1:] for result in each.tool_results]
        assert [each.id for each in results] == [each.id for each in between[0].tool_calls]
        stuck = "unknown" if moment == "during" else "success"
        assert [each.state for each in results] == [stuck, "success"]
