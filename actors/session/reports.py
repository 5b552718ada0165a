"""The events that record what a worker reports."""

from perdure.actors import effects as fx
from perdure.actors.session import children, react
from perdure.actors.session.decision import Decision
from perdure.actors.session.results import record_result
from perdure.projections import events as ev
from perdure.projections.messages import INPUT_KIND, Block, Message, Text, Thinking, ToolUse
from perdure.projections.state import Call, ModelCall


def hear(d: Decision, report: fx.Report) -> None:
    """A report counts only while its dispatch is open, so repeats and stragglers do nothing."""
    if (turn := d.state.open_turn) is None:
        return
    if turn.model and turn.model.dispatch.seq == report.dispatch_seq:
        _hear_model(d, turn.model, report.news)
    for call in turn.calls:
        if call.dispatch and call.dispatch.seq == report.dispatch_seq:
            _hear_tool(d, call, report.news)
        elif call.child and call.child.seq == report.dispatch_seq:
            assert isinstance(report.news, fx.ChildStands)
            children.hear(d, call, report.news)


def _hear_model(d: Decision, model: ModelCall, news: fx.News) -> None:
    match news:
        case fx.Streamed(model.dispatch.chunks as number, fragment):
            chunk = ev.Chunk(id=str(number), content=(_block(fragment),))
            d.emit(ev.ModelChunk(model_call_id=model.id, chunk=chunk))
        case fx.Prepared(model.dispatch.chunks, events):
            d.emit_all(events)
        case fx.Replied():
            _record_reply(d, model, news)
        case fx.Retry(error, seconds, fallback):
            d.emit(
                ev.ModelRetried(
                    model_call_id=model.id,
                    reason=error,
                    retry_at=d.after(seconds),
                    fallback=fallback,
                )
            )
        case fx.ModelFailed(error, reason):
            react.fail(d, model, error, reason)


def _block(fragment: fx.Fragment) -> Block:
    if fragment.call_id:
        return ToolUse(id=fragment.call_id, name=fragment.name, content=fragment.text)
    return Thinking(thinking=fragment.text) if fragment.thinking else Text(text=fragment.text)


def _record_reply(d: Decision, model: ModelCall, replied: fx.Replied) -> None:
    stamp = {"id": model.id, "name": d.world.agent, "timestamp": d.world.now}
    message = replied.message.model_copy(update=stamp)
    d.emit(ev.AssistantMessage(message=message, reason=replied.reason))
    d.emit_all(replied.events)
    for use, idempotent, sequential, _, delegate in replied.calls:
        d.emit(
            ev.ToolRequested(
                call=use, idempotent=idempotent, sequential=sequential or None, delegate=delegate
            )
        )
    for call, requested in zip(d.turn.calls, replied.calls, strict=True):
        if requested.ruling:
            _record_ruling(d, call, requested.ruling)
    if replied.hint is not None:
        hint = Message(
            id=d.world.new_id(),
            role="user",
            content=(Text(text=replied.hint),),
            metadata={INPUT_KIND: "hint"},
            timestamp=d.world.now,
        )
        d.emit(ev.InputReceived(kind="hint", message=hint))


def _record_ruling(d: Decision, call: Call, ruling: fx.Ruling) -> None:
    match ruling.behavior:
        case "allow":
            d.emit(ev.ToolDecided(tool_call_id=call.use.id, approved=True, by=ruling.by))
        case "deny":
            react.deny(d, call, ruling.by, ruling.reason)
        case "ask":
            react.ask(d, call, "confirmation", ruling.reason, ruling.expires_in)
        case "error":
            record_result(d, call, "error", ruling.reason)


def _hear_tool(d: Decision, call: Call, news: fx.News) -> None:
    assert call.dispatch is not None
    match news:
        case fx.Progressed(call.dispatch.chunks, notes):
            d.emit(ev.ToolChunk(tool_call_id=call.use.id, chunk=notes))
        case fx.Asked(call.dispatch.chunks, question, schema) if call.running or call.asking:
            react.resolve(d, call)  # it has given up on its earlier question
            react.ask(d, call, "question", question, schema=schema)
        case fx.Returned(state, text, media, events):
            react.resolve(d, call)
            d.emit_all(events)
            record_result(d, call, state, text, media)
        case fx.Retry(error, seconds) if call.idempotent:
            react.resolve(d, call)
            at = d.after(seconds)
            d.emit(ev.ToolRetried(tool_call_id=call.use.id, reason=error, retry_at=at))
        case fx.Retry(error):
            # New code calls it idempotent, but it was asked for as a call that is not.
            react.cut_off(d, call, "undetermined", error)
        case fx.Suspended(reason, kind, expires_in):
            react.resolve(d, call)
            as_before = call.approval_seconds if kind == "confirmation" else None
            react.ask(d, call, kind, reason, expires_in or as_before)
        case fx.CutOff(cause, detail) if call.running or call.asking or cause != "abandoned":
            react.cut_off(d, call, cause, detail)
