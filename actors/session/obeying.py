"""The rules for commands: the events that record each one, or why it is refused."""

import contextlib
from typing import Any

from perdure.actors import limits
from perdure.actors.errors import InputError, StateError, StillStoppingError, check_user
from perdure.actors.media import chars_of
from perdure.actors.session import children, react
from perdure.actors.session import commands as cmd
from perdure.actors.session.decision import Decision
from perdure.actors.session.results import record_denial, record_result
from perdure.actors.text import excerpt
from perdure.eventstore.events import Record
from perdure.projections import events as ev
from perdure.projections.family import ParentOrdered
from perdure.projections.messages import INPUT_KIND, Message
from perdure.projections.state import Call, SessionState

_HOW_TO_SETTLE: dict[ev.RequestKind, str] = {
    "external_execution": "respond with an answer",
    "question": "respond with an answer",
    "confirmation": "respond with True, False, Approve() or Deny(), or over HTTP at /approvals",
    "unknown_outcome": "reconcile it",
}


def obey(d: Decision, request: cmd.Request) -> None:
    command = request.command
    if d.state.seq:
        check_user(request.user, d.state.user)
        if not isinstance(command, cmd.Fork):
            _check_sender(request, d.state)
    elif isinstance(command, cmd.Say | cmd.Emit):
        created = ev.SessionCreated(agent=d.world.agent, user=request.user, parent=request.parent)
        d.emit_for(None, None, created)
    for media in command.media if isinstance(command, cmd.Say) else ():
        d.emit_for(None, None, media)
    first = len(d.entries)
    if request.parent and not isinstance(command, cmd.Say):
        intent: Any = type(command).__name__.lower()
        d.emit_for(None, None, ParentOrdered(intent=intent))
        with contextlib.suppress(InputError, StateError):  # the parent hears how things stand
            _carry_out(d, command)
    else:
        _carry_out(d, command)
    if len(d.entries) > first and d.entries[first].key is None:
        d.entries[first] = d.entries[first]._replace(key=ev.request_key(request.id))


def is_overtaken(order: cmd.Request, earlier: dict[str, Record], state: SessionState) -> bool:
    """An order that arrives after its call has ended must not reach the next call's turn."""
    if order.about is None:
        return False
    said = earlier.get(ev.request_key(order.about))
    return not (said and state.open_turn and state.open_turn.id == said.turn_id)


def check_same(request: cmd.Request, first: Record) -> None:
    """Only `Say` takes its request id from the user, who may have used it before."""
    if isinstance(say := request.command, cmd.Say):
        match ev.decode(first).payload:
            case ev.InputReceived(kind=say.kind, output_schema=say.output_schema) as received:
                if say.content == (received.message and received.message.content):
                    return
        raise InputError(
            f"The request_id {request.id!r} was already used in this session for another message. "
            "Use a new request_id for each message."
        )


def _check_sender(request: cmd.Request, state: SessionState) -> None:
    if parent := state.parent:
        if not (request.parent and request.parent.log_id == parent.log_id):
            raise StateError(
                f"This session is a child of {parent.agent}/{parent.session_id}, and can only be "
                "read. Send commands and answers to the session at the root."
            )
    elif request.parent:
        raise StateError("Its session's id is taken by a session that is not this one's child.")


def _carry_out(d: Decision, command: cmd.Command) -> None:
    match command:
        case cmd.Emit(event):
            d.emit_for(None, None, event)
        case cmd.Say():
            _say(d, command)
        case cmd.Interrupt():
            _interrupt(d, command)
        case cmd.Cancel():
            _cancel(d, command)
        case cmd.Resume():
            _resume(d, command)
        case cmd.Respond():
            _respond(d, command)
        case cmd.Reconcile():
            _reconcile(d, command)
        case cmd.Fork():
            _fork(d, command)


def _say(d: Decision, say: cmd.Say) -> None:
    _check_room(d, say)
    message = None
    if say.content is not None:
        message = Message(
            id=d.world.new_id(),
            role="user",
            content=say.content,
            metadata={} if say.kind == "submit" else {INPUT_KIND: say.kind},
            timestamp=d.world.now,
        )
    received = ev.InputReceived(
        kind=say.kind, message=message, output_schema=say.output_schema, trace=say.trace
    )
    if say.kind == "steer":
        if d.state.status != "running" or d.turn.stopping:
            raise StateError("No turn is running, so there is none to steer. Submit the message.")
        if say.turn_id not in (None, d.turn.id):
            raise StateError("That turn is over, and another is running. Submit the message.")
        d.emit(received)
    elif message is None and d.state.turn is None and not d.state.messages:
        raise InputError("This session has no messages to answer yet. Pass a message.")
    else:
        d.emit_for(d.world.new_id() if say.kind == "submit" else None, None, received)


def _check_room(d: Decision, say: cmd.Say) -> None:
    queued, inputs, most = [each.message for each in d.state.queue], d.state.inputs, d.world.limits
    waiting = sum(chars_of(each.content) for each in (*queued, *inputs) if each)
    if (count := len(queued if say.kind == "submit" else inputs)) >= most.queue_length:
        full = f"{count} messages are already waiting in this session (the limit queue_length)"
    elif waiting and waiting + chars_of(say.content or ()) > most.queue_chars:
        full = f"{waiting:,} characters are already waiting in this session (the limit queue_chars)"
    else:
        return
    raise StateError(f"{full}. Let its turn finish, or cancel it.")


def _interrupt(d: Decision, interrupt: cmd.Interrupt) -> None:
    if d.state.status != "running":
        return
    if interrupt.run_id not in (None, d.turn.run_id):
        raise StateError(f"Run {interrupt.run_id} is over; the running one is {d.turn.run_id}.")
    if not d.turn.stopping:
        d.emit(ev.StopRequested(intent="interrupt"))


def _cancel(d: Decision, cancel: cmd.Cancel) -> None:
    turn = d.state.open_turn
    if any(queued.turn_id == cancel.turn_id for queued in d.state.queue):
        # The ending has the turn's key, so this one has the request's, for a repeat to find.
        d.emit_for(cancel.turn_id, None, ev.StopRequested(intent="cancel"))
        d.emit_for(cancel.turn_id, None, ev.TurnCancelled(reason="CANCELLED"))
    elif turn and cancel.turn_id in (None, turn.id) and turn.stopping != "cancel":
        d.emit(ev.StopRequested(intent="cancel"))


def _resume(d: Decision, resume: cmd.Resume) -> None:
    turn = d.state.turn
    if resume.turn_id not in (None, turn and turn.id):
        raise StateError(f"Only the latest turn resumes, and that is not {resume.turn_id!r}.")
    if turn and turn.stopping:
        raise StillStoppingError(turn.id)
    if pending := d.state.pending:
        verb = "reconcile" if pending[0].kind == "unknown_outcome" else "respond to"
        raise StateError(
            f"The turn waits for request {pending[0].request_id} ({pending[0].call.name}). "
            f"To go on, {verb} it; or cancel the turn."
        )
    if d.state.status not in ("interrupted", "failed"):
        raise StateError(
            f"There is nothing to resume: the session is {d.state.status}. "
            "Only the latest turn resumes, once it is interrupted or has failed."
        )
    react.resume(d)


def _respond(d: Decision, respond: cmd.Respond) -> None:
    call, request = _waiting_call(d, respond.request_id)
    verdict = respond.verdict if request.kind == "confirmation" else None
    answer = respond.answer if request.kind in ("external_execution", "question") else None
    if verdict is None and answer is None:
        raise _mismatch(respond.request_id, request.kind)
    if react.has_expired(d, request):
        name = request.call.name
        raise InputError(f"The approval of {name} has expired, so the call will not run.")
    if call.child:
        children.pass_on(d, call, request.request_id, cmd.Respond("", answer, verdict))
    elif verdict:
        _judge(d, call, verdict)
    elif call.asking:
        id, question = call.use.id, request.reason
        d.emit(ev.ToolAnswered(tool_call_id=id, question=question, answer=answer or ""))
        react.resolve(d, call)
    else:
        react.resolve(d, call)
        record_result(d, call, "success", _as_result(d, answer or ""))
    _go_on_if_settled(d)


def _judge(d: Decision, call: Call, verdict: cmd.Verdict) -> None:
    approved, reason, arguments, rules = verdict
    if len(d.state.rules) + len(rules) > limits.SESSION_RULES:
        raise InputError(f"A session keeps at most {limits.SESSION_RULES:,} rules.")
    d.emit(
        ev.ToolDecided(
            tool_call_id=call.use.id,
            approved=approved,
            reason=reason,
            arguments=None if arguments == call.use.input else arguments,
            rules=rules or None,
        )
    )
    react.resolve(d, call)
    if not approved:
        why = f" Their reason: {reason}" if reason else ""
        record_denial(d, call, f"The user denied this call, so it did not run.{why}")


def _reconcile(d: Decision, reconcile: cmd.Reconcile) -> None:
    call, request = _waiting_call(d, reconcile.call_id)
    if request.kind != "unknown_outcome":
        raise _mismatch(reconcile.call_id, request.kind)
    if call.child:
        children.pass_on(d, call, request.request_id, reconcile)
    else:
        _settle(d, call, reconcile)
    _go_on_if_settled(d)


def _settle(d: Decision, call: Call, reconcile: cmd.Reconcile) -> None:
    decision = reconcile.decision
    d.emit(ev.RecoveryApplied(tool_call_id=call.use.id, decision=decision, reason=reconcile.reason))
    react.resolve(d, call)
    if decision != "rerun":
        failed = decision == "error"
        text = _as_result(d, reconcile.text)
        record_result(d, call, "error" if failed else "success", text, reconciled=True)


def _as_result(d: Decision, text: str) -> str:
    return excerpt(text, d.world.limits.tool_result_chars)


def _waiting_call(d: Decision, id: str) -> tuple[Call, ev.Pending]:
    for call in d.state.turn.calls if d.state.turn else ():
        for _, request in call.requests:
            if id in (request.request_id, request.call.id):
                return call, request
    open_ids = ", ".join(pending.request_id for pending in d.state.pending) or "none"
    raise InputError(
        f"Request {id!r} is unknown or already settled in this session of {d.world.agent}. "
        f"Open requests: {open_ids}."
    )


def _mismatch(id: str, kind: ev.RequestKind) -> InputError:
    return InputError(f"Request {id} is of kind {kind}: {_HOW_TO_SETTLE[kind]}.")


def _go_on_if_settled(d: Decision) -> None:
    # A suspended turn goes on by itself. An interrupted one needs a person, and here is one.
    if d.turn.status == "interrupted" and not d.state.pending:
        react.resume(d)


def _fork(d: Decision, fork: cmd.Fork) -> None:
    """The state is the source's, as of the last copied event."""
    if d.state.parent:
        raise InputError("A child session cannot be forked. Fork the session at the root.")
    if d.state.open_turn:
        raise InputError("That turn never started, so a fork cannot branch after it.")
    d.emit_for(None, None, ev.SessionForked(source=fork.source.id, source_log=fork.source_log))
    for queued in d.state.queue:
        d.emit_for(queued.turn_id, None, ev.TurnCancelled(reason="FORKED"))
