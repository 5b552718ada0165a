"""Approvals, rules and modes."""

import asyncio

import pytest

from perdure import (
    Agent,
    Approve,
    Capability,
    ConfigurationError,
    Deny,
    InputError,
    Permissions,
    Rule,
    tool,
)
from perdure.actors.agent.admission import admit
from perdure.projections.messages import ToolUse
from perdure.testing import ToolCall
from tests.agent.calling import context, define
from tests.agent.local import Script, logged, results, until

allow, deny, ask = Rule.allow, Rule.deny, Rule.ask


def shell(command: str, user: str = "root", sudo: bool = False): ...


@tool(read_only=True, paths=["path"])
def read(path: str): ...


@tool(paths=["paths"])
def write(paths: list[str], text: str = ""): ...


@tool(approval=lambda amount: amount > 100 and "That is a lot.")
def pay(amount: float, to: str = ""): ...


@tool(external=True)
def ask_user(): ...


async def behavior(permissions, name, remembered=(), **arguments):
    agent = define(shell, read, write, write_many, pay, ask_user, permissions=permissions)
    call = ToolUse(id="c", name=name, input=arguments)
    requested = await admit(agent, await agent.tools(context()), call, context(), remembered, [])
    return requested.ruling.behavior if requested.ruling else "allow"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (work := tmp_path / "[my] work").mkdir()
    (work / "out").symlink_to(tmp_path)
    (work / "innocent").symlink_to(work / ".env")
    monkeypatch.chdir(work)


CALLS = [
    ("read", {"path": "a.txt"}),
    ("write", {"paths": ["a.txt"]}),
    ("write", {"paths": ["a.txt", "out/b.txt"]}),
    ("shell", {"command": "ls"}),
    ("pay", {"amount": 5}),
    ("pay", {"amount": 500}),
    ("read", {"path": ".env"}),
    ("ask_user", {}),
]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (None, "allow allow allow allow allow ask allow allow"),
        ("DEFAULT", "ask ask ask ask ask ask ask allow"),
        ("accept_edits", "allow allow ask ask ask ask ask allow"),
        ("explore", "allow deny deny deny deny ask ask allow"),
        ("bypass", "allow allow allow allow allow ask ask allow"),
        ("dont_ask", "deny deny deny deny deny deny deny allow"),
    ],
)
async def test_what_each_mode_makes_of_a_call(mode, expected):
    found = [await behavior(Permissions(mode=mode), name, **given) for name, given in CALLS]

    assert " ".join(found) == expected


@pytest.mark.parametrize(
    ("rules", "remembered", "amount", "expected"),
    [
        ([allow("pay"), ask("pay"), deny("p*")], [], 5, "deny"),
        ([allow("pay"), ask("pay")], [], 5, "ask"),
        ([allow("pay")], [], 500, "ask"),
        ([allow("pay")], [], 5, "allow"),
        ([allow("other")], [], 5, "ask"),
        ([], [allow("pay")], 500, "allow"),
        ([ask("pay")], [allow("pay")], 5, "ask"),
        ([deny("pay")], [allow("pay")], 5, "deny"),
        ([allow("pay")], [deny("pay")], 5, "deny"),
    ],
)
async def test_deny_then_ask_then_the_tools_check_then_allow(rules, remembered, amount, expected):
    assert await behavior(Permissions(rules), "pay", remembered, amount=amount) == expected


@pytest.mark.parametrize(
    ("rule", "arguments", "matches"),
    [
        (allow("shell", command="git *"), {"command": "git log"}, True),
        (allow("shell", command="git *"), {"command": "rm; git log"}, False),
        (allow("shell", command="git *", user="me"), {"command": "git log"}, False),
        (allow("shell", command="cat /tmp/*"), {"command": "cat /tmp/../etc/x"}, False),
        (deny("shell", user="root"), {"command": "ls"}, True),
        (deny("shell", command="*rm *"), {"command": "ls\nrm x"}, True),
        (deny("pay", amount="10"), {"amount": "1e1"}, True),
        (allow("read", path="docs/*"), {"path": "./docs//a.txt"}, True),
        (allow("read", path="docs/*"), {"path": "docs/../a.txt"}, False),
        (allow("read", path="./*"), {"path": "out/a.txt"}, False),
        (allow("read", path="docs/*"), {"path": "docs"}, False),
        (allow("read", path="a.txt"), {"path": "./a.txt"}, True),
        (deny("read", path="secret/*"), {"path": "out/[my] work/x/../secret/a"}, True),
        (deny("read", path="secret/*"), {"path": "secret"}, True),
        (deny("read", path="secret/*"), {"path": "secrets"}, False),
        (deny("read", path="secret/"), {"path": "secret/a"}, True),
        (deny("read", path="s?cret/a"), {"path": "./secret/a"}, True),
        (deny("read", path="/"), {"path": "a"}, False),
        (deny("shell", command="bin/*"), {"command": "./bin//wipe"}, True),
        (deny("shell", sudo="True"), {"command": "ls", "sudo": "yes"}, True),
        (deny("shell", sudo="True"), {"command": "ls"}, False),
        (allow("write", paths="*.md"), {"paths": ["a.md", "b.py"]}, False),
        (allow("write", paths="*.md"), {"paths": []}, False),
        (deny("write", paths="*.py"), {"paths": ["a.md", "b.py"]}, True),
    ],
    ids=str,
)
async def test_a_rule_meets_arguments_as_the_tool_would_get_them(rule, arguments, matches):
    found = await behavior(Permissions([rule]), rule.tool_name, **arguments)

    assert found == (rule.behavior if matches else "ask")


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        *[("read", {"path": p}, "ask") for p in ("a/.ENV", ".env.local", "~/.ssh/id", "innocent")],
        *[("read", {"path": p}, "allow") for p in (".gitignore", "app.env", ".github/x", "\0")],
        ("write", {"paths": ["a.md"], "text": "See .env"}, "allow"),
        ("shell", {"command": "cat .git/config"}, "ask"),
        ("shell", {"command": "git clone x.git"}, "allow"),
    ],
    ids=str,
)
async def test_sensitive_paths_ask_in_spite_of_allow_rules_and_bypass(name, arguments, expected):
    assert await behavior(Permissions([allow("*")], mode="bypass"), name, **arguments) == expected


@tool(paths=["files"])
def write_many(files: dict[str, str]): ...


async def test_a_structure_is_not_taken_for_a_path_in_the_workspace():
    edits = Permissions(mode="accept_edits")

    assert await behavior(edits, "write_many", files={"../a.txt": "Hello"}) == "error"


class Remote(Capability):
    def __init__(self, **options):
        self.options = {"name": "wipe"} | options

    async def find_tools(self, context):
        schema = {"properties": {"database": {"default": "live"}, "anything": True}}
        return [tool(lambda given, _: given, parameters=schema, **self.options)]


@pytest.mark.parametrize(
    ("rules", "options", "expected"),
    [
        ([allow("*")], {}, "success: {}"),
        ([deny("wipe", database="live"), allow("*")], {}, "denied"),
        ([allow("*")], {"approval": lambda database: database == "live"}, "denied"),
        ([deny("wipe", db="live"), allow("*")], {}, "wipe has no parameter db"),
        ([], {"name": "reset_equipped_tools"}, "denied"),
    ],
)
async def test_a_tool_found_at_run_time_is_guarded_like_any_other(local, rules, options, expected):
    remote, permissions = Remote(**options), Permissions(rules, mode="dont_ask")
    model = Script(ToolCall(remote.options["name"]))
    chat = await local.start(model, capabilities=[remote], permissions=permissions)

    await chat.call("hi")

    assert expected in ": ".join(*await results(chat))


async def test_nobody_is_asked_about_a_call_that_cannot_run():
    assert await behavior(Permissions(mode="default"), "pay", amount="lots") == "error"


@pytest.mark.parametrize(
    ("define", "advice"),
    [
        (lambda: Permissions(mode="yolo"), "mode is one of"),
        (lambda: Permissions(["shell"]), "takes a list of rules"),
        (lambda: Permissions(approval_timeout=0), "seconds above 0"),
        (
            lambda: Agent(
                "a",
                model="demo",
                tools=[shell],
                permissions=Permissions([deny("shell", cmd="rm*")]),
            ),
            "shell has no parameter cmd",
        ),
        (lambda: tool(shell, approval=lambda args: True), "has no parameter args"),
        (lambda: tool(shell, approval="always"), "True, False or a function"),
        (lambda: tool(shell, paths=["file"]), "has no parameter file"),
        (lambda: tool(read, idempotent=False), "is read_only, and so would be repeated"),
        (lambda: tool(shell, aproval=True), "has no option aproval"),
    ],
)
def test_a_guard_that_would_not_guard_is_refused(define, advice):
    with pytest.raises(ConfigurationError, match=advice):
        define()


class Bank:
    def __init__(self, **options):
        self.paid = []
        self.tool = tool(self.pay, **options)

    async def pay(self, amount: int):
        self.paid.append(amount)
        return f"paid {amount}"


def paying(*amounts):
    return [ToolCall("pay", {"amount": amount}) for amount in amounts]


async def test_three_approvals_outlast_a_restart_and_each_answer_reaches_its_own_call(local):
    asked = []

    async def check(context, **arguments):
        asked.append((context.session_id, arguments))
        return True

    bank, model = Bank(approval=check), Script(paying(1, 2, 3))
    outcome = await (await local.start(model, tools=[bank.tool])).call("pay")
    first, second, third = outcome.pending

    chat = await local.start(model, tools=[bank.tool])
    await chat.respond(third.request_id, Approve({"amount": 30}))
    with pytest.raises(InputError, match="already settled"):
        await chat.respond(third.request_id, True)
    await chat.respond(second.request_id, Deny("No"))
    await (await chat.respond(first.request_id, True)).wait()

    assert (outcome.reason, sorted(bank.paid)) == ("PERMISSION_ASKING", [1, 30])
    assert [text.split()[-1] for text in model.said()[-3:]] == ["1", "No", "30"]
    assert asked == [("chat", {"amount": amount}) for amount in (1, 2, 3)]


async def test_a_check_gets_the_context_even_if_it_has_a_default(local):
    bank = Bank(approval=lambda context=None: context and context.session_id)
    chat = await local.start(Script(paying(1)), tools=[bank.tool])

    assert [each.reason for each in (await chat.call("pay")).pending] == ["chat"]


async def test_a_check_that_fails_lets_nothing_run(local):
    bank = Bank(approval=lambda amount: 1 / 0)
    chat = await local.start(Script(paying(1)), tools=[bank.tool])

    await chat.call("pay")

    [(state, text)] = await results(chat)
    assert (state, bank.paid, "ZeroDivisionError" in text) == ("error", [], True)


async def test_what_a_rule_decided_is_in_the_log(local):
    rules = [deny("pay", amount="2").model_copy(update={"source": "policy"}), allow("pay")]
    model = Script(paying(1, 2))
    chat = await local.start(model, tools=[Bank().tool], permissions=Permissions(rules))

    await chat.call("pay")

    assert [(each["approved"], each["by"]) for each in await logged(chat, "tool/decision")] == [
        (True, "rule allow pay"),
        (False, "rule deny pay(amount='2') from policy"),
    ]
    assert model.said()[-1].startswith("tool: This call was denied, so it did not run.")


@pytest.mark.parametrize("edited", [False, True])
async def test_neither_an_approval_nor_an_edit_gets_past_a_deny_rule(local, edited):
    bank, model = Bank(approval=True), Script(paying(1 if edited else 13))
    [pending] = (await (await local.start(model, tools=[bank.tool])).call("pay")).pending

    rules = Permissions([deny("pay", amount="13")])
    chat = await local.start(model, tools=[bank.tool], permissions=rules)
    await (await chat.respond(pending.request_id, Approve({"amount": 13}))).wait()

    assert (bank.paid, (await results(chat))[0][0]) == ([], "denied")


async def test_a_mistyped_edit_is_asked_about_again(local):
    bank, model = Bank(approval=True), Script(paying(1))
    chat = await local.start(model, tools=[bank.tool])
    [first] = (await chat.call("pay")).pending

    [second] = (await (await chat.respond(first.request_id, Approve({"amout": 2}))).wait()).pending
    [third] = (await (await chat.respond(second.request_id, True)).wait()).pending
    await (await chat.respond(third.request_id, Approve({"amount": 2}))).wait()

    assert "amount: Field required" in second.reason
    assert (bank.paid, len(model.requests)) == ([2], 2)


async def test_an_approved_call_outlasts_an_agent_that_cannot_start(local):
    bank, model = Bank(approval=True), Script(paying(1))
    [first] = (await (await local.start(model, tools=[bank.tool])).call("pay")).pending

    chat = await local.start(model, tools=[bank.tool], deps=lambda: 1 / 0)
    [second] = (await (await chat.respond(first.request_id, True)).wait()).pending
    chat = await local.start(model, tools=[bank.tool])
    await (await chat.respond(second.request_id, True)).wait()

    assert "ZeroDivisionError" in second.reason
    assert bank.paid == [1]


async def test_an_approval_that_is_asked_for_again_still_expires_and_has_not_started(local):
    chat = await local.start(
        Script(paying(1)), tools=[Bank(approval=True, approval_timeout=99).tool]
    )
    [first] = (await chat.call("pay")).pending

    turn = await chat.respond(first.request_id, Approve({"amout": 2}))
    [second] = (await turn.wait()).pending
    await turn.cancel()
    await turn.wait()

    assert second.expires_at >= first.expires_at
    assert (await results(chat))[0][0] == "cancelled"


async def test_denying_a_call_that_began_earlier_says_that_it_may_have_run(local):
    began = []

    @tool(approval=True, idempotent=True)
    async def pay(amount: int):
        began.append(amount)
        await asyncio.Event().wait()

    chat = await local.start(model := Script(paying(1)), tools=[pay])
    turn = await chat.respond((await chat.call("pay")).pending[0].request_id, True)
    await until(lambda: began)

    await local.start(model, tools=[pay], deps=lambda: 1 / 0)
    await chat.respond((await turn.wait()).pending[0].request_id, False)

    assert (await results(chat))[0][1].endswith("may have taken effect.")


def test_a_rule_whose_name_is_nearly_a_tools_is_warned_of(caplog):
    rules = [deny("shel"), deny("sh*"), deny("found_later"), allow("shel")]

    define(shell, permissions=Permissions(rules))

    assert caplog.messages == ["The rule deny shel fits no tool. Did you mean shell?"]


@pytest.mark.parametrize("mode", ["explore", "dont_ask"])
async def test_a_persons_approval_stands_whatever_the_mode_has_become(local, mode):
    bank, model = Bank(approval=lambda: True), Script(paying(1))
    [pending] = (await (await local.start(model, tools=[bank.tool])).call("pay")).pending

    chat = await local.start(model, tools=[bank.tool], permissions=Permissions(mode=mode))
    await (await chat.respond(pending.request_id, True)).wait()

    assert bank.paid == [1]


async def test_a_persons_rules_hold_for_that_session_across_restarts(local):
    bank, model = Bank(approval=True), Script(paying(1), "ok", paying(2), "ok", paying(3))
    chat = await local.start(model, tools=[bank.tool])
    [pending] = (await chat.call("pay")).pending
    with pytest.raises(InputError, match="rules must be a list"):
        await chat.respond(pending.request_id, Approve(rules="always"))
    await (await chat.respond(pending.request_id, Approve(rules=[allow("pay")]))).wait()

    chat = await local.start(model, tools=[bank.tool])

    assert (await chat.call("again")).status == "completed"
    assert (await local.session("other").call("pay")).status == "suspended"
    assert bank.paid == [1, 2]


async def test_a_message_queues_behind_an_approval_and_a_new_prompt_takes_over(local):
    bank, model = Bank(approval=True), Script(paying(1))
    chat = await local.start(model, tools=[bank.tool], instructions="Old")
    asked = await chat.call("pay")
    parked = await chat.call("next")
    snapshot = await chat.snapshot()
    assert (parked.reason, parked.blocked_by) == ("PARKED", asked.turn_id)
    assert [each.status for each in snapshot.turns] == ["suspended", "queued"]
    assert [each.text for each in snapshot.waiting] == ["next"]

    chat = await local.start(model, tools=[bank.tool], instructions="New")
    await chat.respond(asked.pending[0].request_id, True)
    await until(lambda: len(model.requests) == 3)

    assert [model.said(n)[0] for n in range(3)] == ["system: Old", "system: New", "system: New"]
    assert (bank.paid, model.said()[-1]) == ([1], "user: next")


async def test_an_approval_expires_by_itself_and_the_queue_moves_on(local):
    bank = Bank(approval=True, approval_timeout=0.3)
    rules = Permissions(approval_timeout=3600)
    chat = await local.start(model := Script(paying(1)), tools=[bank.tool], permissions=rules)
    await chat.submit("pay")
    await chat.submit("next")

    await until(lambda: len(model.requests) == 3)

    [request] = await logged(chat, "interaction/requested")
    with pytest.raises(InputError, match="already settled"):
        await chat.respond(request["requestId"], True)
    assert (bank.paid, model.said(1)[-1][-27:]) == ([], "Nobody approved it in time.")


async def test_a_session_is_due_when_its_first_approval_expires(local):
    rules = Permissions(mode="default", approval_timeout=3600)
    chat = await local.start(Script(paying(1)), tools=[Bank().tool], permissions=rules)

    [pending] = (await chat.call("pay")).pending

    assert await local.store.due(pending.expires_at - 1) == []
    assert len(await local.store.due(pending.expires_at)) == 1


async def test_a_stop_before_a_tool_has_begun_leaves_nothing_unknown(local):
    bank, building, release = Bank(approval=True), asyncio.Event(), asyncio.Event()

    async def slow_deps():
        building.set()
        await release.wait()

    model = Script(paying(1))
    [pending] = (await (await local.start(model, tools=[bank.tool])).call("pay")).pending
    chat = await local.start(model, tools=[bank.tool], deps=slow_deps)
    turn = await chat.respond(pending.request_id, True)
    await building.wait()

    await chat.interrupt()

    assert ((await turn.wait()).pending, bank.paid) == ((), [])
    release.set()
    await (await chat.resume()).wait()
    assert bank.paid == [1]
