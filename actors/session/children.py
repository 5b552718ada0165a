"""The rules for calls that a child session does: starting it, steering it, and hearing from it."""

import re
from typing import Any

from pydantic import BaseModel, ValidationError

from perdure.actors.effects import ChildStands
from perdure.actors.session import commands as cmd
from perdure.actors.session.decision import Decision
from perdure.actors.session.results import record_result
from perdure.actors.text import excerpt, problems
from perdure.projections import events as ev
from perdure.projections import family
from perdure.projections.messages import ResultState
from perdure.projections.state import Call, Child
from perdure.projections.turns import Outcome

_HANDLE = re.compile(r"[A-Za-z0-9_-]{1,80}")
_STATES: dict[str, ResultState] = {"completed": "success", "cancelled": "cancelled"}


class Brief(BaseModel):
    """The arguments of a call that a child does."""

    message: str | None = None
    """Without one, the child only observes."""
    observed: tuple[str, ...] = ()
    """These join its context first."""
    session_id: str | None = None
    answers_turn: bool = False
    """Its reply is the turn's, and so has to fit the turn's output."""


def named_handle(call: Call) -> object:
    """Of the child that the call goes on with, if it does not start a new one."""
    assert call.delegate is not None
    return call.delegate.member or (call.delegate.continuable and call.use.input.get("session_id"))


def no_such_child(handle: object) -> str:
    return f"This conversation has started no session {handle!r:.80}. Leave session_id out."


def dispatch(d: Decision, call: Call) -> None:
    assert call.delegate is not None
    handle = str(named_handle(call) or call.use.id.removeprefix("call_"))
    if problem := _problem(d, call, handle):
        record_result(d, call, "error", f"{call.delegate.agent} was not called. {problem}")
        return
    id = family.child_id(d.world.log_id, handle)
    d.emit(
        family.ChildDispatched(
            tool_call_id=call.use.id, agent=call.delegate.agent, session_id=id, name=call.use.name
        )
    )


def _problem(d: Decision, call: Call, handle: str) -> str | None:
    try:
        brief = Brief.model_validate(call.use.input)  # a person may have edited them
    except ValidationError as error:
        return f"The arguments are wrong: {problems(error)}."
    if not (brief.observed if brief.message is None else brief.message.strip()):
        return "The message is blank."
    if not _HANDLE.fullmatch(handle):
        return no_such_child(handle)
    if d.state.depth >= (most := d.world.limits.child_depth):
        return f"Agents call each other at most {most} deep (the limit child_depth)."
    return None


def sync(d: Decision) -> None:
    """Have each child do as its parent's turn does."""
    if (turn := d.state.open_turn) is None:
        return
    paused = turn.stopping == "interrupt" or turn.status == "interrupted"
    for call in turn.calls:
        if (child := call.child) is None:
            continue
        if turn.stopping == "cancel":
            if child.intent != "cancel":
                _order(d, call, "cancel")
                _show(d, call, ())
        elif paused:
            if child.status == "running" and child.intent != "interrupt":
                _order(d, call, "interrupt")
        elif child.status == "interrupted" and not child.requests:
            _order(d, call, "resume")


def pass_on(d: Decision, call: Call, request_id: str, command: cmd.Respond | cmd.Reconcile) -> None:
    """An answer to a request that came from this call's child."""
    answer: dict[str, Any]
    if isinstance(command, cmd.Reconcile):
        answer = {"text": command.text, "decision": command.decision, "reason": command.reason}
        _order(d, call, "reconcile", request_id=request_id, **answer)
    else:
        answer = {"text": command.answer}
        if verdict := command.verdict:
            answer |= {"reason": verdict.reason, "arguments": verdict.arguments}
            answer["decision"] = "approved" if verdict.approved else "denied"
            answer["rules"] = verdict.rules or None
        _order(d, call, "respond", request_id=request_id, **answer)
    d.emit(ev.InteractionResolved(request_id=request_id))


def command_of(order: family.ChildOrdered) -> cmd.Command:
    """What an order comes to in the child."""
    id = order.request_id or ""
    match order.intent, order.decision:
        case "interrupt", _:
            return cmd.Interrupt()
        case "resume", _:
            return cmd.Resume()
        case "cancel", _:
            return cmd.Cancel()
        case _, ("result" | "error" | "rerun") as decision:
            return cmd.Reconcile(id, decision, order.text or "", order.reason)
        case _, None:
            return cmd.Respond(id, order.text)
    approved = order.decision == "approved"
    verdict = cmd.Verdict(approved, order.reason, order.arguments, order.rules or ())
    return cmd.Respond(id, order.text, verdict)


def hear(d: Decision, call: Call, news: ChildStands) -> None:
    child, outcome = _child(call), news.outcome
    if outcome and outcome.status not in ("suspended", "interrupted"):
        _finish(d, call, outcome)
    elif news.through == child.latest:  # or else the child has an order yet to obey
        status: family.ChildStatus = "running"
        if outcome:
            status = "suspended" if outcome.status == "suspended" else "interrupted"
        awaits = outcome is not None and outcome.reason == cmd.TOOL_AWAITED
        if child.orders or (status, awaits) != (child.status, child.awaits_tool):
            id = call.use.id
            d.emit(family.ChildReported(tool_call_id=id, status=status, awaits_tool=awaits or None))
        _show(d, call, outcome.pending if outcome else ())


def _finish(d: Decision, call: Call, outcome: Outcome) -> None:
    assert call.delegate is not None
    agent, text = call.delegate.agent, outcome.text
    if outcome.reason == "REFUSED":
        record_result(d, call, "error", f"{agent} could not be called. {outcome.error}")
        return
    if outcome.status == "failed":
        text = f"{agent} failed: {outcome.error}"
    elif outcome.status == "cancelled":
        text = f"The turn was cancelled while {agent} was at work. It may have had effects."
    text = excerpt(text, d.world.limits.tool_result_chars)
    if call.delegate.continuable:
        text = f"session_id: {_child(call).session_id.rpartition(':')[2]}\n\n{text}"
    _show(d, call, ())
    record_result(d, call, _STATES.get(outcome.status, "error"), text, of_child=outcome)


def _show(d: Decision, call: Call, waiting: tuple[ev.Pending, ...]) -> None:
    """Make these the child's requests that the parent's people see."""
    assert call.delegate is not None
    shown = [each.request_id for _, each in _child(call).requests]
    wanted = {each.request_id for each in waiting}
    for id in shown:
        if id not in wanted:
            d.emit(ev.InteractionResolved(request_id=id))
    for each in waiting:
        if each.request_id not in shown:
            asked_by = (call.delegate.agent, *(each.asked_by or ()))
            d.emit(ev.InteractionRequested(**dict(each) | {"asked_by": asked_by}, via=call.use.id))


def _order(d: Decision, call: Call, intent: family.Intent, **answer: Any) -> None:
    assert call.delegate is not None
    to: Any = {"agent": call.delegate.agent, "session_id": _child(call).session_id}
    d.emit(family.ChildOrdered(tool_call_id=call.use.id, intent=intent, **to, **answer))


def _child(call: Call) -> Child:
    assert call.child is not None
    return call.child
