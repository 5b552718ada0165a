"""The ReAct loop, as rules: what follows from a state without anyone asking."""

from collections.abc import Iterator
from typing import Any

from perdure.actors import limits
from perdure.actors.session import children
from perdure.actors.session.decision import Decision
from perdure.actors.session.results import record_denial, record_result
from perdure.projections import events as ev
from perdure.projections.state import Call, ModelCall, Turn

_DOUBTS: dict[ev.CutOffCause, str] = {
    "stopped": "The tool was stopped part-way. It may have taken effect.",
    "abandoned": "The tool could not be stopped and may still be running.",
    "undetermined": "The tool cannot tell whether it took effect.",
    "lost": "The process died while the tool was running. It may have taken effect.",
    "crashed": "The tool's process died while it was running. It may have taken effect.",
    "redeclared": "The tool was cut off, and is no longer declared idempotent.",
}


def advance(d: Decision) -> None:
    _notice_lost_work(d)
    _expire_approvals(d)
    while True:
        seq = d.state.seq
        if d.state.turn and d.state.turn.calls:
            children.sync(d)
        _step(d)
        if d.state.seq == seq:
            return


def _step(d: Decision) -> None:
    turn = d.state.open_turn
    if turn is None:
        _start_next_turn(d)
    elif turn.stopping:
        _stop(d)
    elif turn.status == "suspended":
        if not d.state.pending or _can_act(turn):
            resume(d)
        elif turn.reason != _suspense(d):
            _end(d, ev.TurnSuspended, _suspense(d))
    elif turn.status == "interrupted" or turn.model:
        return
    elif turn.calls:
        _act(d)
    elif turn.answered and not d.state.steered:
        _end(d, ev.TurnCompleted, turn.answered)
    else:
        _reason(d)


def _start_next_turn(d: Decision) -> None:
    for message in d.state.inputs:
        d.emit_for(None, None, ev.UserMessage(message=message))
    if d.state.queue:
        d.emit_for(d.state.queue[0].turn_id, None, ev.TurnStarted())
        _start_run(d)


def _start_run(d: Decision) -> None:
    d.emit_for(d.turn.id, d.world.new_id(), ev.RunStarted(trace=d.turn.trace))


def resume(d: Decision) -> None:
    d.emit_for(d.turn.id, None, ev.TurnResumed())
    _start_run(d)


def _apply_inputs(d: Decision) -> None:
    """Only between steps: a message must not part a call from its result."""
    for message in d.state.inputs:
        d.emit(ev.UserMessage(message=message))


def _reason(d: Decision) -> None:
    _apply_inputs(d)
    current = d.world.workers and d.world.workers.current
    if not current or d.world.now < d.turn.backoff.until:
        return
    spent = d.turn.steps >= current.max_iterations or (
        current.max_tool_calls is not None and d.turn.tool_calls >= current.max_tool_calls
    )
    purpose: ev.Purpose = "SUMMARY" if spent else "REASONING"
    id, models = d.world.new_id(), current.models
    model = models[min(d.turn.backoff.fallback, len(models) - 1)] if models else None
    d.emit(
        ev.ModelDispatched(model_call_id=id, purpose=purpose, worker=current.worker, model=model)
    )


def _act(d: Decision) -> None:
    if not _can_act(d.turn):
        _end(d, ev.TurnSuspended, _suspense(d))
    elif current := d.world.workers and d.world.workers.current:
        for call in [call for call in _next_calls(d.turn) if call.backoff.until <= d.world.now]:
            if call.delegate:
                children.dispatch(d, call)
                continue
            use = call.use
            d.emit(
                ev.ToolDispatched(
                    tool_call_id=use.id, name=use.name, arguments=use.input, worker=current.worker
                )
            )


def _can_act(turn: Turn) -> bool:
    """Whether any call moves without a person."""
    return any(call.running for call in turn.calls) or any(_next_calls(turn))


def _next_calls(turn: Turn) -> Iterator[Call]:
    """A sequential call waits for those before it, and those after it wait for it.

    A child session does one call at a time.
    """
    taken: set[str] = set()
    for position, call in enumerate(turn.calls):
        handle = call.delegate and children.named_handle(call)
        child = f"{call.delegate.agent}/{handle}" if call.delegate and handle else ""
        if call.ready and not (call.sequential and position) and child not in taken:
            yield call
        if child:
            taken.add(child)
        if call.sequential:
            return


def _suspense(d: Decision) -> str:
    """Why the turn waits. Settling one request of several can change that."""
    kinds = {pending.kind for pending in d.state.pending}
    if "unknown_outcome" in kinds:
        return "UNKNOWN_OUTCOME"
    return "PERMISSION_ASKING" if "confirmation" in kinds else "TOOL_SUSPENDED"


def _stop(d: Decision) -> None:
    """A model call ends here and now. A running tool first has to say how it ended."""
    if d.turn.model:
        d.emit(ev.ModelEnded(model_call_id=d.turn.model.id, status="interrupted"))
    if any(call.running for call in d.turn.calls):
        return
    if d.turn.stopping == "interrupt":
        _end(d, ev.TurnInterrupted, "INTERRUPTED")
        return
    for call in d.turn.calls:
        resolve(d, call)
        external = call.request and call.request.kind == "external_execution"
        if external or (call.asking and call.idempotent):
            record_result(d, call, "cancelled", "The turn was cancelled before an answer came.")
        elif call.dispatched:
            text = "The turn was cancelled after this call started. It may have taken effect."
            record_result(d, call, "unknown", text)
        else:
            record_result(d, call, "cancelled", "The turn was cancelled before this call started.")
    _apply_inputs(d)
    _end(d, ev.TurnCancelled, "CANCELLED")


def fail(d: Decision, model: ModelCall, error: str, reason: str = "ERROR") -> None:
    d.emit(ev.ModelEnded(model_call_id=model.id, status="failed"))
    # An accepted steer still reaches the model, ahead of the next turn's message.
    _apply_inputs(d)
    _end(d, ev.TurnFailed, reason, error)


def _end(d: Decision, ending: type[ev.TurnStopped], reason: str, error: str | None = None) -> None:
    if d.turn.status == "running":
        d.emit(ev.RunEnded(status=ending.status))
    d.emit(ending(reason=reason, reply_seq=d.turn.reply_seq, usage=d.turn.usage, error=error))


def _notice_lost_work(d: Decision) -> None:
    if (workers := d.world.workers) is None or (turn := d.state.open_turn) is None:
        return
    if (model := turn.model) and model.dispatch.worker not in workers.alive and not turn.stopping:
        if turn.losses + 1 < limits.MODEL_ATTEMPTS:
            d.emit(ev.ModelRetried(model_call_id=model.id, reason="The agent's process died."))
        else:
            times = limits.MODEL_ATTEMPTS
            fail(d, model, f"The agent's process died {times} times during one model call.")
    for call in turn.calls:
        if call.dispatch and call.dispatch.worker not in workers.alive:
            cut_off(d, call, "lost")


def _expire_approvals(d: Decision) -> None:
    for call in d.state.turn.calls if d.state.turn else ():
        if call.request and has_expired(d, call.request):
            resolve(d, call)
            deny(d, call, "expiry", "Nobody approved it in time.")


def has_expired(d: Decision, request: ev.Pending) -> bool:
    return request.expires_at is not None and request.expires_at <= d.world.now


def deny(d: Decision, call: Call, by: str, reason: str) -> None:
    d.emit(ev.ToolDecided(tool_call_id=call.use.id, approved=False, reason=reason, by=by))
    record_denial(d, call, f"This call was denied, so it did not run. {reason}")


def cut_off(d: Decision, call: Call, cause: ev.CutOffCause, detail: str | None = None) -> None:
    """An attempt ended without a result. Only an idempotent call gets another unasked."""
    d.emit(ev.ToolCutOff(tool_call_id=call.use.id, cause=cause, detail=detail))
    if call.asking:
        resolve(d, call)  # nothing is left to hear the answer
    elif call.request:
        return  # It is unknown already. What is new is that no late result will come.
    if cause == "unstarted":
        return
    [call] = [each for each in d.turn.calls if each.use.id == call.use.id]
    if not call.idempotent:
        ask(d, call, "unknown_outcome", f"{_sentence(detail)}{_DOUBTS[cause]}")
    elif (crashes := call.cutoffs.count("crashed")) >= limits.TOOL_CRASHES:
        text = f"The tool {call.use.name} killed its process {crashes} times, and was given up."
        record_result(d, call, "error", text)
    elif len(call.cutoffs) >= limits.TOOL_ATTEMPTS and not d.turn.stopping:
        # Isolation does not contain a tool that takes its whole machine down.
        text = f"The tool {call.use.name} was cut off {len(call.cutoffs)} times, and was given up."
        record_result(d, call, "error", text)


def _sentence(text: str | None) -> str:
    return f"{text.rstrip('. ')}. " if text else ""


def ask(
    d: Decision,
    call: Call,
    kind: ev.RequestKind,
    reason: str,
    expires_in: float | None = None,
    schema: dict[str, Any] | None = None,
) -> None:
    d.emit(
        ev.InteractionRequested(
            request_id=d.world.new_id(),
            kind=kind,
            call=call.use,
            reason=reason,
            expires_at=None if expires_in is None else d.after(expires_in),
            answer_schema=schema,
        )
    )


def resolve(d: Decision, call: Call) -> None:
    if call.request:
        d.emit(ev.InteractionResolved(request_id=call.request.request_id))
