"""A workflow session's scope and open steps, as of one event."""

from collections.abc import Iterator

from pydantic_core import from_json

from perdure.actors.agent.capabilities import Bundle, reducers_of
from perdure.eventstore.store import EventStore, LogInfo
from perdure.projections import events as ev
from perdure.projections.replay import replay
from perdure.projections.state import Call
from perdure.server.schemas import OpenStep, WorkflowState
from perdure.teams.engine import Frame
from perdure.teams.scope import Scope
from perdure.teams.workflow import Workflow


async def read_workflow(
    store: EventStore, log: LogInfo | None, workflow: Workflow, last: int | None
) -> WorkflowState:
    # Not `session.state`, which would stop at another event than the steps do.
    bundle = Bundle(workflow.scope)
    reducers = reducers_of(bundle)
    states = reducers.initial()
    if log:
        types = {ev.CUSTOM + each.event.type for each in bundle.reducers}
        async for record in store.scan(log.id, after=0, through=log.head, types=types):
            if isinstance(event := ev.decode(record).payload, ev.Custom):
                reducers.apply(states, event)
    scope: Scope = states[bundle.name]
    finished = len(scope.invocations)
    if last is not None:
        scope.invocations = scope.invocations[max(finished - last, 0) :]
        scope.context = scope.context[max(len(scope.context) - last, 0) :]
    return WorkflowState(
        seq=log.head if log else 0,
        scope=from_json(scope.to_json()),
        finished=finished,
        steps=await _open_steps(store, log, scope) if log else (),
    )


async def _open_steps(store: EventStore, log: LogInfo, scope: Scope) -> tuple[OpenStep, ...]:
    state, _ = await replay(store, log.id, log.head)
    turn, progress = state.open_turn, scope._progress
    if not (turn and turn.calls and progress and progress["turn"] == turn.id):
        return ()
    replies = await store.read(
        log.id, through=log.head, limit=1, backward=True, types=[ev.AssistantMessage.type]
    )
    reply = ev.decode(replies[0]).payload if replies else None
    if not isinstance(reply, ev.AssistantMessage):  # it was deleted just now
        return ()
    unfinished = {call.use.id: call for call in turn.calls}
    # A round makes one call for each waiting step, in this order.
    paths = _waiting(Frame.model_validate(progress["frame"]), ())
    return tuple(
        OpenStep(step=path[-1], within=path[:-1], call_id=use.id, status=_status(call))
        for path, use in zip(paths, reply.message.tool_calls, strict=False)
        if (call := unfinished.get(use.id))
    )


def _waiting(frame: Frame, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if not (frame.done or frame.inner):
        yield (*above, frame.name)
    for inner in frame.inner:
        yield from _waiting(inner, (*above, frame.name))


def _status(call: Call) -> str:
    if call.child:
        return call.child.status
    return "suspended" if call.request else "running" if call.running else "requested"
