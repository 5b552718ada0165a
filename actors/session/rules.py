"""The session as a pure state machine: `decide` gives events, `effects` what should be running.

An input adds the events that record it; `advance` then adds whatever follows. Recovery has no
path of its own: it is noted in the log, and `advance` goes on from the state that replay gave.
"""

from perdure.actors import limits
from perdure.actors.effects import CallModel, Effect, Report, RunTool
from perdure.actors.session import commands as cmd
from perdure.actors.session import obeying, react, reports
from perdure.actors.session.decision import Decision, World
from perdure.projections import events as ev
from perdure.projections.state import SessionState


def decide(
    state: SessionState, input: cmd.Request | Report | cmd.Activated | None, world: World
) -> Decision:
    """Raises `InputError` or `StateError` for a command that does not fit."""
    decision = Decision(state, world)
    if isinstance(input, Report):
        reports.hear(decision, input)
    elif isinstance(input, cmd.Activated):
        if state.status == "running":
            decision.emit(ev.RunRecovered())
    elif input is not None:
        obeying.obey(decision, input)
    react.advance(decision)
    return decision


def effects(state: SessionState) -> list[Effect]:
    """Every committed dispatch whose outcome is not committed yet."""
    if (turn := state.open_turn) is None:
        return []
    if model := turn.model:
        return [
            CallModel(
                model.dispatch,
                model.id,
                model.purpose,
                turn.id,
                turn.run_id,
                steps=turn.steps,
                tool_calls=turn.tool_calls,
                repairs=turn.repairs,
                tokens=turn.usage.total_tokens if turn.usage else 0,
                backoff=turn.backoff,
                output_schema=turn.output_schema,
                retrying=turn.retrying,
            )
        ]
    return [
        RunTool(
            call.dispatch,
            call.use,
            turn.id,
            repeat=call.idempotent and bool(call.cutoffs or call.backoff.failures or call.answers),
            isolate=call.cutoffs.count("lost") >= limits.LOSSES_BEFORE_ISOLATION,
            stop=not call.asking and (turn.stopping is not None or not call.running),
            abandoned=not (call.running or call.asking),
            approved=call.approved,
            edited=call.edited,
            failures=call.backoff.failures,
            answers=call.answers,
        )
        for call in turn.calls
        if call.dispatch
    ]


def has_work(state: SessionState) -> bool:
    """A stopped turn has some too, while a tool, even a descendant's, may yet report."""
    if (turn := state.turn) is None:
        return False
    return turn.status == "running" or any(
        call.dispatch or call.running or (call.child and call.child.awaits_tool)
        for call in turn.calls
    )


def wake_at(state: SessionState) -> int | None:
    """When it needs an actor unasked. Open work has 0, so no clock that is set back delays it."""
    return 0 if has_work(state) else deadline(state, after=0)


def deadline(state: SessionState, after: int) -> int | None:
    """The next time at which the rules have something to do unasked."""
    if (turn := state.open_turn) is None:
        return None
    times = [pending.expires_at or 0 for pending in state.pending]
    if turn.status == "running":
        times += [turn.backoff.until, *(call.backoff.until for call in turn.calls)]
    return min((time for time in times if time > after), default=None)


def media_keys(inputs: list[cmd.Request | Report | cmd.Activated]) -> list[str]:
    """What must be looked up for `World.stored_media`."""
    brought: list[object] = []
    for each in inputs:
        if isinstance(each, Report):
            brought += getattr(each.news, "events", ())
        elif isinstance(each, cmd.Request):
            brought += getattr(each.command, "media", ())
    return [ev.media_key(each.id) for each in brought if isinstance(each, ev.MediaStored)]
