"""What can go wrong between a parent and its child, each at the one moment that shows it."""

import asyncio
import contextlib
import json
import math

import pytest

from perdure import Agent, ToolContext, UnavailableError, tool
from perdure.actors.agent.delegation import AgentTool
from perdure.actors.fleet import SUPERVISOR
from perdure.actors.router import Router
from perdure.actors.session import commands as cmd
from perdure.actors.supervisor.erasing import NOTE
from perdure.eventstore.store import Fence, SessionKey
from perdure.projections.family import ChildDispatched, ChildOrdered, Delegate
from perdure.testing import FunctionModel, ToolCall
from tests.simulation.history import FAMILY_SEEDS, History
from tests.simulation.test_scenarios import Scenario

MOST_CRASH_POINTS = 70  # each costs a history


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
    child_orders, serve = [], Router.serve

    async def noting(router, key, order):
        child_orders.append((router, key, order))
        return await serve(router, key, order)

    async def script(session, store):
        await session("a").call("First")
        turn = await session("a").submit("Second")
        await asyncio.sleep(5)
        router, key, order = child_orders[0]
        [said] = order.messages
        cancel = cmd.Request("late", cmd.Cancel(), None, order.parent, about=said.id)
        await serve(router, key, order._replace(commands=(cancel,)))
        assert (await turn.wait()).text == "Rested"

    monkeypatch.setattr(Router, "serve", noting)
    assert Scenario(above(calling("expert", nap)), script).run() == []


def test_a_child_that_waits_for_an_answer_does_not_keep_its_root_out():
    async def script(session, store):
        [request] = (await session("a").call("Go")).pending
        await asyncio.sleep(120)
        turn = await session("a").respond(request.request_id, "Yes")
        assert (await turn.wait()).text == "Yes"

    assert Scenario(above(calling("expert", confirm)), script, active_sessions=1).run() == []


def test_a_refusal_at_the_limit_counts_no_child():
    async def script(session, store):
        await session("a").submit("Go")
        await asyncio.sleep(5)
        with pytest.raises(UnavailableError, match=r"^1 sessions are busy"):
            await session("b").submit("Go")

    assert Scenario(above(calling("expert", nap)), script, active_sessions=1).run() == []


@pytest.mark.parametrize("depth", [1, 2])
def test_a_root_hears_of_a_waiting_childs_move_though_everything_dies_at_that_commit(depth):
    async def script(session, store):
        await session("a").call("Go")
        await asyncio.sleep(120)  # whoever has no work leaves memory
        append, fleet = store.append, scenario.fleet

        async def and_die(commit):
            store.append = append
            await append(commit)
            for name in fleet.names():
                fleet.crash(name)
            raise asyncio.CancelledError

        store.append = and_die
        for name in [name for name, each in fleet.actors.items() if each.role == "agent"]:
            fleet.crash(name)
        await asyncio.sleep(10)
        [request] = (await session("a").snapshot()).pending
        assert request.kind == "unknown_outcome"
        assert await store.due(math.inf) == []  # nothing is left that could move by itself

    expert = calling("expert", confirm)
    scenario = Scenario(above(expert if depth == 1 else above(expert, "deputy")), script)
    assert scenario.run() == []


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


def test_deletes_that_never_landed_do_not_hide_one_that_did():
    async def script(session, store):
        generation = store.disk.generation
        logs = [await store.activate(SessionKey("lead", str(n)), generation) for n in range(101)]
        await store.write_notes({NOTE + log.id: json.dumps([log.key]) for log in logs})
        last = max(logs, key=lambda log: log.id)  # its note is beyond the first page
        await store.delete(Fence(last.id, last.epoch, generation))
        scenario.fleet.crash(SUPERVISOR)
        await asyncio.sleep(10)
        assert NOTE + last.id not in store.disk.notes
        assert len(store.disk.by_key) == 100

    scenario = Scenario(above(calling("expert", nap)), script)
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


# A generator that is left to the collector shows only as this warning.
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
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


def short_history():
    """Its seed and crash points. Searched for, since any change to the actors alters a history."""
    for seed in FAMILY_SEEDS:
        calm = History(seed, crash_at=0)
        assert calm.run() == []
        logs = calm.checker.logs.values()
        seen = {(log.info.key.agent, record.type) for log in logs for record in log.records}
        wanted = {("clerk", ChildOrdered.type), ("deputy", ChildDispatched.type)}
        if wanted <= seen and calm.crash_points <= MOST_CRASH_POINTS:
            return seed, calm.crash_points
    raise AssertionError("no short history has an order and a grandchild")


def test_a_session_actor_dies_at_every_point_of_a_history_with_a_grandchild():
    """The other side of a call lives on. In `tests/teams`, everything dies at each commit."""
    seed, points = short_history()
    for point in range(1, points + 1):
        history = History(seed, crash_at=point, victim="session")
        assert history.run() == [], f"History({seed}, crash_at={point}, victim='session')"
        assert history.faults.struck, "the history went another way before its crash"
