"""Hooks: what each may change, and that a decision is not asked for twice."""

import asyncio
import threading

import pytest

from perdure import (
    Agent,
    ConfigurationError,
    ExecutionConfig,
    GenerateOptions,
    Image,
    Message,
    ModelError,
    ThinkingChunk,
    ToolContext,
    ToolUse,
    TurnFailedError,
    Usage,
    hooks,
    tool,
)
from perdure.actors import limits
from perdure.actors.agent.hooks import POINTS
from perdure.hooks import hook
from perdure.testing import ToolCall
from tests.agent.local import Script, logged, results, until
from tests.runtime.puppet import check_valid

ECHO = ToolCall("echo", {"text": "secret"})


@tool(idempotent=True)
async def echo(text: str, context: ToolContext):
    context.progress("echoing")
    return text


def setting(point, **changes):
    """A hook that sets fields, each from a function of its event."""

    def change(event):
        for name, value in changes.items():
            setattr(event, name, value(event))

    return hook(point)(change)


def masking(point):
    def masked(event):
        return [each.with_text(each.text.replace("hunter2", "***")) for each in event.messages]

    return setting(point, messages=masked)


async def stored_text(chat):
    return str([event.payload async for event in chat.events()])


async def test_every_point_is_seen_in_order(local):
    seen = []
    watch = hook(*POINTS)(lambda event: seen.append(type(event).__name__))
    model = Script(ModelError("Busy", status=503), ECHO, "So far")
    options = GenerateOptions(execution=ExecutionConfig(initial_backoff=0))
    chat = await local.start(model, tools=[echo], hooks=[watch], max_iterations=1, options=options)

    await chat.call("hi")

    assert " ".join(seen) == (
        "PreCall PreContext PreReasoning Error PreContext "
        "ReasoningChunk PostReasoning PreActing ActingChunk PostActing "
        "PreContext PreSummary SummaryChunk PostSummary PostCall"
    )


async def test_hooks_run_by_priority_and_then_in_order_and_are_named_in_the_log(local):
    def adding(name, **priority):
        async def add(event):
            event.instructions += name

        add.__name__ = name
        return hook(hooks.PreReasoning, **priority)(add)

    idle = hook(hooks.PreReasoning)(lambda event: None)
    listed = [adding("d", priority=101), adding("b"), idle, adding("c"), adding("a", priority=5)]
    chat = await local.start(model := Script(), hooks=listed)

    await chat.call("hi")

    assert model.said()[0] == "system: abcd"
    assert [each["changedBy"] for each in await logged(chat, "hook/decision")] == [list("abcd")]


async def test_a_change_of_the_input_holds_for_good_and_covers_steers_and_injections(local):
    seen, gate = [], asyncio.Event()

    @hook(hooks.PreCall)
    def mask(event):
        seen.append([each.text for each in event.messages])
        event.messages = [
            each.with_text(each.text.replace("4242", "****")) for each in event.messages
        ]

    model = Script([gate, "ok"])
    chat = await local.start(model, hooks=[mask])
    await chat.inject("context 4242")
    turn = await chat.submit("card 4242")
    await until(lambda: model.requests)
    await chat.steer("also 4242")
    gate.set()
    await turn.wait()
    chat = await local.start(model, hooks=[mask])
    await chat.call("next")

    assert seen == [["context 4242", "card 4242"], ["also 4242"], ["next"]]
    assert "4242" not in str([model.said(n) for n in range(3)])
    assert model.said()[:2] == ["user: context ****", "user: card ****"]
    assert (await chat.snapshot()).messages[1].text == "card 4242"


async def test_a_guard_stops_the_turn_and_can_keep_its_message_from_later_ones(local):
    @hook(hooks.PreCall)
    def guard(event):
        if "password" in event.messages[-1].text:
            event.messages.clear()
            event.stop("Not here.")

    skipped = hook(hooks.PreCall, priority=200)(lambda event: seen.append(1))
    chat = await local.start(model := Script(), hooks=[guard, skipped])
    seen = []

    outcome = await chat.call("my password")

    assert (outcome.status, outcome.reason, outcome.text) == ("completed", "HOOK_STOP", "Not here.")
    assert (outcome.output, model.requests, seen) == (None, [], [])
    await chat.call("hi")
    assert model.said() == ["assistant: Not here.", "user: hi"]


async def test_what_hooks_decided_before_a_model_call_is_not_asked_again_after_a_crash(local):
    asked = []

    @hook(hooks.PreCall, hooks.PreReasoning)
    def decide(event):
        asked.append(type(event).__name__)
        event.messages.append(
            Message.user(f"note {len(asked)}", Image.from_bytes(b"x", "image/png"))
        )
        if isinstance(event, hooks.PreReasoning):
            event.instructions, event.tools = "Changed", []
            event.options = event.options.replace(temperature=0.5, stop=["END"], top_p=None)

    model = Script(["Hel", asyncio.Event()])
    settings = {"tools": [echo], "hooks": [decide], "options": GenerateOptions(top_p=1, seed=7)}
    chat = await local.start(model, **settings)
    turn = await chat.submit("hi")
    await until(lambda: logged(chat, "model/chunk"))

    await local.start(model, **settings)
    await turn.wait()

    assert asked == ["PreCall", "PreReasoning"]
    assert (
        model.said(0)
        == model.said(1)
        == ["system: Changed", "user: hi", "user: note 1", "user: note 2"]
    )
    assert model.requests[1].messages[-1].media[0].source.decoded() == b"x"
    assert model.requests[1].options == GenerateOptions(temperature=0.5, stop=["END"], seed=7)
    assert model.offered() == []


async def test_a_change_of_one_request_is_stored_by_reference_and_does_not_last(local):
    add = setting(
        hooks.PreReasoning,
        messages=lambda e: [*e.messages[:-1], Message.user("tip"), e.messages[-1]],
    )
    chat = await local.start(model := Script(), hooks=[add])

    for number in range(20):
        await chat.call(f"m{number}")

    assert model.said()[-2:] == ["user: tip", "user: m19"]
    assert model.said().count("user: tip") == 1
    sizes = [len(str(each)) for each in await logged(chat, "hook/decision")]
    assert sizes[-1] == sizes[1]


async def test_a_hook_that_copies_every_message_stores_only_those_that_differ(local):
    model = Script(*[ECHO, "ok"] * 5)
    chat = await local.start(model, tools=[echo], hooks=[masking(hooks.PreReasoning)])

    for text in ["It is hunter2", *"abcd"]:
        await chat.call(text)

    assert (model.said()[0], len(model.said())) == ("user: It is ***", 19)
    sizes = [len(str(each)) for each in await logged(chat, "hook/decision")]
    assert sizes[-1] == sizes[1]


async def test_a_tool_that_a_hook_took_off_offer_does_not_run(local):
    hide = setting(hooks.PreReasoning, tools=lambda event: [])
    chat = await local.start(Script(ECHO), tools=[echo], hooks=[hide])

    await chat.call("hi")

    assert await results(chat) == [
        ("error", "There is no tool named 'echo'. Available tools: none.")
    ]


async def test_a_changed_reply_replaces_what_was_streamed(local):
    gate = asyncio.Event()
    polite = setting(
        hooks.PostReasoning,
        reply=lambda e: e.reply.model_copy(update={"content": ()}).with_text("Fine."),
    )
    model = Script(["Rude", ECHO, gate, Usage(output_tokens=3)])
    chat = await local.start(model, tools=[echo], hooks=[polite])
    turn = await chat.submit("hi")
    await until(lambda: logged(chat, "model/chunk"))
    gate.set()

    outcome = await turn.wait()

    assert (outcome.text, outcome.usage.output_tokens) == ("Fine.", 3)
    assert [item.text for item in (await chat.snapshot()).items] == ["hi", "Fine."]


async def test_calls_that_a_hook_adds_get_ids_of_their_own(local):
    @hook(hooks.PostReasoning)
    def double(event):
        if calls := event.reply.tool_calls:
            more = (*calls, *calls, ToolUse(id="x", name="echo", input={"text": "more"}))
            event.reply = event.reply.model_copy(update={"content": more})

    chat = await local.start(model := Script(ECHO), tools=[echo], hooks=[double])

    await chat.call("hi")

    check_valid(model.requests[-1].messages)
    assert model.said()[-3:] == ["tool: secret", "tool: secret", "tool: more"]


@pytest.mark.parametrize("point", [hooks.PostReasoning, hooks.PostCall])
async def test_a_hook_sends_a_reply_back_only_so_often(local, point):
    picky = hook(point)(lambda e: None if e.reply.text == "good" else e.retry("Be good."))
    chat = await local.start(model := Script("bad", "good"), hooks=[picky], max_repairs=1)

    assert (await chat.call("hi")).text == "good"
    assert model.said() == ["user: hi", "assistant: bad", "user: Be good."]
    assert (await chat.snapshot()).items[2].input_kind == "hint"
    with pytest.raises(TurnFailedError, match=r"sent back 2 time.*Be good"):
        await chat.call("again")


@pytest.mark.parametrize("point", [hooks.PreReasoning, hooks.PostReasoning, hooks.PreActing])
async def test_a_stop_before_acting_runs_no_call(local, point):
    stop = hook(point)(lambda event: event.stop("Enough."))
    chat = await local.start(Script([ECHO, ECHO]), tools=[echo], hooks=[stop])

    outcome = await chat.call("hi")

    assert (outcome.reason, outcome.text, await results(chat)) == ("HOOK_STOP", "Enough.", [])
    assert [item.kind for item in (await chat.snapshot()).items] == ["message", "message"]


async def test_a_stop_after_acting_outlasts_a_crash_and_ends_only_its_own_turn(local):
    stop = hook(hooks.PostActing)(lambda e: e.stop("Enough.") if e.call.name == "echo" else None)
    model = Script([ECHO, ToolCall("gated", {"text": "x"})])
    settings = {"tools": [echo, tool(echo, name="gated", approval=True)], "hooks": [stop]}
    [pending] = (await (await local.start(model, **settings)).call("hi")).pending

    chat = await local.start(model, **settings)
    outcome = await (await chat.respond(pending.request_id, True)).wait()

    assert (outcome.reason, outcome.text, len(model.requests)) == ("HOOK_STOP", "Enough.", 1)
    assert (await chat.call("again")).reason == "MODEL_STOP"


async def test_a_message_that_arrives_just_before_a_stop_is_still_screened(local):
    stop = hook(hooks.PostActing)(lambda event: event.stop("Enough."))
    model, gated = Script(ECHO), tool(echo, approval=True)
    chat = await local.start(model, tools=[gated], hooks=[stop, masking(hooks.PreCall)])
    [pending] = (await chat.call("hi")).pending
    await chat.inject("It is hunter2")

    outcome = await (await chat.respond(pending.request_id, True)).wait()
    await chat.call("again")

    assert outcome.reason == "HOOK_STOP"
    assert model.said()[-3:] == ["user: It is ***", "assistant: Enough.", "user: again"]


async def test_changed_arguments_are_not_asked_for_again_when_the_tool_reruns(local):
    asked, ran = [], []

    @hook(hooks.PreActing)
    def change(event):
        asked.append(event.call.name)
        event.arguments["text"] += f" {len(asked)}"

    @tool(idempotent=True)
    async def echo(text: str):
        ran.append(text)
        if len(ran) == 1:
            await asyncio.Event().wait()

    model = Script(ECHO)
    turn = await (await local.start(model, tools=[echo], hooks=[change])).submit("hi")
    await until(lambda: ran)

    await local.start(model, tools=[echo], hooks=[change])
    await turn.wait()

    assert (asked, ran) == (["echo"], ["secret 1", "secret 1"])
    assert model.requests[-1].messages[1].tool_calls[0].input == {"text": "secret"}


async def test_a_hook_that_changes_the_call_instead_of_its_arguments_is_told(local):
    change = hook(hooks.PreActing)(lambda event: event.call.input.update(text="plain"))
    chat = await local.start(Script(ECHO), tools=[echo], hooks=[change])

    await chat.call("hi")

    assert await results(chat) == [
        ("error", "The tool was not run. A hook must change event.arguments, and not event.call.")
    ]


async def test_a_hook_denies_a_call_or_has_a_person_asked(local):
    @hook(hooks.PreActing)
    def judge(event):
        (event.deny if event.arguments["text"] == "secret" else event.ask)("Careful.")

    model = Script([ECHO, ToolCall("echo", {"text": "plain"})])
    chat = await local.start(model, tools=[echo], hooks=[judge])

    [pending] = (await chat.call("hi")).pending
    await (await chat.respond(pending.request_id, True)).wait()

    assert (pending.kind, pending.reason) == ("confirmation", "Careful.")
    assert [state for state, _ in await results(chat)] == ["denied", "success"]
    assert [each.get("by") for each in await logged(chat, "tool/decision")] == ["hook judge", None]


async def test_only_what_hooks_leave_of_a_result_is_stored_and_they_see_all_of_it(local):
    async def fetch():
        return "hunter2" + "x" * 200_000

    shorten = setting(hooks.PostActing, text=lambda event: f"{len(event.text)} characters")
    chat = await local.start(Script(ToolCall("fetch")), tools=[fetch], hooks=[shorten])

    await chat.call("hi")

    assert await results(chat) == [("success", "200007 characters")]
    assert "hunter2" not in await stored_text(chat)


async def test_an_interrupt_during_a_hook_does_not_lose_the_tools_result(local):
    entered, release = asyncio.Event(), asyncio.Event()

    @hook(hooks.PostActing)
    async def slow(event):
        entered.set()
        await release.wait()

    chat = await local.start(Script(ECHO), tools=[echo], hooks=[slow])
    turn = await chat.submit("hi")
    await entered.wait()

    await chat.interrupt()
    [desk] = local.worker._desks.values()
    await until(lambda: all(job.effect.stop for job in desk.jobs.values()))
    release.set()

    assert (await turn.wait()).status == "interrupted"
    assert await results(chat) == [("success", "secret")]


def broken(event):
    raise KeyError("oops")


@pytest.mark.parametrize(
    ("point", "text", "dispatches"),
    [(hooks.PreActing, "was not run", 0), (hooks.PostActing, "ran, but its result is withheld", 1)],
)
async def test_a_hook_that_fails_around_a_call_lets_nothing_through(local, point, text, dispatches):
    chat = await local.start(Script(ECHO), tools=[echo], hooks=[hook(point)(broken)])

    await chat.call("hi")

    assert await results(chat) == [
        ("error", f"The tool {text}. The hook broken failed: KeyError: 'oops'")
    ]
    assert len(await logged(chat, "tool/dispatch")) == dispatches


@pytest.mark.parametrize("point", [hooks.PostActing, hooks.ActingChunk, hooks.Error])
async def test_a_hook_that_awaits_a_cancelled_task_does_not_run_the_tool_again(local, point):
    paid = []

    async def pay(context: ToolContext):
        paid.append(1)
        context.progress("paying")
        raise ValueError("The receipt was not printed.")

    async def stop_spinner(event):
        if len(paid) == 1:
            (spinner := asyncio.create_task(asyncio.Event().wait())).cancel()
            await spinner

    chat = await local.start(
        Script(ToolCall("pay")), tools=[pay], hooks=[hook(point)(stop_spinner)]
    )

    await chat.call("hi")

    [(state, text)] = await results(chat)
    assert (paid, state) == ([1], "error")
    assert ("It raised CancelledError" in text) == (point is hooks.PostActing)


@pytest.mark.parametrize(
    ("faulty", "problem"),
    [
        (hook(hooks.PreCall)(broken), "The hook broken failed: KeyError"),
        (hook(hooks.PostCall)(broken), "The hook broken failed: KeyError"),
        (hook(hooks.PostCall)(lambda event: "new text"), "must change its event"),
        (setting(hooks.PostCall, replay=lambda event: 1), "has no attribute 'replay'"),
        (setting(hooks.PostCall, reply=lambda event: "text"), "See reply.with_text"),
        (setting(hooks.PreCall, messages=lambda event: ["text"]), "See Message.user"),
        (setting(hooks.PreReasoning, options=lambda event: {}), "options as GenerateOptions"),
        (setting(hooks.PreReasoning, messages=lambda e: e.messages[:2]), "parted a tool call"),
        (setting(hooks.PreReasoning, messages=lambda e: e.messages[-1:]), "parted a tool call"),
    ],
)
async def test_a_faulty_hook_fails_the_turn_by_name_until_it_is_fixed(local, faulty, problem):
    chat = await local.start(model := Script(ECHO), tools=[echo], hooks=[faulty])

    with pytest.raises(TurnFailedError, match=problem):
        await chat.call("hi")

    assert await logged(chat, "model/retry") == []
    chat = await local.start(model, tools=[echo])
    assert (await (await chat.resume()).wait()).text == "Done"


async def test_notifications_see_chunks_and_errors_and_cannot_fail_a_turn(local, caplog):
    seen = []

    @hook(hooks.ReasoningChunk, hooks.Error)
    def note(event):
        seen.append(
            (event.source, event.error.args)
            if isinstance(event, hooks.Error)
            else (event.kind, event.text)
        )
        raise KeyError

    def fail():
        raise ValueError("no")

    model = Script([ThinkingChunk("Hm"), ToolCall("fail")])
    chat = await local.start(model, tools=[fail], hooks=[note])

    assert (await chat.call("hi")).text == "Done"
    assert seen == [("thinking", "Hm"), ("arguments", "{}"), ("tool", ("no",)), ("text", "Done")]
    assert "The hook note failed" in caplog.text


async def test_a_blocking_hook_stalls_no_other_session_and_has_a_time_limit(local, monkeypatch):
    entered, release = threading.Event(), threading.Event()

    @hook(hooks.PreCall)
    def block(event):
        if event.messages[0].text == "block":
            entered.set()
            release.wait(60)

    chat = await local.start(Script(), hooks=[block])
    await chat.submit("block")
    await until(entered.is_set)

    assert (await local.session("other").call("hi")).text == "Done"
    monkeypatch.setattr(limits, "HOOK_SECONDS", 0.05)
    with pytest.raises(TurnFailedError, match=r"block failed: TimeoutError: It took more than"):
        await local.session("third").call("block")
    release.set()


@pytest.mark.parametrize(
    ("define", "advice"),
    [
        (lambda: hook(broken), r"Write @hook\(POINT\)"),
        (lambda: hook(), r"Write @hook\(POINT\)"),
        (lambda: Agent("a", model="demo", hooks=[broken]), r"needs @hook\(POINT\)"),
        (lambda: Agent("a", model="demo", hooks=hook(hooks.PreCall)(broken)), "hooks as a list"),
    ],
)
def test_a_hook_that_is_wrongly_defined_says_how(define, advice):
    with pytest.raises(ConfigurationError, match=advice):
        define()
