"""The session's state: the open turn, the queue, pending requests and token usage.

It holds only what is still open, so its size does not grow with history.
"""

from typing import Any, NamedTuple

from perdure.eventstore.events import Entry
from perdure.projections import events as ev
from perdure.projections import family
from perdure.projections.messages import Message, ToolUse, Usage
from perdure.projections.permissions import Rule
from perdure.projections.transcript import WITH_MESSAGE, added_by

FINISHED = ("completed", "failed", "cancelled")
TITLE_CHARS = 80

# The commonest events, which need not be tried against each case of `_session_changes`.
_WITHIN_A_TURN = {
    ev.ModelChunk,
    ev.ModelDispatched,
    ev.AssistantMessage,
    ev.RunStarted,
    ev.RunEnded,
}
_WITHIN_A_TURN |= {ev.ToolRequested, ev.ToolDispatched, ev.ToolChunk, ev.ToolFinished}


class Dispatch(NamedTuple):
    """One attempt at a model or tool call."""

    seq: int
    worker: str
    chunks: int = 0


class Backoff(NamedTuple):
    """Where a step or a call stands after attempts that failed."""

    failures: int = 0
    until: int = 0
    fallback: int = 0  # the model in use; 0 is the agent's own


class CustomKind(NamedTuple):
    name: str
    version: int
    required: bool


class ModelCall(NamedTuple):
    id: str
    purpose: ev.Purpose
    dispatch: Dispatch
    name: str | None = None
    at: int = 0
    streaming: bool = False


class Child(NamedTuple):
    """A child session's turn, as its parent knows it."""

    seq: int
    session_id: str
    latest: int  # the seq of the last order, or else of the dispatch
    status: family.ChildStatus = "running"
    orders: tuple[tuple[int, family.ChildOrdered], ...] = ()  # that it has not answered yet
    requests: tuple[tuple[int, ev.Pending], ...] = ()  # each with the seq that shows it here
    awaits_tool: bool = False

    @property
    def intent(self) -> family.Intent | None:
        return self.orders[-1][1].intent if self.orders else None


class Call(NamedTuple):
    """A tool call that has no result yet."""

    use: ToolUse
    idempotent: bool
    dispatch: Dispatch | None = None
    request: ev.Pending | None = None
    cutoffs: tuple[ev.CutOffCause, ...] = ()
    dispatched: bool = False  # and so it may have taken effect
    asked_at: int = 0  # the seq of `request`
    approved: bool = False  # by a person
    edited: bool = False  # a person changed its arguments
    approval_seconds: float | None = None  # how long its latest approval could wait
    sequential: bool = False
    backoff: Backoff = Backoff()
    answers: tuple[tuple[str, str], ...] = ()  # each with its question
    at: int = 0  # of its latest dispatch
    delegate: family.Delegate | None = None
    child: Child | None = None

    @property
    def ready(self) -> bool:
        return self.dispatch is None and self.request is None and self.child is None

    @property
    def running(self) -> bool:
        if self.child:
            return self.child.status == "running"
        return self.dispatch is not None and self.request is None

    @property
    def requests(self) -> tuple[tuple[int, ev.Pending], ...]:
        """Its own or its child's, each with its seq."""
        if self.child:
            return self.child.requests
        return ((self.asked_at, self.request),) if self.request else ()

    @property
    def asking(self) -> bool:
        return self.request is not None and self.request.kind == "question"


class Turn(NamedTuple):
    id: str
    run_id: str | None = None
    status: ev.TurnStatus = "running"
    stopping: ev.StopIntent | None = None
    model: ModelCall | None = None
    calls: tuple[Call, ...] = ()
    steps: int = 0
    tool_calls: int = 0
    repairs: int = 0  # replies of this run that were sent back
    losses: int = 0  # of the agent's process, in the current step
    backoff: Backoff = Backoff()
    output_schema: dict[str, Any] | None = None
    answered: str | None = None  # why the latest message is a reply that calls no tool
    reply_seq: int | None = None
    text: str = ""  # of that reply
    usage: Usage | None = None
    reason: str = ""
    error: str | None = None
    trace: ev.Trace | None = None
    run_at: int = 0
    retrying: bool = False  # it failed at this step, and a person resumed it


class Queued(NamedTuple):
    turn_id: str
    message: Message | None
    output_schema: dict[str, Any] | None = None
    trace: ev.Trace | None = None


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
    added_by_hooks: int = 0  # messages; less those that they removed
    rules: tuple[Rule, ...] = ()
    custom_kinds: tuple[CustomKind, ...] = ()
    parent: family.Parent | None = None
    compacted_at: int = 0  # the seq of the latest `context/compacted`

    @property
    def depth(self) -> int:
        return self.parent.depth if self.parent else 0

    @property
    def open_turn(self) -> Turn | None:
        return None if (turn := self.turn) is None or turn.status in FINISHED else turn

    @property
    def status(self) -> str:
        """The latest turn's status, or `idle` before the first."""
        return self.turn.status if self.turn else "idle"

    @property
    def pending(self) -> tuple[ev.Pending, ...]:
        calls = self.turn.calls if self.turn else ()
        return tuple(request for call in calls for _, request in call.requests)

    @property
    def dispatches(self) -> list[Dispatch]:
        """The attempts whose outcome the log still waits for."""
        attempts = (self.turn.model, *self.turn.calls) if self.turn else ()
        return [each.dispatch for each in attempts if each and each.dispatch]

    @property
    def steered(self) -> bool:
        return any(each.input_kind in ("steer", "hint") for each in self.inputs)


def evolve(state: SessionState, entry: Entry) -> SessionState:
    """The state after one more event."""
    changes = {} if type(entry.payload) in _WITHIN_A_TURN else _session_changes(state, entry)
    if (turn := state.turn) and turn.id == entry.turn_id:
        changes["turn"] = turn = _evolve_turn(turn, entry)
    if isinstance(entry.payload, WITH_MESSAGE):
        changes["messages"] = state.messages + 1
        if usage := entry.payload.message.usage:  # a result has its child's
            changes["usage"] = state.usage + usage
        if not (entry.payload.message.tool_calls or (turn and turn.calls)):
            changes["working_messages"] = state.messages + 1 + state.added_by_hooks
    return state._replace(seq=entry.seq, **changes)


def _session_changes(state: SessionState, entry: Entry) -> dict[str, Any]:
    match entry.payload:
        case ev.SessionCreated(user=user, parent=parent):
            return {"user": user, "parent": parent}
        case ev.InputReceived(kind="submit") as given if entry.turn_id:
            queued = Queued(entry.turn_id, given.message, given.output_schema, given.trace)
            return {"queue": (*state.queue, queued)}
        case ev.InputReceived(message=message):
            return {"inputs": (*state.inputs, message)}
        case ev.TurnStarted():
            turn_id, message, schema, trace = state.queue[0]
            inputs = (*state.inputs, message) if message else state.inputs
            turn = Turn(turn_id, output_schema=schema, trace=trace)
            return {"turn": turn, "queue": state.queue[1:], "inputs": inputs}
        case ev.UserMessage(message=message):
            start = message.text.lstrip()[:TITLE_CHARS].replace("\0", " ")  # PostgreSQL holds none
            title = state.title or " ".join(start.split())
            return {"inputs": state.inputs[1:], "title": title}
        case ev.TurnStopped(status=status) if status in FINISHED:
            if state.turn and state.turn.id == entry.turn_id:
                return {"finished_at": entry.seq}
            return {"queue": tuple(each for each in state.queue if each.turn_id != entry.turn_id)}
        case ev.ToolDecided(rules=rules) if rules:
            return {"rules": (*(each for each in state.rules if each not in rules), *rules)}
        case ev.HookDecided() as decided if added := added_by(decided):
            return _with_added(state, added)
        case ev.ContextCompacted() as compacted:
            return _with_added(state, added_by(compacted)) | {"compacted_at": entry.seq}
        case ev.ModelConsulted(usage=Usage() as usage):
            return {"usage": state.usage + usage}
        case ev.Custom(name=name, data_version=version, required=required):
            if (kind := CustomKind(name, version, required)) not in state.custom_kinds:
                return {"custom_kinds": (*state.custom_kinds, kind)}
    return {}


def _with_added(state: SessionState, messages: int) -> dict[str, Any]:
    return {
        "added_by_hooks": state.added_by_hooks + messages,
        "working_messages": state.working_messages + messages,
    }


def _evolve_turn(turn: Turn, entry: Entry) -> Turn:
    match entry.payload:
        case ev.ModelChunk() | ev.HookDecided() if turn.model:
            streaming = turn.model.streaming or isinstance(entry.payload, ev.ModelChunk)
            dispatch = _counted(turn.model.dispatch)
            return turn._replace(model=turn.model._replace(dispatch=dispatch, streaming=streaming))
        case ev.ModelDispatched(model_call_id=id, purpose=purpose, worker=worker, model=name):
            dispatch = Dispatch(entry.seq, worker)
            return turn._replace(model=ModelCall(id, purpose, dispatch, name, entry.at))
        case ev.AssistantMessage(message=message, reason=reason):
            return turn._replace(
                model=None,
                steps=turn.steps + 1,
                repairs=turn.repairs + (reason == "REPAIR"),
                losses=0,
                backoff=Backoff(fallback=turn.backoff.fallback),
                answered=None if message.tool_calls else reason or "MODEL_STOP",
                reply_seq=entry.seq,
                text=message.text,
                usage=_with_usage_of(message, turn),
                retrying=False,
            )
        case ev.UserMessage():
            return turn._replace(answered=None)
        case ev.RunStarted():
            afresh: Any = {"repairs": 0, "losses": 0, "backoff": Backoff(), "error": None}
            afresh["retrying"] = turn.retrying or turn.status == "failed"
            return turn._replace(run_id=entry.run_id, run_at=entry.at, status="running", **afresh)
        case ev.ToolRequested(call=use, sequential=sequential, delegate=delegate) as asked:
            call = Call(use, asked.idempotent, sequential=bool(sequential), delegate=delegate)
            return turn._replace(calls=(*turn.calls, call), tool_calls=turn.tool_calls + 1)
        case ev.ToolFinished(tool_call_id=id, message=message):
            calls = tuple([call for call in turn.calls if call.use.id != id])
            return turn._replace(calls=calls, usage=_with_usage_of(message, turn))
        case ev.TurnStopped(status=status, reason=reason, error=error):
            return turn._replace(status=status, stopping=None, reason=reason, error=error)
        case ev.ModelEnded():
            return turn._replace(model=None)
        case ev.ModelRetried(retry_at=int(until), fallback=int(fallback)):
            return turn._replace(model=None, backoff=Backoff(0, until, fallback))
        case ev.ModelRetried(retry_at=int(until)):
            return turn._replace(model=None, backoff=_failed(turn.backoff, until))
        case ev.ModelRetried():
            return turn._replace(model=None, losses=turn.losses + 1)
        case ev.ModelConsulted() as consulted:
            return turn._replace(usage=_with_usage_of(consulted, turn))
        case ev.StopRequested(intent=intent):
            return turn._replace(stopping=intent)
    if not turn.calls:
        return turn
    about = vars(entry.payload).get("tool_call_id")
    evolved = [_evolve_call(c, entry) if about in (None, c.use.id) else c for c in turn.calls]
    return turn._replace(calls=tuple(evolved))


def _with_usage_of(spender: Message | ev.ModelConsulted, turn: Turn) -> Usage | None:
    return spender.usage + (turn.usage or Usage()) if spender.usage else turn.usage


def _evolve_child(child: Child, call_id: str, entry: Entry) -> Child:
    match entry.payload:
        case family.ChildOrdered() as order:
            orders = (*child.orders, (entry.seq, order))
            return child._replace(latest=entry.seq, status="running", orders=orders)
        case family.ChildReported(status=status, awaits_tool=awaits):
            return child._replace(status=status, orders=(), awaits_tool=bool(awaits))
        case ev.InteractionRequested(via=via) as asked if via == call_id:
            shown = (entry.seq, ev.Pending(**dict(asked)))
            return child._replace(requests=(*child.requests, shown))
        case ev.InteractionResolved(request_id=id) if child.requests:
            left = tuple(each for each in child.requests if each[1].request_id != id)
            return child._replace(requests=left)
    return child


def _evolve_call(call: Call, entry: Entry) -> Call:
    if call.child:
        child = _evolve_child(call.child, call.use.id, entry)
        return call if child is call.child else call._replace(child=child)
    match entry.payload:
        case family.ChildDispatched(session_id=id):
            return call._replace(child=Child(entry.seq, id, entry.seq), dispatched=True)
        case ev.ToolDispatched(tool_call_id=call.use.id, worker=worker):
            return call._replace(dispatch=Dispatch(entry.seq, worker), dispatched=True, at=entry.at)
        case ev.ToolDecided(
            tool_call_id=call.use.id, approved=approved, arguments=arguments, by=None
        ):
            edited = arguments is not None
            use = call.use.model_copy(update={"input": arguments}) if edited else call.use
            return call._replace(use=use, approved=approved, edited=edited or call.edited)
        case ev.ToolChunk(tool_call_id=call.use.id) if call.dispatch:
            return call._replace(dispatch=_counted(call.dispatch))
        case ev.ToolAnswered(tool_call_id=call.use.id, question=question, answer=answer):
            return call._replace(answers=(*call.answers, (question, answer)))
        case ev.ToolRetried(tool_call_id=call.use.id, retry_at=until):
            return call._replace(dispatch=None, backoff=_failed(call.backoff, until))
        case ev.ToolCutOff(tool_call_id=call.use.id, cause=cause):
            # An unsafe call that runs on keeps its dispatch, so that a late result can settle it.
            awaited = cause == "abandoned" and not call.idempotent
            return call._replace(
                dispatch=call.dispatch if awaited else None,
                cutoffs=call.cutoffs if cause == "unstarted" else (*call.cutoffs, cause),
                idempotent=call.idempotent and cause != "redeclared",
            )
        case ev.InteractionRequested(call=use, kind=kind, via=None) as asked if (
            use.id == call.use.id
        ):
            dispatch = call.dispatch if kind == "unknown_outcome" else None
            if kind == "question" and call.dispatch and not call.idempotent:
                # It cannot be started again with the answer, so it waits where it is.
                dispatch = _counted(call.dispatch)
            if kind == "confirmation":  # so the attempt that asks, if one does, has not begun
                call = call._replace(
                    dispatched=bool(call.cutoffs or call.backoff.failures or call.answers),
                    approval_seconds=asked.expires_at and (asked.expires_at - entry.at) / 1000,
                )
            request = ev.Pending(**dict(asked))
            return call._replace(request=request, dispatch=dispatch, asked_at=entry.seq)
        case ev.InteractionResolved(request_id=id) if (
            call.request and call.request.request_id == id
        ):
            return call._replace(request=None, dispatch=call.dispatch if call.asking else None)
    return call


def _failed(backoff: Backoff, until: int) -> Backoff:
    return backoff._replace(failures=backoff.failures + 1, until=until)


def _counted(dispatch: Dispatch) -> Dispatch:
    return dispatch._replace(chunks=dispatch.chunks + 1)
