"""The session's state: the open turn, the queue, pending requests and token usage.

It holds only what is still open, so its size does not grow with history.
"""

from typing import Any, NamedTuple

from perdure.eventstore.events import Entry
from perdure.projections import events as ev
from perdure.projections.messages import INPUT_KIND, Message, ToolUse, Usage
from perdure.projections.transcript import WITH_MESSAGE

FINISHED = ("completed", "failed", "cancelled")
TITLE_CHARS = 80


class Dispatch(NamedTuple):
    """One attempt at a model or tool call."""

    seq: int
    worker: str
    chunks: int = 0


class ModelCall(NamedTuple):
    id: str
    purpose: ev.Purpose
    dispatch: Dispatch


class Call(NamedTuple):
    """A tool call that has no result yet."""

    use: ToolUse
    idempotent: bool
    dispatch: Dispatch | None = None
    request: ev.Pending | None = None
    cutoffs: tuple[ev.CutOffCause, ...] = ()
    dispatched: bool = False
    asked_at: int = 0  # the seq of `request`
    approved: bool = False
    edited: bool = False  # a person changed its arguments

    @property
    def ready(self) -> bool:
        return self.dispatch is None and self.request is None

    @property
    def running(self) -> bool:
        return self.dispatch is not None and self.request is None


class Turn(NamedTuple):
    id: str
    run_id: str | None = None
    status: ev.TurnStatus = "running"
    stopping: ev.StopIntent | None = None
    model: ModelCall | None = None
    calls: tuple[Call, ...] = ()
    steps: int = 0
    retries: int = 0  # of the current step
    answered: ev.Purpose | None = None  # the latest message is a reply that calls no tool
    reply_seq: int | None = None
    text: str = ""  # of that reply
    usage: Usage | None = None
    reason: str = ""
    error: str | None = None

    @property
    def finished(self) -> bool:
        return self.status in FINISHED


class Queued(NamedTuple):
    turn_id: str
    message: Message | None


class SessionState(NamedTuple):
    seq: int = 0
    user: str | None = None
    title: str = ""
    turn: Turn | None = None  # the latest that started
    queue: tuple[Queued, ...] = ()
    inputs: tuple[Message, ...] = ()  # accepted, and waiting for the gap between two steps
    usage: Usage = Usage()
    finished_at: int = 0  # the seq at which a started turn last finished
    messages: int = 0
    working_messages: int = 0  # a reply that calls tools counts once all their results are in

    @property
    def open_turn(self) -> Turn | None:
        return None if self.turn is None or self.turn.finished else self.turn

    @property
    def status(self) -> str:
        """The latest turn's status, or `idle` before the first."""
        return self.turn.status if self.turn else "idle"

    @property
    def pending(self) -> tuple[ev.Pending, ...]:
        calls = self.turn.calls if self.turn else ()
        return tuple(call.request for call in calls if call.request)

    @property
    def dispatches(self) -> list[Dispatch]:
        """The attempts whose outcome the log still waits for."""
        attempts = (self.turn.model, *self.turn.calls) if self.turn else ()
        return [each.dispatch for each in attempts if each and each.dispatch]

    @property
    def steered(self) -> bool:
        return any(message.metadata.get(INPUT_KIND) == "steer" for message in self.inputs)


def evolve(state: SessionState, entry: Entry) -> SessionState:
    """The state after one more event."""
    changes = _session_changes(state, entry)
    if (turn := state.turn) and turn.id == entry.turn_id:
        changes["turn"] = turn = _evolve_turn(turn, entry)
    if isinstance(entry.payload, WITH_MESSAGE):
        changes["messages"] = state.messages + 1
        if not (entry.payload.message.tool_calls or (turn and turn.calls)):
            changes["working_messages"] = state.messages + 1
    return state._replace(seq=entry.seq, **changes)


def _session_changes(state: SessionState, entry: Entry) -> dict[str, Any]:
    match entry.payload:
        case ev.SessionCreated(user=user):
            return {"user": user}
        case ev.InputReceived(kind="submit", message=message) if entry.turn_id:
            return {"queue": (*state.queue, Queued(entry.turn_id, message))}
        case ev.InputReceived(message=message):
            return {"inputs": (*state.inputs, message)}
        case ev.TurnStarted():
            turn_id, message = state.queue[0]
            inputs = (*state.inputs, message) if message else state.inputs
            return {"turn": Turn(turn_id), "queue": state.queue[1:], "inputs": inputs}
        case ev.UserMessage(message=message):
            title = state.title or " ".join(message.text.lstrip()[:TITLE_CHARS].split())
            return {"inputs": state.inputs[1:], "title": title}
        case ev.AssistantMessage(message=message) if message.usage:
            return {"usage": state.usage + message.usage}
        case ev.TurnStopped(status=status) if status in FINISHED:
            if state.turn and state.turn.id == entry.turn_id:
                return {"finished_at": entry.seq}
            return {"queue": tuple(each for each in state.queue if each.turn_id != entry.turn_id)}
    return {}


def _evolve_turn(turn: Turn, entry: Entry) -> Turn:
    match entry.payload:
        case ev.ModelChunk() if turn.model:
            return turn._replace(model=turn.model._replace(dispatch=_counted(turn.model.dispatch)))
        case ev.ModelDispatched(model_call_id=id, purpose=purpose, worker=worker):
            return turn._replace(model=ModelCall(id, purpose, Dispatch(entry.seq, worker)))
        case ev.AssistantMessage(message=message) if turn.model:
            return turn._replace(
                model=None,
                steps=turn.steps + 1,
                retries=0,
                answered=None if message.tool_calls else turn.model.purpose,
                reply_seq=entry.seq,
                text=message.text,
                usage=message.usage + (turn.usage or Usage()) if message.usage else turn.usage,
            )
        case ev.UserMessage():
            return turn._replace(answered=None)
        case ev.RunStarted():
            return turn._replace(run_id=entry.run_id, status="running", retries=0, error=None)
        case ev.ToolRequested(call=use, idempotent=idempotent):
            return turn._replace(calls=(*turn.calls, Call(use, idempotent)))
        case ev.ToolFinished(tool_call_id=id):
            return turn._replace(calls=tuple(call for call in turn.calls if call.use.id != id))
        case ev.TurnStopped(status=status, reason=reason, error=error):
            return turn._replace(status=status, stopping=None, reason=reason, error=error)
        case ev.ModelEnded():
            return turn._replace(model=None)
        case ev.ModelRetried():
            return turn._replace(model=None, retries=turn.retries + 1)
        case ev.StopRequested(intent=intent):
            return turn._replace(stopping=intent)
    if not turn.calls:
        return turn
    return turn._replace(calls=tuple(_evolve_call(call, entry) for call in turn.calls))


def _evolve_call(call: Call, entry: Entry) -> Call:
    match entry.payload:
        case ev.ToolDispatched(tool_call_id=call.use.id, worker=worker):
            return call._replace(dispatch=Dispatch(entry.seq, worker), dispatched=True)
        case ev.ToolDecided(tool_call_id=call.use.id, approved=approved, arguments=arguments):
            edited = arguments is not None
            use = call.use.model_copy(update={"input": arguments}) if edited else call.use
            return call._replace(use=use, approved=approved, edited=edited)
        case ev.ToolChunk(tool_call_id=call.use.id) if call.dispatch:
            return call._replace(dispatch=_counted(call.dispatch))
        case ev.ToolCutOff(tool_call_id=call.use.id, cause=cause):
            # An unsafe call that runs on keeps its dispatch, so that a late result can settle it.
            awaited = cause == "abandoned" and not call.idempotent
            return call._replace(
                dispatch=call.dispatch if awaited else None,
                cutoffs=(*call.cutoffs, cause),
                idempotent=call.idempotent and cause != "redeclared",
            )
        case ev.InteractionRequested(call=use, kind=kind) as asked if use.id == call.use.id:
            dispatch = call.dispatch if kind == "unknown_outcome" else None
            request = ev.Pending(**dict(asked))
            return call._replace(request=request, dispatch=dispatch, asked_at=entry.seq)
        case ev.InteractionResolved(request_id=id) if (
            call.request and call.request.request_id == id
        ):
            return call._replace(request=None, dispatch=None)
    return call


def _counted(dispatch: Dispatch) -> Dispatch:
    return dispatch._replace(chunks=dispatch.chunks + 1)
