"""Questions and unknown outcomes: what only a person can settle."""

import pytest

from perdure.actors.errors import InputError, StateError
from tests.rules.story import Story, calling, safe, unsafe

RESUMED = ["turn/resumed", "run/start"]


def asking(*ids):
    story = calling(*map(safe, ids))
    for id in ids:
        story.asks(id)
    return story


def in_doubt(*ids):
    story = calling(*map(unsafe, ids))
    story.kill_worker()
    return story


def test_a_question_suspends_the_turn_and_its_answer_is_the_result():
    story = calling(safe("a"))

    assert story.asks("a", "Which city?") == ["interaction/requested", "run/end", "turn/suspended"]
    [request] = story.outcome.pending
    assert (story.outcome.reason, request.reason) == ("TOOL_SUSPENDED", "Which city?")

    answered = story.respond(request.request_id, "Oslo")
    assert answered == ["interaction/resolved", "tool/result", *RESUMED, "model/dispatch"]
    assert story.context[-1] == "a: Oslo"


def test_the_turn_suspends_only_when_its_other_calls_are_done():
    story = calling(safe("a"), safe("b"))

    assert story.asks("a") == ["interaction/requested"]
    assert story.returns("b") == ["tool/result", "run/end", "turn/suspended"]


def test_a_question_answered_while_other_calls_run_suspends_nothing():
    story = calling(safe("a"), safe("b"))
    story.asks("a")

    story.respond("a", "yes")

    assert story.returns("b") == ["tool/result", "model/dispatch"]


def test_answers_in_reverse_order_each_reach_their_own_call():
    story = asking("a", "b", "c")
    a, b, c = (each.request_id for each in story.state.pending)

    story.respond(c, "3")
    story.respond(b, "2")
    assert story.state.status == "suspended"
    with pytest.raises(
        InputError, match=f"already settled in this session of helper. Open requests: {a}"
    ):
        story.respond(b, "again")
    story.respond(a, "1")

    assert story.context[-3:] == ["a: 1", "b: 2", "c: 3"]
    assert len(story.payloads("tool/dispatch")) == 3


def test_a_question_outlives_the_process_that_asked_it():
    story = asking("a")

    assert story.kill_worker() == []
    assert story.pending == [("a", "external_execution")]


def test_resuming_does_not_skip_a_question():
    with pytest.raises(StateError, match="respond to it"):
        asking("a").resume()


def test_a_cancelled_question_takes_no_answer():
    story = asking("a")
    [request] = story.state.pending
    story.cancel()

    with pytest.raises(InputError, match="already settled"):
        story.respond(request.request_id, "yes")


def test_an_empty_session_has_nothing_to_answer():
    with pytest.raises(InputError, match="Open requests: none"):
        Story().respond("a", "yes")


def test_an_answer_does_not_undo_an_interrupt_that_is_under_way():
    story = calling(safe("a"), safe("b"))
    story.asks("a")
    story.interrupt()

    story.respond("a", "yes")
    story.returns("b")

    assert story.statuses == ["interrupted"]


@pytest.mark.parametrize(("decision", "state"), [("result", "success"), ("error", "error")])
def test_reconciling_records_what_a_person_found_and_goes_on(decision, state):
    story = in_doubt("a")

    events = story.reconcile("a", decision, "as the bank says", reason="I called them")

    assert events[:3] == ["recovery/applied", "interaction/resolved", "tool/result"]
    assert events[3:] == [*RESUMED, "model/dispatch"]
    assert (story.results, story.context[-1]) == ({"a": state}, "a: as the bank says")
    assert story.payloads("recovery/applied")[0].reason == "I called them"
    assert story.payloads("tool/result")[0].reconciled


def test_a_rerun_allows_one_more_attempt_and_no_more():
    story = in_doubt("a")

    assert story.reconcile("a", "rerun")[-3:] == [*RESUMED, "tool/dispatch"]
    # A worker refuses a `repeat` of a tool that is not idempotent.
    assert not story.tools["a"].repeat

    assert "tool/dispatch" not in story.kill_worker()
    assert story.pending == [("a", "unknown_outcome")]


def test_a_rerun_does_not_wait_for_the_other_unknown_calls():
    story = in_doubt("a", "b")

    story.reconcile("b", "rerun")
    assert list(story.tools) == ["b"]
    story.returns("b")

    assert (story.state.status, story.pending) == ("suspended", [("a", "unknown_outcome")])


def test_each_kind_of_request_takes_its_own_command():
    with pytest.raises(InputError, match="reconcile it"):
        in_doubt("a").respond("a", "yes")
    with pytest.raises(InputError, match="respond with an answer"):
        asking("a").reconcile("a", "rerun")


def test_a_running_call_cannot_be_reconciled():
    with pytest.raises(InputError, match="unknown or already settled"):
        calling(unsafe("a")).reconcile("a", "rerun")


def test_a_suspended_turn_says_what_it_still_waits_for():
    story = calling(unsafe("a"), safe("b"))
    story.asks("b")
    story.kill_worker()
    assert story.outcome.reason == "UNKNOWN_OUTCOME"

    story.reconcile("a", "result", "charged")

    assert (story.outcome.status, story.outcome.reason) == ("suspended", "TOOL_SUSPENDED")
