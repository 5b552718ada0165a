"""An agent as another's tool."""

import asyncio
import threading

import pytest
from typer.testing import CliRunner

from perdure import (
    Agent,
    Approve,
    Capability,
    ConfigurationError,
    InputError,
    Limits,
    ModelError,
    OutcomeUnknown,
    Permissions,
    StateError,
    tool,
)
from perdure.cli import cli
from perdure.operations import Operations
from perdure.stores import Encryption
from perdure.testing import LocalRuntime, ToolCall
from tests.support import wait_until
from tests.teams.cast import agent, crashing, echo, heard, using


def family(*tools, **options):
    """A lead, whose planner has an executor use these tools."""
    executor = using("executor", *tools, **options)
    return using("lead", using("planner", executor.as_tool()).as_tool())


def statuses(runtime):
    return {each.agent: each.status for each in runtime.sessions()}


@tool(approval=True, idempotent=True)
async def refund(amount: int = 5):
    return f"refunded {amount}"


def test_a_crash_at_any_commit_starts_no_second_child():
    expert = echo("expert")
    lead = using("lead", using("planner", expert.as_tool()).as_tool())
    for runtime in crashing(lead):
        outcome = runtime.session(lead, "ann").call("Hi")

        assert (outcome.text, outcome.usage.total_tokens) == ("lead(planner(expert(Hi)))", 10)
        assert heard(runtime, expert) == [["Hi"]]
        assert runtime.session(lead, "ann").snapshot().usage == outcome.usage


def asking_by_id(expert):
    def reply(messages):
        if messages[-1].role == "tool":
            return messages[-1].text
        ids = messages[-1].text.split()
        return [
            ToolCall("call_expert", {"message": "Hi", "session_id": id.strip("-") or None})
            for id in ids
        ]

    return agent("lead", reply, tools=[expert.as_tool()])


def test_a_parent_continues_its_own_children_and_no_others():
    lead = asking_by_id(agent("expert", lambda messages: str(len(messages))))
    with LocalRuntime([lead]) as runtime:
        ann, bob = runtime.session(lead, "ann", user="a"), runtime.session(lead, "bob")
        first, reply = ann.call("-").text.split("\n\n")
        id = first.removeprefix("session_id: ")

        assert (reply, ann.call(f"{id} {id}").text) == ("1", f"session_id: {id}\n\n5")
        for wrong in (id, "../x", "a:b"):
            assert "has started no session" in bob.call(wrong).text
        assert [each.user for each in runtime.sessions("expert")] == ["a"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Expert", "call_expert"),
        ("Data Expert", "call_data_expert"),
        ("a" * 59, "call_" + "a" * 59),
    ],
)
def test_the_tool_is_named_after_the_agent(name, expected):
    assert echo(name).as_tool().name == expected


def test_a_name_that_loses_characters_gets_a_suffix():
    names = {echo(each).as_tool().name for each in ("数据", "迁移", "a" * 63, "a" * 64)}

    assert len(names) == 4
    assert max(map(len, names)) == 64


def test_mistakes_are_refused_when_defined():
    with pytest.raises(ConfigurationError, match="no option timeout"):
        echo("a").as_tool(timeout=1)
    with pytest.raises(ConfigurationError, match="2 agents are named 'a'"):
        LocalRuntime([using("a", echo("a").as_tool())])


@pytest.mark.parametrize("arguments", [{}, {"message": " "}, {"message": "Hi", "observed": ["x"]}])
def test_wrong_arguments_start_no_child(arguments):
    def reply(messages):
        return "Done" if messages[-1].role == "tool" else ToolCall("call_expert", arguments)

    lead = agent("lead", reply, tools=[echo("expert").as_tool()])
    with LocalRuntime([lead]) as runtime:
        (chat := runtime.session(lead, "ann")).call("Hi")

        assert (chat.snapshot().items[1].status, runtime.sessions("expert")) == ("error", [])


def test_a_childs_failure_is_an_error_result():
    def fail(_):
        raise ModelError("no quota", transient=False)

    lead = using("lead", agent("expert", fail).as_tool())
    with LocalRuntime([lead]) as runtime:
        assert runtime.call(lead, "Hi").text == "lead(expert failed: no quota)"
        assert runtime.sessions() == []


def test_depth_is_bounded_and_a_full_runtime_still_has_room_for_children():
    lead = family(refund)
    with LocalRuntime([lead], limits=Limits(child_depth=1, active_sessions=1)) as runtime:
        assert "at most 1 deep" in runtime.call(lead, "Hi").text


def test_a_grandchilds_approval_is_answered_at_the_root_across_any_crash():
    lead = family(refund)
    for runtime in crashing(lead):
        chat = runtime.session(lead, "ann")
        asked = chat.call("Hi")
        [request] = asked.pending
        assert (asked.reason, request.call.name) == ("PERMISSION_ASKING", "refund")
        assert request.asked_by == ("planner", "executor")
        with pytest.raises(InputError, match="of kind confirmation"):
            chat.respond(request.request_id, "some text")

        outcome = chat.respond(request.request_id, Approve(arguments={"amount": 7})).wait()

        assert outcome.text.endswith("refunded 7)))")
        assert len(list(chat.events(types=["tool/result"], depth=2, path="executor"))) == 1


def test_a_childs_unsafe_tool_that_is_approved_after_a_restart_runs_once():
    paid = []

    @tool(approval=True)
    async def pay():
        paid.append(True)
        return "paid"

    lead = using("lead", using("expert", pay).as_tool())
    with LocalRuntime([lead]) as runtime:
        chat = runtime.session(lead, "ann")
        [request] = chat.call("Hi").pending
        runtime.restart()

        assert (chat.snapshot().pending, paid) == ((request,), [])
        assert chat.respond(request.request_id, True).wait().text == "lead(expert(paid))"
        assert paid == [True]


def test_a_resumed_call_of_a_removed_child_says_what_it_waits_for(tmp_path, caplog):
    began = []

    @tool(idempotent=True)
    async def stall():
        began.append(True)
        await asyncio.Event().wait()

    with LocalRuntime([family(stall)], store=tmp_path / "s.db") as runtime:
        turn = (chat := runtime.session("lead", "ann")).submit("Hi")
        wait_until(lambda: began)
        chat.interrupt()
        turn.wait()
    assert "not registered" not in caplog.text

    with LocalRuntime([echo("lead")], store=tmp_path / "s.db") as runtime:
        runtime.session("lead", "ann").resume()
        wait_until(lambda: "waits for the agent 'planner', which is not" in caplog.text)

    with LocalRuntime([family(stall)], store=tmp_path / "s.db"):
        wait_until(lambda: len(began) == 2)


def test_several_requests_of_one_child_are_answered_in_any_order():
    lead = family(refund, tool(refund, name="other"))
    with LocalRuntime([lead]) as runtime:
        chat = runtime.session(lead, "ann")
        first, second = chat.call("Hi").pending
        runtime.restart()

        assert chat.respond(second.request_id, True).wait().pending == (first,)
        with pytest.raises(InputError, match="already settled"):
            chat.respond(second.request_id, True)
        assert "denied" in chat.respond(first.request_id, False).wait().text


def test_an_approval_that_expires_in_a_child_lets_the_root_go_on():
    lead = family(refund, permissions=Permissions(approval_timeout=0.2))
    with LocalRuntime([lead]) as runtime:
        (chat := runtime.session(lead, "ann")).call("Hi")
        runtime.restart()

        wait_until(lambda: chat.snapshot().status == "completed")
        assert "Nobody approved" in chat.snapshot().messages[-1].text


def test_an_unknown_outcome_is_reconciled_at_the_root():
    @tool
    async def pay():
        raise OutcomeUnknown

    lead = family(pay)
    with LocalRuntime([lead]) as runtime:
        chat = runtime.session(lead, "ann")
        [request] = chat.call("Hi").pending

        outcome = chat.reconcile(request.call_id, result="paid").wait()

        assert outcome.text == "lead(planner(executor(paid)))"


@pytest.fixture
def busy():
    """A family whose executor works until `go` is set. `started` is set while it does."""
    started, go = threading.Event(), threading.Event()

    @tool(idempotent=True)
    async def work():
        started.set()
        try:
            while not go.is_set():
                await asyncio.sleep(0.005)
        finally:
            started.clear()
        return "worked"

    return family(work), started, go


@pytest.mark.parametrize("crash", [False, True])
def test_an_interrupt_reaches_all_descendants_and_so_does_a_resume(busy, crash):
    lead, started, go = busy
    with LocalRuntime([lead]) as runtime:
        turn = (chat := runtime.session(lead, "ann")).submit("Hi")
        started.wait()
        chat.interrupt()
        if crash:
            runtime.restart()

        assert turn.wait().status == "interrupted"
        assert set(statuses(runtime).values()) == {"interrupted"}
        assert not started.is_set()
        go.set()
        assert chat.resume().wait().text == "lead(planner(executor(worked)))"


def test_a_cancel_ends_all_descendants_whether_they_work_or_wait(busy):
    for lead, ready in [busy[:2], (family(refund), None)]:
        with LocalRuntime([lead]) as runtime:
            turn = (chat := runtime.session(lead, "ann")).submit("Hi")
            (ready or turn).wait()
            chat.cancel()

            assert (turn.wait().status, chat.snapshot().pending) == ("cancelled", ())
            assert set(statuses(runtime).values()) == {"cancelled"}


def test_a_child_is_only_read_and_goes_with_its_parent(busy):
    lead, started, _ = busy
    with LocalRuntime([lead]) as runtime:
        (chat := runtime.session(lead, "ann")).submit("Hi")
        started.wait()
        child = runtime.session("planner", runtime.sessions("planner")[0].id)
        for command in (child.interrupt, child.delete, lambda: child.submit("Hi")):
            with pytest.raises(StateError, match="child of lead/ann"):
                command()

        assert (chat.delete(), chat.delete(), runtime.sessions()) == (True, False, [])


@pytest.mark.parametrize("encrypted", [False, True])
def test_prune_keeps_a_child_for_as_long_as_its_parent(tmp_path, encrypted):
    codec = Encryption(Encryption.new_key()) if encrypted else None
    lead = using("lead", echo("expert").as_tool(), refund)
    with LocalRuntime([lead], store=tmp_path / "s.db", codec=codec) as runtime:
        runtime.session(lead, "open").call("Hi")
        done = runtime.session(lead, "done")
        done.respond(done.call("Hi").pending[0].request_id, True).wait()
        wait_until(lambda: [e.status for e in runtime.sessions("expert")] == ["completed"] * 2)

    Operations(tmp_path / "s.db").prune(older_than="0s")

    with LocalRuntime([lead], store=tmp_path / "s.db", codec=codec) as runtime:
        assert [each.agent for each in runtime.sessions()] == ["expert", "lead"]
        [child] = runtime.sessions("expert")
    with pytest.raises(StateError, match="at the root"):
        Operations(tmp_path / "s.db").delete("expert", child.id)
    Operations(tmp_path / "s.db").delete("lead", "open")
    with LocalRuntime([lead], store=tmp_path / "s.db", codec=codec) as runtime:
        assert runtime.sessions() == []


def test_a_chosen_session_is_restored_with_its_descendants(tmp_path):
    @tool(idempotent=True)
    async def work():
        while not (tmp_path / "go").exists():
            await asyncio.sleep(0.01)
        return "done"

    lead = family(work)
    with LocalRuntime([lead], store=tmp_path / "s.db", grace_seconds=0.01) as runtime:
        runtime.session(lead, "ann").submit("Hi"), runtime.session(lead, "bob").submit("Hi")
        wait_until(lambda: len(runtime.sessions()) == 6)
    Operations(tmp_path / "s.db").backup(file := tmp_path / "all.jsonl.gz")

    assert Operations(tmp_path / "new.db").restore(file, id="ann", interrupt=True).added == 3
    (tmp_path / "go").touch()
    with LocalRuntime([lead], store=tmp_path / "new.db") as runtime:
        wait_until(lambda: set(statuses(runtime).values()) == {"interrupted"})
        assert runtime.session(lead, "ann").resume().wait().text == "lead(planner(executor(done)))"


def test_a_childs_modules_stay_out_of_its_parents_process():
    import cloudpickle

    lead = Agent("lead", model="demo", tools=[echo("expert", instructions="swordfish").as_tool()])

    assert b"swordfish" not in cloudpickle.dumps(lead)


def test_an_answer_for_a_sub_agent_that_a_deploy_removed_is_refused_and_stays_open(tmp_path):
    def lead(name):
        return using("lead", using(name, tool(lambda: "paid", name="pay", approval=True)).as_tool())

    with LocalRuntime([lead("billing")], store=tmp_path / "s.db") as runtime:
        [request] = runtime.session("lead", "ann").call("Pay").pending
    with (
        LocalRuntime([lead("payments")], store=tmp_path / "s.db") as runtime,
        pytest.raises(StateError, match="'billing', which the runtime no longer has"),
    ):
        runtime.session("lead", "ann").respond(request.request_id, True)
    with LocalRuntime([lead("billing")], store=tmp_path / "s.db") as runtime:
        turn = runtime.session("lead", "ann").respond(request.request_id, True)
        assert turn.wait().text == "lead(billing(paid))"


def test_show_says_which_descendant_asks_and_with_what(tmp_path):
    pay = tool(lambda amount: "paid", name="pay", approval=True)
    billing = agent("billing", lambda _: ToolCall("pay", {"amount": 5}), tools=[pay])
    with LocalRuntime([using("lead", billing.as_tool())], store=tmp_path / "s.db") as runtime:
        runtime.session("lead", "ann").call("Pay")

    shown = CliRunner().invoke(cli, ["show", "lead/ann", "--store", str(tmp_path / "s.db")])

    assert 'Asked by billing, with {"amount": 5}' in shown.output


@pytest.mark.parametrize(
    ("mistake", "advice"), [(echo("expert"), "as_tool"), (Capability("web"), "capabilities=")]
)
def test_what_is_no_tool_is_told_where_it_belongs(mistake, advice):
    with pytest.raises(ConfigurationError, match=advice):
        Agent("lead", model="demo", tools=[mistake])
