"""Elicitation: who is asked, and what the server gets."""

import json

import psutil
import pytest

from tests.agent.local import until
from tests.mcp_client.servers import KINDS, bare, order, shop, use
from tests.support import sigkill


async def asked(chat, tool, /, **arguments):
    [pending] = (await chat.call(order(tool, **arguments))).pending
    assert pending.kind == "question"
    return pending


async def answer(chat, pending, value):
    return await (await chat.respond(pending.request_id, value)).wait()


def form(required=(), **fields):
    schema = {"type": "object", "properties": fields, "required": list(required)}
    return {"message": "Well?", "requestedSchema": schema}


@pytest.mark.parametrize("kind", KINDS)
async def test_each_session_gets_its_own_question(start, local, web, kind):
    ann, bob = await start(shop(kind, web)), local.session("bob")

    for_ann = await asked(ann, "book", guest="Ann")
    for_bob = await asked(bob, "book", guest="Bob")

    assert for_ann.reason.startswith("The MCP server 'shop' asks: How many seats for Ann?")
    assert "for Bob?" in for_bob.reason
    assert for_ann.answer_schema["required"] == ["seats"]
    assert (await answer(bob, for_bob, {"seats": 3})).text == "3 for Bob"
    assert (await answer(ann, for_ann, "2")).text == "2 for Ann"
    assert (await answer(ann, await asked(ann, "book", guest="Ann"), False)).text == "decline"


@pytest.mark.parametrize("kind", ["http", "http-legacy", "sse"])
async def test_an_idempotent_calls_question_outlives_the_agent(start, web, kind):
    options = {"book": {"idempotent": True}}
    pending = await asked(await start(shop(kind, web, tool_options=options)), "book", guest="Ann")

    chat = await start(shop(kind, web, tool_options=options))

    assert (await answer(chat, pending, 2)).text == "2 for Ann"


@pytest.mark.parametrize("kind", ["http", "http-legacy", "sse"])
async def test_a_function_can_answer_instead(start, web, kind):
    def elicit(question, context):
        assert (question.server, question.message) == ("shop", "How many seats for Ann?")
        return {"seats": len(context.session_id)}

    chat = await start(shop(kind, web, elicit=elicit))

    assert await use(chat, "book", guest="Ann") == ("success", "4 for Ann")


@pytest.mark.parametrize("kind", ["http", "http-legacy"])
async def test_a_wrong_function_cancels_the_question_and_the_result_says_why(start, web, kind):
    chat = await start(shop(kind, web, elicit=lambda question, context: {"seats": "many"}))

    _, text = await use(chat, "book", guest="Ann")

    assert text.startswith("cancel\nThe MCP server 'shop' asked a question, which was cancelled")
    assert "seats: 'many' is not of type 'integer'" in text


@pytest.mark.parametrize("kind", ["http", "http-legacy"])
async def test_with_elicit_off_nobody_is_asked(start, web, kind):
    chat = await start(shop(kind, web, elicit=False))

    assert (await use(chat, "book", guest="Ann"))[0] == "error"


@pytest.mark.parametrize("kind", ["http", "http-legacy"])
async def test_a_question_that_names_its_call_is_asked_beside_other_calls(
    start, local, web, kind, ledger
):
    chat = await start(shop(kind, web))
    turn = await local.session("bob").submit(order("work", ledger=ledger.path))
    await until(ledger.pids)

    assert (await answer(chat, await asked(chat, "book", guest="Ann"), 2)).text == "2 for Ann"

    ledger.go()
    assert (await turn.wait()).text == "worked"


@pytest.mark.parametrize("given_up", [False, True])
async def test_a_question_that_could_be_another_sessions_is_put_to_nobody(
    start, local, ledger, given_up
):
    ann, bob = await start(bare("slow", "ask"), grace=0.01), local.session("bob")
    await bob.submit(order("slow", ledger=ledger.path))
    await until(ledger.pids)
    if given_up:  # which this server ignores
        await bob.cancel()
        await bob.call("Hello")

    _, text = await use(ann, "ask", ask=form())

    assert "refused" in text
    assert "nobody was asked" in text
    assert not (await bob.snapshot()).pending
    again = await asked(ann, "ask", ask=form())
    assert json.loads((await answer(ann, again, "yes")).text)["action"] == "accept"


NAME, COUNT, SURE = {"type": "string"}, {"type": "integer", "default": 1}, {"type": "boolean"}


@pytest.mark.parametrize(
    ("question", "given", "expected"),
    [
        (form(name=NAME), "42", {"name": "42"}),
        (form(name=NAME), "no", {"name": "no"}),
        (form(name=NAME), "Decline", "decline"),
        (form(name=NAME), "cancel", "cancel"),
        (form(name=NAME), True, {}),
        (form(name=NAME), "yes", {"name": "yes"}),
        (form(count=COUNT), "yes", {"count": 1}),
        (form(sure=SURE), "no", {"sure": False}),
        (form(sure=SURE), True, {"sure": True}),
        (form(name=NAME, count=COUNT), '{"name": "Ann"}', {"name": "Ann", "count": 1}),
        (form(), True, {}),
        (form(), "no", "decline"),
    ],
)
async def test_how_an_answer_is_read(start, question, given, expected):
    chat = await start(bare("ask"))

    outcome = await answer(chat, await asked(chat, "ask", ask=question), given)

    accepted = {"action": "accept", "content": expected}
    assert json.loads(outcome.text) == (
        {"action": expected} if isinstance(expected, str) else accepted
    )


async def test_an_answer_that_does_not_fit_is_asked_for_again(start):
    chat = await start(bare("ask"))
    size = {"type": "string", "enum": ["S", "L"], "description": "Of the shirt"}
    first = await asked(chat, "ask", ask=form(["size"], size=size))

    [second] = (await answer(chat, first, "M")).pending

    assert "- size (one of: S; L): Of the shirt" in first.reason
    assert second.reason.startswith("The answer does not fit: size: 'M' is not one of")
    assert json.loads((await answer(chat, second, "L")).text)["content"] == {"size": "L"}


async def test_choices_are_shown_with_their_titles(start):
    chat = await start(bare("ask"))
    pets = {"type": "array", "items": {"anyOf": [{"const": "p1", "title": "Cats"}]}}

    pending = await asked(chat, "ask", ask=form(pets=pets))

    assert "- pets (a JSON list, each one of: p1 for Cats, optional)" in pending.reason
    assert json.loads((await answer(chat, pending, ["p1"])).text)["content"] == {"pets": ["p1"]}


async def test_a_page_to_visit_is_shown_in_full(start):
    chat = await start(bare("ask", config={"revision": "2025-11-25"}))
    page = {"mode": "url", "message": "Log in", "url": "http://127.0.0.1/a", "elicitationId": "1"}

    pending = await asked(chat, "ask", ask=page)

    assert "open http://127.0.0.1/a" in pending.reason
    assert json.loads((await answer(chat, pending, "yes")).text) == {"action": "accept"}
    error = {"code": -32042, "message": "Not yet.", "data": {"elicitations": [page]}}
    assert "open http://127.0.0.1/a" in (await use(chat, "ask", reply={"error": error}))[1]


async def test_a_servers_death_withdraws_its_question(start):
    chat = await start(bare("ask", "pid"))
    _, pid = await use(chat, "pid")
    await asked(chat, "ask", ask=form())

    sigkill([psutil.Process(int(pid))])

    async def is_unknown():
        return [each.kind for each in (await chat.snapshot()).pending] == ["unknown_outcome"]

    await until(is_unknown)
