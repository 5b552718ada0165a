"""Steering, stopping, answering and reconciling, on real Ray."""

import pytest

from perdure import InputError, StateError
from tests.runtime.observe import cards, types, wait_for_event
from tests.runtime.puppet import call, gate


def test_a_steer_during_the_last_reply_forces_one_more_step(chat, stage):
    turn = chat.submit(stage.script(["Draft", gate("go")], ["Revised"]))
    stage.wait_for("model")

    assert chat.steer("shorter").id == turn.id
    stage.open("go")

    assert turn.wait().text == "Revised"
    assert stage.last_context() == ["assistant: Draft", "user: shorter"]
    with pytest.raises(StateError, match="none to steer"):
        chat.steer("too late")


def test_messages_sent_during_a_tool_do_not_part_it_from_its_result(chat, stage):
    turn = chat.submit(stage.script([call("lookup", gate="go")]))
    stage.wait_for("lookup")
    chat.steer("guidance")
    chat.inject("a fact")
    stage.open("go")
    turn.wait()

    assert stage.last_context() == ["assistant: ", "tool: found", "user: guidance", "user: a fact"]


def test_an_interrupt_keeps_the_partial_text_and_parks_the_queue(chat, stage):
    turn = chat.submit(stage.script(["Half", gate("rest"), " and half"]))
    wait_for_event(chat, "model/chunk")

    assert chat.interrupt()
    assert turn.wait().status == "interrupted"
    parked = chat.submit("next")
    assert (parked.wait().reason, parked.wait().blocked_by) == ("PARKED", turn.id)

    stage.open("rest")
    assert chat.resume().wait().text == "Half and half"
    assert parked.wait().status == "completed"
    assert cards(chat)[:2] == [("interrupted", "Half"), ("completed", "Half and half")]


def test_an_interrupt_meant_for_an_earlier_run_is_refused(chat, stage):
    chat.submit(stage.script([gate("never")]))
    first_run = chat.snapshot().turns[0].run_id
    assert chat.interrupt(run_id=first_run)
    chat.resume()

    with pytest.raises(StateError, match="is over"):
        chat.interrupt(run_id=first_run)


def test_an_interrupted_idempotent_tool_runs_again_with_the_same_key(chat, stage):
    turn = chat.submit(stage.script([call("lookup", gate="go")]))
    stage.wait_for("lookup")
    chat.interrupt()
    assert turn.wait().pending == ()

    stage.open("go")

    assert chat.resume().wait().text == "Done"
    first, second = stage.ledger("lookup")
    assert first["key"] == second["key"]


@pytest.mark.parametrize("tool", ["charge", "transfer", "charge_alone"])
def test_an_unsafe_tool_that_outlasts_an_interrupt_is_unknown(chat, stage, tool):
    turn = chat.submit(stage.script([call(tool, gate="go")]))
    wait_for_event(chat, "tool/chunk")
    chat.interrupt()

    outcome = turn.wait()
    assert (outcome.status, outcome.pending[0].kind) == ("interrupted", "unknown_outcome")
    with pytest.raises(StateError, match="reconcile"):
        chat.resume()
    assert chat.reconcile(outcome.pending[0].call_id, result="checked").wait().text == "Done"
    assert stage.last_context()[-1] == "tool: checked"
    stage.open("go")


def test_a_tool_that_could_not_be_stopped_has_its_real_result_recorded(chat, stage):
    turn = chat.submit(stage.script([call("charge", gate="go")]))
    stage.wait_for("charge")
    chat.interrupt()
    assert turn.wait().pending

    stage.open("go")
    wait_for_event(chat, "tool/result")

    assert (chat.snapshot().status, chat.snapshot().pending) == ("interrupted", ())
    assert chat.resume().wait().text == "Done"
    assert (stage.last_context()[-1], len(stage.ledger("charge"))) == ("tool: charged", 1)


def test_cancel_never_reports_a_started_tool_as_not_run(chat, stage):
    turn = chat.submit(stage.script([call("charge", gate="go"), call("ask")]))
    stage.wait_for("charge")
    following = chat.submit("next")

    assert chat.cancel()

    assert (turn.wait().status, following.wait().status) == ("cancelled", "completed")
    assert cards(chat)[0] == (
        "unknown",
        "The turn was cancelled after this call started. It may have taken effect.",
    )
    stage.open("go")


def test_a_queued_turn_can_be_cancelled_alone(chat, stage):
    running = chat.submit(stage.script([gate("go"), "Kept"]))
    queued = chat.submit("dropped")

    assert queued.cancel()
    stage.open("go")

    assert (running.wait().text, queued.wait().status) == ("Kept", "cancelled")
    assert not queued.cancel()
    assert "dropped" not in chat.call("after").text


def test_each_answer_reaches_its_own_question_once(chat, stage):
    outcome = chat.call(stage.script([call("ask", question=each) for each in "abc"]))
    a, b, c = outcome.pending
    assert (outcome.status, b.call.input["question"]) == ("suspended", "b")
    assert chat.call("next").pending == outcome.pending

    assert chat.respond(c.request_id, {"n": 3}).wait().pending == (a, b)
    with pytest.raises(InputError, match="already settled"):
        chat.respond(c.request_id, "again")
    with pytest.raises(InputError, match="respond with an answer"):
        chat.reconcile(b.call_id, rerun=True)
    chat.respond(b.request_id, "two")

    assert chat.respond(a.request_id, "one").wait().turn_id == outcome.turn_id
    assert stage.last_context()[1:] == ["tool: one", "tool: two", 'tool: {"n":3}']
    assert types(chat).count("turn/resumed") == 1
