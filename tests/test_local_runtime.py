"""`perdure.testing`, as users use it."""

import asyncio
import inspect

import pytest

from perdure import Agent, ConfigurationError, Runtime, StoreOwnedError, UnavailableError, tool
from perdure.harness import Workspace
from perdure.testing import (
    AsyncLocalRuntime,
    Crash,
    FunctionModel,
    LocalRuntime,
    ToolCall,
    every_crash,
)
from tests.teams.cast import echo, using


async def script(messages):
    yield ToolCall("pay") if messages[-1].role == "user" else messages[-1].text


def payer(ledger, **declared):
    async def pay():
        ledger.append("paid")
        return "Paid"

    return Agent("payer", model=FunctionModel(script), tools=[tool(pay, **declared)])


def test_it_needs_no_ray(scripts):
    source = """
        import sys
        from perdure import Agent
        from perdure.testing import LocalRuntime

        with LocalRuntime([Agent("a", model="demo")]) as runtime:
            print(runtime.call("a", "Hello").status, "ray" in sys.modules)
    """

    assert scripts.run(source) == "completed False\n"


def test_its_arguments_are_those_of_a_runtime_and_two_more():
    blocking, real = (inspect.signature(each).parameters for each in (LocalRuntime, Runtime))

    assert blocking == inspect.signature(AsyncLocalRuntime).parameters
    assert blocking.keys() - real.keys() == {"crash", "models"}


def test_only_a_crash_between_dispatch_and_result_leaves_an_unsafe_call_unknown():
    unknown = []
    for crash in every_crash():
        with LocalRuntime([payer(ledger := [])], crash=crash) as runtime:
            chat = runtime.session("payer", "chat")
            outcome = chat.call("Pay")
            if outcome.pending:
                unknown.append((crash.when, crash.events, len(ledger)))
                verdict = {"result": "Paid"} if ledger else {"rerun": True}
                outcome = chat.reconcile(outcome.pending[0].call_id, **verdict).wait()

            assert (outcome.text, ledger) == ("Paid", ["paid"])
            assert [each.role for each in chat.snapshot().messages].count("user") == 1

    (when, events, runs), (later, later_events, later_runs) = unknown
    assert (when, events[-1], runs) == ("after", "tool/dispatch", 0)
    assert (later, later_events[0], later_runs) == ("before", "tool/result", 1)


async def test_a_tool_that_only_claims_to_be_idempotent_is_caught_and_the_crash_is_named():
    async def scenario(crash):
        agent = payer(ledger := [], idempotent=True)
        async with AsyncLocalRuntime([agent], crash=crash) as runtime:
            await runtime.session(agent, "chat").call("Pay")
            assert len(ledger) == 1

    async def all_of_them():
        for crash in every_crash():
            await scenario(crash)

    with pytest.raises(AssertionError) as failure:
        await all_of_them()

    [note] = failure.value.__notes__
    assert "Crash(when='before', commit=3), a commit of tool/result" in note
    with pytest.raises(AssertionError):
        await scenario(Crash(when="before", commit=3))


def test_a_restart_builds_deps_again_and_keeps_an_open_approval():
    built, ledger = [], []
    agent = payer(ledger, approval=True)
    agent = Agent("payer", model=agent.model, tools=agent.tools, deps=lambda: built.append(1))

    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "chat")
        [request] = chat.call("Pay").pending
        runtime.restart()

        assert chat.respond(request.request_id, True).wait().text == "Paid"
    assert (built, ledger) == ([1, 1], ["paid"])
    with pytest.raises(UnavailableError, match="not open"):
        runtime.restart()


def test_a_store_has_one_runtime_and_the_next_continues_from_it(tmp_path):
    agent, store = payer([], approval=True), tmp_path / "sessions.db"
    with LocalRuntime([agent], store=store) as runtime:
        [request] = runtime.session(agent, "chat").call("Pay").pending
        for rival in (LocalRuntime, Runtime):
            with pytest.raises(StoreOwnedError):
                rival([agent], store=store)

    with LocalRuntime([agent], store=store) as runtime:
        assert (
            runtime.session(agent, "chat").respond(request.request_id, True).wait().text == "Paid"
        )


async def test_it_leaves_no_task_behind():
    before = asyncio.all_tasks()

    async with AsyncLocalRuntime([payer([])], crash=Crash("after", 1)) as runtime:
        await runtime.call("payer", "Pay")

    if left := asyncio.all_tasks() - before:
        await asyncio.wait(left, timeout=5)
    assert asyncio.all_tasks() == before


def test_a_loop_that_uses_no_crash_does_not_pass():
    with pytest.raises(ConfigurationError, match="nothing was tested"):
        list(every_crash())


@pytest.mark.parametrize("fields", [("during", 1), ("before", 0), (1, "after")])
def test_a_crash_that_could_never_happen_is_refused(fields):
    with pytest.raises(ConfigurationError, match="Write Crash"):
        Crash(*fields)


def test_models_are_replaced_for_one_runtime_and_need_no_key():
    expert = Agent("expert", model="openai:large", fallback="anthropic:large")
    lead = Agent("lead", model="openai:large", tools=[expert.as_tool()])
    models = {"lead": using("lead", expert.as_tool()).model, "expert": echo("expert").model}

    with LocalRuntime([lead], models=models) as runtime:
        assert runtime.call(lead, "Hi").text == "lead(expert(Hi))"

    assert (lead.model, expert.model) == ("openai:large", "openai:large")
    with pytest.raises(ConfigurationError, match="keys lead, expert"):
        LocalRuntime([lead], models={"export": "demo"})


def test_a_workspaces_sub_agent_inherits_the_replaced_model(tmp_path):
    (tmp_path / "subagents").mkdir()
    (tmp_path / "subagents/kid.md").write_text("---\ndescription: Helps.\n---\nHelp.")
    lead = Agent("lead", model="openai:large", capabilities=[Workspace(tmp_path)])

    with LocalRuntime([lead], models={"lead": echo("fake").model}) as runtime:
        assert runtime.call("lead.kid", "Hi").text == "fake(Hi)"
