"""Structured output."""

import asyncio
import dataclasses
import datetime
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator

from perdure import Agent, ConfigurationError, InputError, TurnFailedError, hooks, tool
from perdure.actors.agent.output import REMINDER
from perdure.testing import ToolCall
from tests.agent.local import Script, logged, until


class Trip(BaseModel):
    city: str
    days: int = Field(1, gt=0)
    starts: datetime.datetime | None = None

    @field_validator("city")
    @classmethod
    def _is_a_name(cls, city):
        if city.islower():
            raise ValueError("capitalise it")
        return f"{city}!"


class Tree(BaseModel):
    children: list["Tree"] = []


@dataclasses.dataclass
class Point:
    x: int


@tool(idempotent=True)
async def look():
    return "found"


def answer(**arguments):
    return ToolCall("generate_response", arguments)


def choices(model):
    return [request.options.tool_choice for request in model.requests]


async def test_the_output_is_typed_and_validated_once_and_history_holds_it_as_text(local):
    model = Script(ToolCall("look"), ["Here:", answer(city="Oslo")])
    chat = await local.start(model, tools=[look], output=Trip)

    turn = await chat.submit("plan")
    outcome = await turn.wait()

    assert (outcome.reason, outcome.output.city) == ("STRUCTURED_OUTPUT", "Oslo!")
    assert (model.offered(), choices(model)) == (["look", "generate_response"], [None, None])
    snapshot = await chat.snapshot()
    assert snapshot.messages[-1].metadata == {"_structured_output": {"city": "Oslo"}}
    assert [item.text for item in snapshot.items] == ["plan", "found", '{"city":"Oslo"}']
    model.replies = [answer(city="Rome")]
    await chat.call("again")
    assert await turn.wait() == outcome


@pytest.mark.parametrize("by_agent", [True, False])
@pytest.mark.parametrize(
    ("kind", "arguments", "value"),
    [
        (list[Point], {"value": [{"x": 1}]}, [Point(1)]),
        (Literal["yes", "no"], {"value": "no"}, "no"),
        (int | None, {"value": None}, None),
        (Tree, {"children": [{}]}, Tree(children=[Tree()])),
        (dict[str, int], {"a": 1}, {"a": 1}),
    ],
    ids=str,
)
async def test_any_type_that_pydantic_reads_will_do(local, by_agent, kind, arguments, value):
    chat = await local.start(
        model := Script(answer(**arguments)), output=kind if by_agent else None
    )

    outcome = await chat.call("hi", output=None if by_agent else kind)

    assert (outcome.reason, outcome.output) == ("STRUCTURED_OUTPUT", value)
    assert model.requests[0].tools[0].parameters["type"] == "object"
    assert choices(model) == ["generate_response"]


async def test_a_value_that_is_written_as_text_counts(local):
    chat = await local.start(Script('```json\n{"city": "Oslo"}\n```'), output=Trip)

    assert (await chat.call("hi")).output.days == 1


@pytest.mark.parametrize("mode", ["tool_choice", "prompt"])
async def test_the_model_is_told_what_to_repair(local, mode):
    broken = ToolCall("generate_response", '{"city": ')
    model = Script("Oslo, I think", broken, answer(city="oslo"), answer(city="Oslo"))
    chat = await local.start(model, tools=[look], output=Trip, output_mode=mode)

    assert (await chat.call("hi")).output.city == "Oslo!"

    assert model.said()[-2:] == [
        'assistant: {"city":"oslo"}',
        f"user: The answer is not valid: city: Value error, capitalise it. {REMINDER}",
    ]
    assert choices(model) == [None] + ["generate_response" if mode == "tool_choice" else None] * 3


async def test_repair_is_bounded_across_a_restart_and_starts_afresh_on_a_resume(local):
    model = Script("no", "no", asyncio.Event(), "no", "no", answer(city="Oslo"))
    turn = await (await local.start(model, output=Trip)).submit("hi")
    await until(lambda: len(model.requests) == 3)

    chat = await local.start(model, output=Trip)
    with pytest.raises(TurnFailedError, match="sent back 4 time") as failure:
        await turn.wait()

    assert failure.value.outcome.reason == "INVALID_OUTPUT"
    assert (await (await chat.resume()).wait()).output.city == "Oslo!"


async def test_an_answer_that_comes_with_other_calls_waits_for_their_results(local):
    model = Script([answer(city="Early"), ToolCall("look")], answer(city="Late"))
    chat = await local.start(model, tools=[look], output=Trip)

    assert (await chat.call("hi")).output.city == "Late!"
    assert len(await logged(chat, "tool/requested")) == 1


async def test_a_summary_is_structured_too(local):
    model = Script(ToolCall("look"), answer(city="Oslo"))
    chat = await local.start(model, tools=[look], output=Trip, max_iterations=1)

    assert (await chat.call("hi")).output.city == "Oslo!"
    assert (model.offered(), choices(model)[-1]) == (["generate_response"], "generate_response")


async def test_a_turns_own_type_is_in_the_log_and_holds_for_that_turn_only(local):
    gated = tool(look, approval=True)
    wrong = [answer(city="Oslo", days=0), answer(city="Oslo", starts="soon")]
    model = Script(ToolCall("look"), *wrong, answer(city="Oslo"))
    chat = await local.start(model, tools=[gated])
    [pending] = (await chat.call("hi", output=Trip, request_id="r")).pending

    chat = await local.start(model, tools=[gated])
    turn = await chat.respond(pending.request_id, True)

    assert (await turn.wait()).output == {"city": "Oslo"}
    assert (await turn.wait(output=Trip)).output.city == "Oslo!"
    assert "$.days: 0 is less than or equal to the minimum" in model.said(2)[-1]
    assert (await chat.call("plain")).output == "Done"
    with pytest.raises(InputError, match="already used"):
        await chat.call("hi", request_id="r")


async def test_a_validator_that_only_the_caller_has_cannot_be_repaired_and_says_so(local):
    chat = await local.start(Script(answer(city="oslo")))

    with pytest.raises(ConfigurationError, match=r"capitalise it.*Agent\(output=...\)"):
        await chat.call("hi", output=Trip)


async def test_what_a_hook_makes_of_the_output_is_checked(local):
    @hooks.hook(hooks.PostCall)
    def replace(event):
        event.reply = event.reply.with_text(
            event.reply.text.replace("Oslo", "Rome").replace("2", "0")
        )

    model = Script(answer(city="Oslo"), answer(city="Oslo", days=2))
    chat = await local.start(model, output=Trip, hooks=[replace])

    assert (await chat.call("hi")).output.city == "Rome!"
    with pytest.raises(TurnFailedError, match="spoilt the output"):
        await chat.call("again")


def test_a_type_without_a_schema_is_refused():
    with pytest.raises(ConfigurationError, match="cannot be an output"):
        Agent("a", model="demo", output=Script)
