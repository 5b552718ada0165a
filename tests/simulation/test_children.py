"""What can go wrong between a parent and its child, each at the one moment that shows it."""

import asyncio
import contextlib

import pytest

from perdure import Agent, ToolContext, tool
from perdure.actors.agent.delegation import AgentTool
from perdure.actors.fleet import SUPERVISOR
from perdure.actors.router import Router
from perdure.actors.session import commands as cmd
from perdure.actors.session.live import LiveSession
from perdure.projections.family import Delegate
from perdure.testing import FunctionModel, ToolCall
from tests.simulation.history import History
from tests.simulation.test_scenarios import Scenario


@tool
async def confirm(context: ToolContext):
    return await context.ask("Really?")


@tool
async def nap():
    await asyncio.sleep(10)
    return "Rested"


def calling(name, used):
    """It calls its tool once in each turn, and answers with the result."""

    async def model(messages):
        if messages[-1].role == "tool":
            yield messages[-1].text
        else:
            await asyncio.sleep(1)
            yield ToolCall(used.name, {"message": "Go"} if isinstance(used, AgentTool) else {})

    return Agent(name, model=FunctionModel(model), tools=[used])


def above(child, name="lead"):
    return calling(name, AgentTool(child, Delegate(agent=child.name, member="only"), name="ask"))


def test_an_order_that_comes_after_its_call_leaves_the_next_call_alone(monkeypatch):
    errands, serve = [], Router.serve

    async def noting(router, key, errand):
        errands.append((router, key, errand))
        return await serve(router, key, errand)

    async def script(session, store):
        await session("a").call("First")
        turn = await session("a").submit("Second")
        await asyncio.sleep(5)
        router, key, errand = errands[0]
        [said] = errand.messages
        cancel = cmd.Request("late", cmd.Cancel(), None, errand.parent, about=said.id)
        await serve(router, key, errand._replace(orders=(cancel,)))
        assert (await turn.wait()).text == "Rested"

    monkeypatch.setattr(Router, "serve", noting)
    assert Scenario(above(calling("expert", nap)), script).run() == []


def test_a_child_that_waits_for_an_answer_does_not_keep_its_root_out():
    async def script(session, store):
        [request] = (await session("a").call("Go")).pending
        await asyncio.sleep(120)  # the root leaves memory, and the child cannot
        turn = await session("a").respond(request.request_id, "Yes")
        assert (await turn.wait()).text == "Yes"

    assert Scenario(above(calling("expert", confirm)), script, active_sessions=1).run() == []


def test_a_child_wakes_its_parent_even_if_a_dead_one_still_seems_to_listen(monkeypatch):
    serve = LiveSession.serve

    async def unnoticed(session, errand):
        session._serving += 1
        return await serve(session, errand)

    async def script(session, store):
        await session("a").call("Go")
        await asyncio.sleep(120)
        for name in [name for name in scenario.fleet.actors if "expert" in name]:
            scenario.fleet.crash(name)
        await asyncio.sleep(10)
        assert [each.kind for each in (await session("a").snapshot()).pending] == [
            "unknown_outcome"
        ]

    monkeypatch.setattr(LiveSession, "serve", unnoticed)
    assert (scenario := Scenario(above(calling("expert", confirm)), script)).run() == []


@pytest.mark.parametrize("deleted", [1, 2])
def test_a_delete_that_is_cut_short_still_reaches_every_descendant(deleted):
    async def script(session, store):
        await session("a").call("Go")
        delete = store.delete

        async def and_die(fence):
            await delete(fence)
            if len(store.disk.by_key) == 3 - deleted:
                deleting.cancel()
                scenario.fleet.crash(SUPERVISOR)
                raise asyncio.CancelledError

        store.delete = and_die
        with contextlib.suppress(asyncio.CancelledError):
            await (deleting := asyncio.create_task(session("a").delete()))
        await asyncio.sleep(10)
        assert (store.disk.by_key, store.disk.notes) == ({}, {})

    scenario = Scenario(above(above(calling("expert", nap), "deputy")), script)
    assert scenario.run() == []


def test_a_delete_takes_a_child_that_starts_meanwhile():
    async def script(session, store):
        delete = store.delete

        async def slowly(fence):
            await asyncio.sleep(3)
            await delete(fence)

        store.delete = slowly
        await session("a").submit("Go")
        await session("a").delete()
        assert store.disk.by_key == {}

    assert Scenario(above(calling("expert", nap)), script).run() == []


def test_a_follower_that_leaves_early_leaves_nothing_running():
    async def script(session, store):
        await session("a").call("Go")
        before = asyncio.all_tasks()
        for count in range(len([each async for each in session("a").events()])):
            async with contextlib.aclosing(session("a").events()) as events:
                for _ in range(count):
                    await anext(events)
        await asyncio.sleep(0.001)
        assert not [each for each in asyncio.all_tasks() - before if "_Branch" in repr(each)]

    assert Scenario(above(above(calling("expert", nap), "deputy")), script).run() == []


@pytest.mark.parametrize("victim", ["session", "everything"])
def test_a_crash_at_every_point_of_a_history_with_a_grandchild(victim):
    (calm := History(FAMILY_SEED, crash_at=0)).run()
    assert "runner" in {key.agent for key in calm.disk.by_key if "desk" not in key.id}

    for point in range(1, calm.crash_points + 1):
        assert History(FAMILY_SEED, crash_at=point, victim=victim).run() == [], point
