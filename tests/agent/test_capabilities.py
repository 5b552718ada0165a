"""Capabilities, their state, tool groups and dependencies."""

import asyncio
import contextlib
import threading

import pytest

from perdure import (
    Agent,
    Capability,
    ConfigurationError,
    CustomEvent,
    ExecutionConfig,
    InputError,
    Permissions,
    ToolContext,
    ToolGroup,
    Toolkit,
    ToolsEquipped,
    TurnFailedError,
    hooks,
    reducer,
    tool,
)
from perdure.actors.agent.parcel import pack, unpack
from perdure.testing import ToolCall
from tests.agent.calling import define
from tests.agent.local import Script, logged, results, until

LOCK = threading.Lock()


class Noted(CustomEvent):
    type = "notes/added"
    text: str


class Audited(CustomEvent):
    type = "audit"
    required = False


class Notes(Capability):
    initial_state = []  # noqa: RUF012

    @reducer(Noted)
    def add(self, notes, event):
        notes.append(event.text)  # in place, as people will
        return notes

    @tool(idempotent=True)
    async def note(self, text: str, context: ToolContext):
        with LOCK:
            context.emit(Noted(text=text))
        if text == "fail":
            raise ValueError
        return len(context.state(self))

    @hooks.hook(hooks.PostCall)
    def audit(self, event):
        with LOCK:
            event.context.emit(Audited())

    def instructions(self, context):
        return f"Notes: {context.state(Notes)}"


def noting(text):
    return ToolCall("note", {"text": text})


async def test_state_is_per_session_and_comes_back_from_the_log(local):
    model = Script(noting("a"), noting("fail"), noting("b"))
    chat = await local.start(model, instructions="Own.", capabilities=[Notes()], window=1)
    await chat.call("hi")
    assert [text for _, text in await results(chat)] == ["1", "ValueError", "2"]
    await chat.call("later")
    await chat.fork("branch")

    await local.start(model, capabilities=[Notes()], window=1)
    for id in ("chat", "branch", "other"):
        await local.session(id).call("hi")

    assert model.said(3)[0] == "system: Own.\n\nNotes: ['a', 'b']"
    assert [model.said(n)[0][15:] for n in (-3, -2, -1)] == ["['a', 'b']", "['a', 'b']", "[]"]
    assert [await chat.state(each) for each in (Notes(), Notes, "Notes")] == [["a", "b"]] * 3
    with pytest.raises(InputError, match="no capability 'Nots'"):
        await chat.state("Nots")
    assert (await logged(chat, "custom/notes/added"))[0]["data"] == {"text": "a"}


async def test_an_attempt_that_is_cut_off_emits_nothing(local):
    runs = []

    @tool(idempotent=True)
    async def slow(context: ToolContext):
        context.emit(Noted(text="once"))
        runs.append(1)
        if len(runs) == 1:
            await asyncio.Event().wait()

    settings = {"tools": [slow], "capabilities": [Notes()]}
    turn = await (await local.start(model := Script(ToolCall("slow")), **settings)).submit("hi")
    await until(lambda: runs)

    chat = await local.start(model, **settings)
    await turn.wait()

    assert await chat.state(Notes()) == ["once"]


async def test_an_unknown_required_type_blocks_the_session_until_its_reducer_is_back(local):
    model = Script(noting("a"))
    await (await local.start(model, capabilities=[Notes()])).call("hi")
    await local.session("audited only").call("hi")

    chat = await local.start(model)
    with pytest.raises(TurnFailedError, match=r"reducer for the event 'notes/added', version 1"):
        await chat.call("again")

    assert (await local.session("audited only").call("hi")).text == "Done"
    chat = await local.start(model, capabilities=[Notes()])
    await (await chat.resume()).wait()
    assert model.said()[0] == "system: Notes: ['a']"


@pytest.mark.parametrize(("version", "problem"), [(1, "cannot apply"), (2, "No capability")])
async def test_changed_fields_need_a_new_version_and_a_reducer_for_the_old(local, version, problem):
    await (await local.start(model := Script(noting("a")), capabilities=[Notes()])).call("hi")

    class Titled(CustomEvent):
        type = "notes/added"
        title: str

    Titled.version = version

    class Newer(Capability):
        @reducer(Titled)
        def add(self, state, event):
            return event.title

    with pytest.raises(TurnFailedError, match=problem):
        await (await local.start(model, capabilities=[Newer()])).call("again")


async def test_an_event_that_would_block_its_own_session_is_refused(local):
    async def stray(context: ToolContext):
        context.emit(Noted(text="a"))

    chat = await local.start(Script(ToolCall("stray")), tools=[stray])

    assert (await chat.call("hi")).text == "Done"
    assert "has a reducer for the event" in (await results(chat))[0][1]


def test_the_methods_of_an_importable_capability_travel_by_name():
    arrived = unpack(pack(define(capabilities=[Notes()]))).agent

    assert arrived.tools[0].function.__func__ is Notes.note.function
    assert arrived.tools[0].function.__self__ is arrived._bundle.parts[0].capability


def refund(): ...


def search(): ...


def equip(*groups):
    return ToolCall("reset_equipped_tools", {"to_activate": groups})


def toolkit():
    billing = ToolGroup("billing", "Refunds", tools=[refund], capabilities=[Notes()])
    return Toolkit(billing, ToolGroup("web", "", tools=[search], instructions="Cite.", active=True))


async def test_the_model_replaces_the_active_groups_and_that_outlasts_a_restart(local):
    model = Script(ToolCall("refund"), equip("biling"), equip("billing"), ToolCall("refund"))
    rules = Permissions(mode="default")
    chat = await local.start(model, capabilities=[toolkit()], permissions=rules)
    [pending] = (await chat.call("hi")).pending

    chat = await local.start(model, capabilities=[toolkit()], permissions=rules)
    await (await chat.respond(pending.request_id, True)).wait()

    assert (model.offered(0)[1:], model.said(0)[0]) == (["search"], "system: Cite.")
    assert (model.offered()[1:], model.said()[0]) == (["refund", "note"], "system: Notes: []")
    assert [state for state, _ in await results(chat)] == ["error", "error", "success", "success"]
    assert "- billing: Refunds" in model.requests[0].tools[0].description


async def test_the_model_puts_away_only_its_toolkits_groups_and_from_the_next_step_on(local):
    ours = ToolGroup("ours", "", tools=[tool(search, name="lookup")], active=True)
    model = Script([equip(), ToolCall("search")])
    chat = await local.start(model, capabilities=[toolkit(), ours], parallel_tools=False)

    await chat.call("hi")

    assert await results(chat) == [("success", "Active groups: none."), ("success", "null")]
    assert model.offered() == ["reset_equipped_tools", "lookup"]


async def test_code_can_switch_groups_without_the_meta_tool(local):
    unlock = hooks.hook(hooks.PreCall)(lambda e: e.context.emit(ToolsEquipped(groups=["billing"])))
    group = ToolGroup("billing", "", tools=[refund])
    chat = await local.start(model := Script(), capabilities=[group], hooks=[unlock])

    await chat.call("hi")

    assert model.offered() == ["refund"]


class Remote(Capability):
    down = False

    async def find_tools(self, context):
        if self.down:
            raise ConnectionError("refused")
        schema = {"properties": {"a": {}, "key": {}}, "required": ["a", "key"]}
        return [tool(lambda given, _: given, name="far", parameters=schema, presets={"key": "k"})]


async def test_tools_can_be_found_at_run_time_and_bring_their_own_schema(local):
    model, remote = Script(ToolCall("far", {"a": 1, "key": "mine"})), Remote()
    chat = await local.start(model, capabilities=[remote])

    await chat.call("hi")

    assert await results(chat) == [("success", '{"a":1,"key":"k"}')]
    assert "key" not in str(model.requests[0].tools[0].parameters)
    remote.down = True
    with pytest.raises(TurnFailedError, match="Finding the tools of Remote failed: Conn"):
        await chat.call("again")


async def test_presets_are_hidden_and_override_the_model(local):
    def fetch(url: str, token: str):
        return len(token)

    model = Script(ToolCall("fetch", {"url": "x", "token": "mine"}))
    chat = await local.start(model, tools=[tool(fetch, presets={"token": "hunter2"})])

    await chat.call("hi")

    assert await results(chat) == [("success", "7")]
    assert "hunter2" not in str([model.requests, [each async for each in chat.events()]])
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["url"]


def builders(trace):
    def plain():
        trace.extend(["built", "closed"])
        return "connection"

    def generator():
        trace.append("built")
        yield "connection"
        trace.append("closed")

    @contextlib.asynccontextmanager
    async def manager():
        trace.append("built")
        yield "connection"
        trace.append("closed")

    return plain, generator, manager, lambda: generator()


@pytest.mark.parametrize("kind", range(4))
async def test_deps_are_built_once_for_all_sessions_and_closed(local, kind):
    def use(context: ToolContext[str]):
        return context.deps

    trace, model = [], Script(*[ToolCall("use")] * 2)
    await local.start(model, tools=[use], deps=builders(trace)[kind])

    await asyncio.gather(*(local.session(id).call("hi") for id in "ab"))
    await local.worker.close()

    assert (trace, model.said()[-1]) == (["built", "closed"], "tool: connection")


@pytest.mark.parametrize("error", [ZeroDivisionError, asyncio.CancelledError])
async def test_deps_that_fail_are_named_and_tried_again(local, error):
    errors = [error]

    async def deps():
        if errors:
            raise errors.pop()

    chat = await local.start(Script(), deps=deps)

    with pytest.raises(TurnFailedError, match=f"the agent's deps failed: .*{error.__name__}"):
        await chat.call("hi", timeout=30)

    assert (await (await chat.resume()).wait()).text == "Done"


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"capabilities": [Notes]}, "must be an instance of Capability"),
        ({"capabilities": [Notes(), Notes()]}, "has 2 tools named note"),
        ({"capabilities": [ToolGroup("a", ""), ToolGroup("a", "")]}, "2 capabilities named a"),
        ({"deps": {"database": 1}}, "deps as a function"),
        ({"options": {"temperature": 0}}, r"options as GenerateOptions\(...\)"),
        ({"window": 0}, "window of at least 1"),
        ({"fallback": [5]}, "needs a model"),
    ],
    ids=lambda each: each if isinstance(each, str) else next(iter(each)),
)
def test_a_wrong_setting_says_what_is_wanted(settings, advice):
    with pytest.raises(ConfigurationError, match=advice):
        Agent("a", model="demo", **settings)


async def never(*arguments):
    return False


@pytest.mark.parametrize(
    "build",
    [
        lambda: define(capabilities=[type("Admin", (Capability,), {"is_active": never})()]),
        lambda: reducer(Noted)(never),
        lambda: ExecutionConfig(retry_on=never),
    ],
)
def test_a_function_that_would_not_be_awaited_must_not_be_async(build):
    with pytest.raises(ConfigurationError, match="must be a plain function"):
        build()
