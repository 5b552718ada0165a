"""Hooks, state, dependencies, expiry and Ray tasks, across real processes and their deaths."""

import contextlib
import os
import sqlite3
from functools import partial

import pytest
import ray

from perdure import (
    Agent,
    Capability,
    CustomEvent,
    InputError,
    Permissions,
    Rule,
    Runtime,
    ToolContext,
    reducer,
    tool,
)
from perdure.hooks import PreActing, PreCall, PreReasoning, hook
from perdure.testing import FunctionModel
from tests.runtime.observe import actors, cards, wait_for_event
from tests.runtime.puppet import Stage, call, charge, gate, is_alive, lookup, puppet_model
from tests.support import sigkill, wait_until


class Counted(CustomEvent):
    type = "counted"


class Counter(Capability):
    initial_state = 0

    @reducer(Counted)
    def counted(self, count, event):
        return count + 1

    @tool(num_cpus=0.5, runtime_env={"env_vars": {"PYTEST_VERSION": "elsewhere"}})
    def count(self, stage: str, context: ToolContext[sqlite3.Connection]):
        context.emit(Counted())
        cpus = ray.get_runtime_context().get_assigned_resources()["CPU"]
        [(two,)] = context.deps.execute("SELECT 1 + 1")
        return [context.state(self), cpus, os.environ["PYTEST_VERSION"], two]


@tool(isolated=True)
def interview(stage: str, context: ToolContext):
    Stage(stage).record("interview")
    return context.ask_sync("Who?")


@tool(isolated=True, timeout=30, resources={"telescope": 1})
def observe(stage: str):
    Stage(stage).record("observe")


def connect(folder):
    with contextlib.closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        yield connection
    Stage(folder).record("closed")


def witness(folder, event):
    Stage(folder).record("hooks", point=type(event).__name__)


def complete(folder, **more):
    gated = tool(charge, approval=True, approval_timeout=more.pop("expiry", None))
    return Agent(
        "complete",
        model=FunctionModel(puppet_model),
        tools=[lookup, gated, interview, observe, tool(interview, name="again", idempotent=True)],
        hooks=[hook(PreCall, PreReasoning, PreActing)(partial(witness, folder))],
        capabilities=[Counter()],
        deps=lambda: (yield from connect(folder)),
        **more,
    )


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return Stage(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def runtime(shared_ray, home):
    with Runtime([complete(home.folder)], store="memory://", pool_size=1) as runtime:
        yield runtime


@pytest.fixture
def chat(runtime, request):
    return runtime.session("complete", request.node.name)


def test_no_hook_is_asked_again_after_a_sigkill_in_the_model_and_in_the_tool(chat, stage, home):
    before = len(home.ledger("hooks"))
    turn = chat.submit(stage.script(["Looking", gate("on"), call("lookup", gate="found")]))
    wait_for_event(chat, "model/chunk")
    sigkill(actors("AgentActor"))
    stage.wait_for("model", 2)
    stage.open("on")
    stage.wait_for("lookup")
    sigkill(actors("AgentActor"))
    stage.open("found")

    assert turn.wait().text == "Done"
    points = [each["point"] for each in home.ledger("hooks")[before:]]
    assert points == ["PreCall", "PreReasoning", "PreActing", "PreReasoning"]


def test_a_ray_task_gets_its_resources_environment_state_and_deps(chat, stage):
    chat.call(stage.script([call("count")], [call("count")]))

    assert [text for _, text in cards(chat)[:2]] == [f'[{n},0.5,"elsewhere",2]' for n in (1, 2)]
    assert chat.state(Counter()) == 2


def test_resources_that_can_never_come_are_an_error_and_not_a_wait(chat, stage):
    chat.call(stage.script([call("observe")]))

    state, text = cards(chat)[0]
    assert (state, stage.ledger("observe")) == ("error", [])
    assert text.startswith("This attempt did not run.")
    assert "telescope" in text


@pytest.mark.parametrize(("name", "runs"), [("interview", 1), ("again", 2)])
def test_a_ray_task_can_ask_a_question(chat, stage, name, runs):
    [question] = chat.call(stage.script([call(name)])).pending

    chat.respond(question.request_id, "Me").wait()

    assert (cards(chat)[0], len(stage.ledger("interview"))) == (("success", "Me"), runs)
    for each in stage.ledger("interview"):
        wait_until(lambda pid=each["pid"]: not is_alive(pid))


def test_an_approval_expires_with_no_client_after_a_restart_and_deps_are_closed(
    shared_ray, store, stage
):
    agent = complete(stage.folder, expiry=4)
    with Runtime([agent], store=store, pool_size=1) as runtime:
        [request] = runtime.session(agent, "chat").call(stage.script([call("charge")])).pending
    assert len(stage.ledger("closed")) == 1

    with Runtime([agent], store=store, pool_size=1) as runtime:
        chat = runtime.session(agent, "chat")
        wait_for_event(chat, "turn/completed")

        [decision] = [event for event in chat.events() if event.type == "tool/decision"]
        assert (decision.payload["by"], stage.ledger("charge")) == ("expiry", [])
        assert decision.occurred_at >= request.expires_at


def renamed(stage: str, amount: int): ...


@pytest.mark.parametrize(
    ("tools", "rules", "result"),
    [
        ([], [], "There is no tool named 'charge'"),
        ([tool(renamed, name="charge")], [], "amount: Field required"),
        ([charge], [Rule.deny("charge")], "The rule is: deny charge"),
    ],
    ids=["removed", "changed", "denied"],
)
def test_a_deploy_over_an_open_approval_goes_on_with_a_named_reason(
    shared_ray, store, stage, tools, rules, result
):
    newer = Agent(
        "complete", model=FunctionModel(puppet_model), tools=tools, permissions=Permissions(rules)
    )
    with Runtime([complete(stage.folder)], store=store, pool_size=1) as runtime:
        chat = runtime.session("complete", "chat")
        [request] = chat.call(stage.script([call("charge")])).pending

        with Runtime([newer], store=store):
            assert chat.respond(request.request_id, True).wait().text == "Done"
            assert result in cards(chat)[0][1]
            assert stage.ledger("charge") == []


def test_an_approval_of_a_removed_agent_is_refused_by_name_and_kept(shared_ray, store, stage):
    with Runtime([complete(stage.folder)], store=store, pool_size=1) as runtime:
        [request] = runtime.session("complete", "chat").call(stage.script([call("charge")])).pending

    with Runtime(store=store, pool_size=1) as runtime:
        assert [each.status for each in runtime.sessions()] == ["suspended"]
        with pytest.raises(InputError, match="no agent named 'complete'"):
            runtime.session("complete", "chat").respond(request.request_id, True)

        with Runtime([complete(stage.folder)], store=store) as restored:
            chat = restored.session("complete", "chat")
            assert chat.respond(request.request_id, True).wait().text == "Done"
