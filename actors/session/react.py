"""The ReAct loop, as rules: what follows from a state without anyone asking."""

from perdure.actors import limits
from perdure.actors.session.decision import Decision
from perdure.projections import events as ev
from perdure.projections.messages import Message, ResultState, Text, ToolResult
from perdure.projections.state import Call, ModelCall

_DOUBTS: dict[ev.CutOffCause, str] = {
    "stopped": "The tool was stopped part-way. It may have taken effect.",
    "abandoned": "The tool could not be stopped and may still be running.",
    "lost": "The process died while the tool was running. It may have taken effect.",
    "crashed": "The tool's process died while it was running. It may have taken effect.",
    "redeclared": "The tool was cut off, and is no longer declared idempotent.",
}


def advance(d: Decision) -> None:
    _notice_lost_work(d)
    while True:
        seq = d.state.seq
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
        if not d.state.pending or any(call.ready for call in turn.calls):
            resume(d)
        elif turn.reason != _suspense(d):
            _end(d, ev.TurnSuspended, _suspense(d))
    elif turn.status == "interrupted" or turn.model:
        return
    elif turn.calls:
        _act(d)
    elif turn.answered and not d.state.steered:
        _end(d, ev.TurnCompleted, "MAX_ITERATIONS" if turn.answered == "SUMMARY" else "MODEL_STOP")
    else:
        _reason(d)


def _start_next_turn(d: Decision) -> None:
    for message in d.state.inputs:
        d.emit_for(None, None, ev.UserMessage(message=message))
    if d.state.queue:
        d.emit_for(d.state.queue[0].turn_id, None, ev.TurnStarted())
        _start_run(d)


def _start_run(d: Decision) -> None:
    d.emit_for(d.turn.id, d.world.new_id(), ev.RunStarted())


def resume(d: Decision) -> None:
    d.emit_for(d.turn.id, None, ev.TurnResumed())
    _start_run(d)


def _apply_inputs(d: Decision) -> None:
    """Only between steps: a message must not part a call from its result."""
    for message in d.state.inputs:
        d.emit(ev.UserMessage(message=message))


def _reason(d: Decision) -> None:
    _apply_inputs(d)
    if current := d.world.workers and d.world.workers.current:
        d.emit(
            ev.ModelDispatched(
                model_call_id=d.world.new_id(),
                purpose="REASONING" if d.turn.steps < current.max_iterations else "SUMMARY",
                worker=current.worker,
            )
        )


def _act(d: Decision) -> None:
    if all(call.request for call in d.turn.calls):
        _end(d, ev.TurnSuspended, _suspense(d))
    elif current := d.world.workers and d.world.workers.current:
        for use in [call.use for call in d.turn.calls if call.ready]:
            d.emit(
                ev.ToolDispatched(
                    tool_call_id=use.id, name=use.name, arguments=use.input, worker=current.worker
                )
            )


def _suspense(d: Decision) -> str:
    """Why the turn waits. Settling one request of several can change that."""
    unknown = any(pending.kind == "unknown_outcome" for pending in d.state.pending)
    return "UNKNOWN_OUTCOME" if unknown else "TOOL_SUSPENDED"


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
        if call.request and call.request.kind == "external_execution":
            record_result(d, call, "cancelled", "The turn was cancelled before an answer came.")
        elif call.dispatched:
            text = "The turn was cancelled after this call started. It may have taken effect."
            record_result(d, call, "unknown", text)
        else:
            record_result(d, call, "cancelled", "The turn was cancelled before this call started.")
    _apply_inputs(d)
    _end(d, ev.TurnCancelled, "CANCELLED")


def fail(d: Decision, model: ModelCall, error: str) -> None:
    d.emit(ev.ModelEnded(model_call_id=model.id, status="failed"))
    # An accepted steer still reaches the model, ahead of the next turn's message.
    _apply_inputs(d)
    _end(d, ev.TurnFailed, "ERROR", error)


def _end(d: Decision, ending: type[ev.TurnStopped], reason: str, error: str | None = None) -> None:
    if d.turn.status == "running":
        d.emit(ev.RunEnded(status=ending.status))
    d.emit(ending(reason=reason, reply_seq=d.turn.reply_seq, usage=d.turn.usage, error=error))


def _notice_lost_work(d: Decision) -> None:
    turn, workers = d.state.open_turn, d.world.workers
    if turn is None or workers is None:
        return
    if (model := turn.model) and model.dispatch.worker not in workers.alive and not turn.stopping:
        if turn.retries + 1 < limits.MODEL_ATTEMPTS:
            d.emit(ev.ModelRetried(model_call_id=model.id, reason="The agent's process died."))
        else:
            times = limits.MODEL_ATTEMPTS
            fail(d, model, f"The agent's process died {times} times during one model call.")
    for call in turn.calls:
        if call.dispatch and call.dispatch.worker not in workers.alive:
            cut_off(d, call, "lost")


def cut_off(d: Decision, call: Call, cause: ev.CutOffCause) -> None:
    """An attempt ended without a result. Only an idempotent call gets another unasked."""
    d.emit(ev.ToolCutOff(tool_call_id=call.use.id, cause=cause))
    if call.request:
        return  # It is unknown already. What is new is that no late result will come.
    [call] = [each for each in d.turn.calls if each.use.id == call.use.id]
    if not call.idempotent:
        ask(d, call, "unknown_outcome", _DOUBTS[cause])
    elif (crashes := call.cutoffs.count("crashed")) >= limits.TOOL_CRASHES:
        text = f"The tool {call.use.name} killed its process {crashes} times, and was given up."
        record_result(d, call, "error", text)
    elif len(call.cutoffs) >= limits.TOOL_ATTEMPTS and not d.turn.stopping:
        # Isolation does not contain a tool that takes its whole machine down.
        text = f"The tool {call.use.name} was cut off {len(call.cutoffs)} times, and was given up."
        record_result(d, call, "error", text)


def ask(d: Decision, call: Call, kind: ev.RequestKind, reason: str) -> None:
    request_id = d.world.new_id()
    d.emit(ev.InteractionRequested(request_id=request_id, kind=kind, call=call.use, reason=reason))


def resolve(d: Decision, call: Call) -> None:
    if call.request:
        d.emit(ev.InteractionResolved(request_id=call.request.request_id))


def record_result(
    d: Decision, call: Call, state: ResultState, text: str, reconciled: bool | None = None
) -> None:
    if call.edited:
        # The model's own message still holds the arguments that it chose.
        text = f"The user changed the arguments to {call.use.arguments}.\n{text}"
    result = ToolResult(id=call.use.id, name=call.use.name, output=(Text(text=text),), state=state)
    message = Message(id=d.world.new_id(), role="tool", content=(result,), timestamp=d.world.now)
    d.emit(ev.ToolFinished(tool_call_id=call.use.id, message=message, reconciled=reconciled))
