"""Each mutant breaks one safeguard, and the simulation must say which promise that broke."""

import secrets

import pytest

from perdure import nesting
from perdure.actors.agent import worker
from perdure.actors.session import child_orders, children, live, obeying, react
from perdure.actors.session.commands import Receipt
from perdure.actors.session.live import LiveSession
from perdure.actors.supervisor.erasing import Eraser
from perdure.projections import events as ev
from perdure.projections.family import ChildReported
from perdure.projections.messages import Usage
from perdure.projections.transcript import WorkingContext
from perdure.teams import engine, steps
from tests.simulation.history import FAMILY_SEEDS, TEAM_SEEDS, History
from tests.simulation.store import SimulatedStore

SEEDS = range(300)  # the search ends at the first that catches it


def before_the_commit(patch, do):
    commit = LiveSession._commit

    async def hasty(session, draft):
        do(session, draft.state, draft.records)
        await commit(session, draft)

    patch(LiveSession, "_commit", hasty)


def remove_the_stores_fence(patch):
    patch(SimulatedStore, "check_fence", lambda *_: None)


def obey_late_orders(patch):
    async def always(*_):
        return True

    def take_any(self, desk, order, take=worker.AgentWorker._take):
        take(self, desk, order if order.effects else order._replace(epoch=0, head=0))

    patch(worker.AgentWorker, "_is_current", always)
    patch(worker.AgentWorker, "_take", take_any)


def act_before_the_commit(patch):
    def act(session, state, records):
        session._orders.place(state, [*session._recent, *records])

    before_the_commit(patch, act)


def answer_before_the_commit(patch):
    def answer(session, state, records):
        for request, future in session._asked:
            for record in records:
                if record.key == ev.request_key(request.id) and not future.done():
                    future.set_result(Receipt(session.fence.log_id, record.seq, record.turn_id))

    before_the_commit(patch, answer)


def show_before_the_commit(patch):
    watch = LiveSession.watch

    async def peek(session, after, turn_id):
        update = await watch(session, after, turn_id)
        ahead = [each for each in getattr(session, "ahead", ()) if each.seq > update.head]
        return update._replace(records=(*update.records, *ahead)) if update.records else update

    before_the_commit(patch, lambda session, _, records: setattr(session, "ahead", records))
    patch(LiveSession, "watch", peek)


def drop_deduplication(patch):
    async def find_nothing(_, keys):
        return {}

    patch(LiveSession, "_find_all", find_nothing)


def rerun_an_unsafe_tool(patch):
    def never_doubt(d, call, kind, *rest, ask=react.ask, **more):
        if kind != "unknown_outcome":
            ask(d, call, kind, *rest, **more)

    patch(react, "ask", never_doubt)


def take_a_denial_for_an_approval(patch):
    judge = obeying._judge
    patch(
        obeying, "_judge", lambda d, call, verdict: judge(d, call, verdict._replace(approved=True))
    )


def resume_on_any_message(patch):
    def say(d, command, say=obeying._say):
        say(d, command)
        if d.state.status == "interrupted" and not d.state.pending:
            react.resume(d)

    patch(obeying, "_say", say)


def forget_to_wake(patch):
    patch(live, "Summary", lambda *fields, whole=live.Summary: whole(*fields[:-1]))


def leave_the_queue_out_of_checkpoints(patch):
    save = live.to_checkpoint
    patch(live, "to_checkpoint", lambda state: save(state._replace(queue=())))


def leave_a_result_out_of_the_context(patch):
    def apply(context, entry, apply=WorkingContext.apply):
        apply(context, entry)
        if [each.role for each in context.messages[-2:]] == ["tool", "tool"]:
            context.messages.pop()

    patch(WorkingContext, "apply", apply)


def forget_to_stop_the_children(patch):
    def order(d, call, intent, order=children._order, **answer):
        if intent == "interrupt":
            d.emit(ChildReported(tool_call_id=call.use.id, status="interrupted"))
        else:
            order(d, call, intent, **answer)

    patch(children, "_order", order)


def send_a_child_new_request_ids(patch):
    patch(child_orders, "order_id", lambda *_: secrets.token_hex(8))


def drop_a_childs_usage(patch):
    def finish(d, call, outcome, finish=children._finish):
        finish(d, call, outcome.model_copy(update={"usage": Usage()}))

    patch(children, "_finish", finish)


def show_a_childs_request_under_another_id(patch):
    def show(d, call, waiting, show=children._show):
        show(d, call, [each.model_copy(update={"request_id": each.call.id}) for each in waiting])

    patch(children, "_show", show)


def spare_the_children_of_a_deleted_session(patch):
    patch(Eraser, "_erase_children", lambda self, key, log_id, _: self._pool.discard(key, log_id))


def resume_a_stream_from_each_childs_start(patch):
    def positions_in(cursor, positions_in=nesting.positions_in):
        return dict.fromkeys(positions_in(cursor), 0)

    patch(nesting, "positions_in", positions_in)


def forget_a_workflows_position(patch):
    run = engine.Round.run

    def anew(round, flow, frame, input):
        return run(round, flow, None if frame and frame.position == "Loop" else frame, input)

    patch(engine.Round, "run", anew)


def tell_a_member_the_latest_first(patch):
    unseen = steps.unseen
    patch(steps, "unseen", lambda *given: unseen(*given)[::-1])


MUTANTS = {
    remove_the_stores_fence: "promise 3: a replaced writer appended",
    obey_late_orders: "promise 6: the model was called with no such dispatch",
    act_before_the_commit: "promise 3: a tool ran with no committed dispatch",
    answer_before_the_commit: "was acknowledged and is not in the store",
    show_before_the_commit: "promise 2: an event was shown before its commit",
    drop_deduplication: "landed twice",
    rerun_an_unsafe_tool: "promise 4: an unsafe tool ran again unasked",
    take_a_denial_for_an_approval: "promise 1: tool/decision",
    resume_on_any_message: "promise 5: an interrupted turn went on unasked",
    forget_to_wake: "never came to rest",
    leave_the_queue_out_of_checkpoints: "a checkpoint differs from full replay",
    leave_a_result_out_of_the_context: "promise 7",
}
FAMILY_MUTANTS = {
    forget_to_stop_the_children: "an interrupt left a child running",
    send_a_child_new_request_ids: "a child obeyed what its parent had not committed",
    drop_a_childs_usage: "usage does not add up",
    show_a_childs_request_under_another_id: "a parent does not show what its child waits for",
    spare_the_children_of_a_deleted_session: "a deleted session left a child behind",
    resume_a_stream_from_each_childs_start: "promise 2: a follower met a repeat",
}
TEAM_MUTANTS = {
    forget_a_workflows_position: "ran again",
    tell_a_member_the_latest_first: "did not observe each message once and in order",
}


@pytest.mark.parametrize("mutate", MUTANTS, ids=lambda mutate: mutate.__name__)
def test_the_simulation_catches_a_mutant(mutate, monkeypatch):
    mutate(monkeypatch.setattr)

    assert any(MUTANTS[mutate] in problem for seed in SEEDS for problem in History(seed).run())


@pytest.mark.parametrize("mutate", FAMILY_MUTANTS, ids=lambda mutate: mutate.__name__)
def test_the_histories_with_children_catch_a_mutant(mutate, monkeypatch):
    mutate(monkeypatch.setattr)

    problems = (problem for seed in FAMILY_SEEDS for problem in History(seed).run())
    assert any(FAMILY_MUTANTS[mutate] in problem for problem in problems)


@pytest.mark.parametrize("mutate", TEAM_MUTANTS, ids=lambda mutate: mutate.__name__)
def test_the_histories_of_teams_catch_a_mutant(mutate, monkeypatch):
    mutate(monkeypatch.setattr)

    problems = (problem for seed in TEAM_SEEDS[:300] for problem in History(seed).run())
    assert any(TEAM_MUTANTS[mutate] in problem for problem in problems)
