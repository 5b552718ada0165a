"""Turning what is new in a run into session commands. Sending the run again repeats none."""

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from ag_ui import core as ag

from perdure.actors import limits
from perdure.actors.agent.custom import CustomEvent
from perdure.actors.agent.output import OUTPUT_TOOL
from perdure.actors.errors import ConfigurationError, InputError, StateError
from perdure.actors.text import storable
from perdure.checks import Input, checked_id, checked_message
from perdure.protocols.ag_ui.frontend import (
    ContextGiven,
    Fact,
    FrontendTool,
    StateChanged,
    ToolsOffered,
)
from perdure.protocols.ag_ui.interrupts import (
    Answer,
    answer_to,
    check_entries,
    is_frontend_call,
    pause_of,
)
from perdure.protocols.ag_ui.messages import input_of, result_of
from perdure.protocols.ag_ui.thread import SENT, Thread, same_json


class Accepted(NamedTuple):
    log_id: str | None
    turn_id: str | None
    """The turn that the run ends with. None in a thread that has had none."""
    messages: Sequence[ag.UserMessage]
    """Those that were new."""
    frontend_tools: frozenset[str]
    acted: bool


async def accept(thread: Thread, run: ag.RunAgentInput) -> Accepted:
    session, state = thread.session, thread.state
    offered = (*(run.tools or ()), *(thread.shared.tools if thread.shared else ()))
    tools = frozenset(each.name for each in offered)
    messages = await _new_messages(thread, run)
    inputs = [(SENT + each.id, _checked_input(thread, each)) for each in messages]
    await check_entries(thread, run.resume or ())
    answers = _answers(thread, run, tools, speaks=bool(messages))
    log_id, turn_id = thread.log_id, state.turn.id if state.turn else None
    if state.queue:
        turn_id = state.queue[-1].turn_id

    # A repeat brings the state that it first brought, which the agent may have changed since.
    if cause := next(iter([*answers, *(id for id, _ in inputs)]), None):
        for event in list(_changes(thread, run)):
            digest = hashlib.sha256(f"{cause!r} {event!r}".encode()).hexdigest()
            await session.emit(event, request_id=f"ag-ui/{digest}")
    for id, answer in answers.items():
        await _give(thread, id, answer)
    for id, content in inputs[:-1]:
        await session.inject(content, request_id=id)
    for id, content in inputs[-1:]:
        turn = await session.submit(content, request_id=id)
        log_id, turn_id = turn._receipt.log_id, turn.id
    return Accepted(log_id, turn_id, messages, tools, cause is not None)


async def _new_messages(thread: Thread, run: ag.RunAgentInput) -> list[ag.UserMessage]:
    """Only the end of the history is looked at, back to a reply or to a message that is known."""
    new: list[ag.UserMessage] = []
    for message in reversed(run.messages):
        if message.role == "assistant":
            break
        if message.role == "user":
            checked_id(message.id, "message id")
            if await thread.has(message.id):
                break
            new.append(message)
            if len(new) > (most := thread.session._driver.limits.queue_length):
                raise InputError(f"A run brings at most {most} new messages (queue_length).")
    return new[::-1]


def _checked_input(thread: Thread, message: ag.UserMessage) -> Input:
    """Ahead of every command, so that a run with a bad message stores nothing."""
    checked_id(SENT + message.id, "message id")
    with limits.applied(thread.session._driver.limits):
        checked_message(content := input_of(message))
    return content


def _answers(
    thread: Thread, run: ag.RunAgentInput, tools: Collection[str], speaks: bool
) -> dict[str, Answer]:
    """By the id of what each settles. `speaks` says that the run has a new message too."""
    session, turn = thread.session, thread.state.open_turn
    if turn is None:
        return {}
    entries = {each.interrupt_id: each for each in run.resume or ()}
    returned = {each.tool_call_id: each for each in run.messages if each.role == "tool"}
    results: dict[str, Answer] = {}
    replies: dict[str, Answer] = {}
    missing: list[str] = []
    given_up = False
    for request in thread.state.pending:
        id = request.request_id
        if request.kind == "external_execution" and request.call_id in returned:
            results[id] = partial(session.respond, id, result_of(returned[request.call_id]))
        elif id in entries:
            if answer := answer_to(session, request, entries[id]):
                replies[id] = answer
            given_up |= answer is None
        elif is_frontend_call(request, tools):
            given_up |= speaks  # the page that was to run it may be gone
        else:
            missing.append(id)
    if turn.status == "interrupted" and not thread.state.pending:
        if entry := entries.get(id := pause_of(turn).id):
            given_up = entry.status == "cancelled"
            replies[id] = partial(session.resume, turn_id=turn.id)
        else:
            missing.append(id)
    # A run that brings nothing is told of them again, which is how a reloaded page learns.
    if missing and turn.status != "running" and (speaks or results or replies or given_up):
        raise InputError(f"Answer or cancel these interrupts in `resume`: {', '.join(missing)}.")
    if given_up:
        # An approval beside it would start a tool only to cut it off.
        return results | {turn.id: partial(session.cancel, turn_id=turn.id)}
    return results | replies


async def _give(thread: Thread, id: str, answer: Answer) -> None:
    try:
        await answer()
    except (InputError, StateError):
        # A twin of this run may have been first.
        now = (await Thread.read(thread.session, thread.agent)).state
        paused = now.turn and now.status == "interrupted" and pause_of(now.turn).id == id
        if paused or any(each.request_id == id for each in now.pending):
            raise


def _changes(thread: Thread, run: ag.RunAgentInput) -> Iterator[CustomEvent]:
    if (shared := thread.shared) is None:
        return
    if (tools := _tools_of(thread, run)) != shared.tools:
        yield ToolsOffered(tools=tools)
    facts = tuple(
        Fact(description=storable(each.description), value=storable(each.value))
        for each in run.context or ()
    )
    if facts != shared.context:
        yield ContextGiven(context=facts)
    if run.state is not None and not same_json(state := _storable_json(run.state), shared.state):
        yield StateChanged(state=state)


def _storable_json(value: object) -> Any:
    """JavaScript cuts strings between the halves of an emoji."""
    return json.loads(storable(json.dumps(value, ensure_ascii=False)))


def _tools_of(thread: Thread, run: ag.RunAgentInput) -> tuple[FrontendTool, ...]:
    """A client cannot replace one of the agent's own."""
    taken = {OUTPUT_TOOL, *(each.name for each in thread.agent.tools)}
    tools: dict[str, FrontendTool] = {}
    for each in run.tools or ():
        schema = {} if each.parameters is None else _storable_json(each.parameters)
        description = storable(each.description)
        tool = FrontendTool(name=each.name, description=description, parameters=schema)
        try:
            tool.as_tool()  # once stored, it would fail the turn instead
        except (ConfigurationError, TypeError):
            raise InputError(
                f"The tool {each.name!r:.80} needs a name of 1 to 64 ASCII letters, digits, _ or "
                "-, and the JSON Schema of an object as its parameters."
            ) from None
        if each.name not in taken:
            tools[each.name] = tool
    return tuple(tools.values())
