"""Interrupting, resuming and cancelling."""

import pytest

from perdure.actors.effects import Returned
from perdure.actors.errors import InputError, StateError, StillStoppingError
from tests.rules.story import Story, calling, replied, safe, unsafe

INTERRUPTED = ["run/end", "turn/interrupted"]


def before_its_tool_starts():
    story = Story()
    story.submit("go")
    story.set_workers(story.workers._replace(current=None))
    story.reply("", unsafe("a"))
    return story


def test_an_interrupt_ends_the_model_call_at_once():
    story = Story()
    story.submit("hi")
    story.stream("Hel")
    model = story.model

    assert story.interrupt() == ["run/stop_requested", "model/end", *INTERRUPTED]

    assert story.effects == []
    assert story.report(model, replied("Hello")) == []
    assert story.context == ["user: hi"]


def test_resuming_starts_a_new_run_of_the_same_turn():
    story = Story()
    story.submit("hi")
    before = story.state.turn
    story.interrupt()

    assert story.resume() == ["turn/resumed", "run/start", "model/dispatch"]

    assert story.state.turn.id == before.id
    assert story.state.turn.run_id != before.run_id


def test_what_a_person_interrupted_stays_interrupted():
    story = Story()
    story.submit("hi")
    story.interrupt()

    assert story.kill_worker() == []


def test_a_tool_that_an_interrupt_forestalled_starts_on_resuming():
    story = before_its_tool_starts()
    assert story.interrupt() == ["run/stop_requested", *INTERRUPTED]
    assert story.kill_worker() == []

    assert story.resume() == ["turn/resumed", "run/start", "tool/dispatch"]
    assert not story.tools["a"].repeat


def test_an_interrupt_waits_for_each_running_tool_to_say_how_it_ended():
    story = calling(unsafe("a"), unsafe("b"))

    assert story.interrupt() == ["run/stop_requested"]
    assert [each.stop for each in story.effects] == [True, True]
    assert story.returns("a") == ["tool/result"]
    with pytest.raises(StillStoppingError):
        story.resume()

    assert story.returns("b") == ["tool/result", *INTERRUPTED]


def test_a_tool_that_finished_just_before_the_interrupt_does_not_run_again():
    story = calling(unsafe("a"))
    story.returns("a")
    story.interrupt()

    assert story.resume() == ["turn/resumed", "run/start", "model/dispatch"]
    assert story.context[1:] == ["assistant: <a>", "a: done"]


@pytest.mark.parametrize("cause", ["stopped", "abandoned"])
def test_an_interrupted_idempotent_tool_runs_again_on_resuming(cause):
    story = calling(safe("a"))
    story.interrupt()
    assert story.cut_off("a", cause) == ["tool/cutoff", *INTERRUPTED]
    assert story.effects == []

    story.resume()

    assert (story.tools["a"].repeat, story.tools["a"].stop) == (True, False)


@pytest.mark.parametrize("cause", ["stopped", "abandoned"])
def test_any_other_interrupted_tool_is_unknown_until_reconciled(cause):
    story = calling(unsafe("a"))
    story.interrupt()
    story.cut_off("a", cause)

    assert (story.state.status, story.pending) == ("interrupted", [("a", "unknown_outcome")])
    with pytest.raises(StateError, match="reconcile it"):
        story.resume()

    assert story.reconcile("a", "result", "charged")[-1] == "model/dispatch"


def abandoned():
    story = calling(unsafe("a"))
    story.interrupt()
    story.cut_off("a", "abandoned")
    return story


def test_a_late_result_settles_an_abandoned_call_and_resumes_nothing():
    story = abandoned()
    assert story.tools["a"].abandoned
    assert story.cut_off("a", "abandoned") == []

    assert story.returns("a", "charged") == ["interaction/resolved", "tool/result"]

    assert (story.state.status, story.pending) == ("interrupted", [])
    with pytest.raises(InputError, match="already settled"):
        story.reconcile("a", "rerun")


@pytest.mark.parametrize("decision", ["result", "error", "rerun"])
def test_a_late_result_is_ignored_once_someone_has_reconciled(decision):
    story = abandoned()
    attempt = story.tools["a"]

    story.reconcile("a", decision, "I checked")

    assert story.report(attempt, Returned("success", "late")) == []


def test_an_abandoned_call_stays_one_request_when_its_process_dies():
    story = abandoned()
    requests = story.state.pending

    assert story.kill_worker() == ["tool/cutoff"]

    assert (story.state.pending, story.effects) == (requests, [])


def test_an_interrupt_completes_when_the_tools_process_dies():
    story = calling(safe("a"))
    story.interrupt()

    assert story.kill_worker() == ["tool/cutoff", *INTERRUPTED]


def test_an_interrupt_does_nothing_unless_a_turn_is_running_on():
    completed, suspended, stopping = Story(), calling(safe("a")), calling(safe("a"))
    completed.chat("hi")
    suspended.asks("a")
    stopping.interrupt()

    for story in (Story(), completed, suspended, stopping):
        assert story.interrupt() == []


def test_an_interrupt_aimed_at_an_earlier_run_is_refused():
    story = Story()
    story.submit("hi")
    first_run = story.state.turn.run_id
    story.interrupt(first_run)
    story.resume()

    with pytest.raises(StateError, match=f"Run {first_run} is over"):
        story.interrupt(first_run)


def test_a_cancelled_turn_is_over_for_good():
    story = Story()
    story.submit("hi")

    assert story.cancel() == ["run/stop_requested", "model/end", "run/end", "turn/cancelled"]

    assert story.cancel() == []
    with pytest.raises(StateError, match="nothing to resume"):
        story.resume()


def test_cancelling_gives_each_call_the_result_that_is_true_of_it():
    story = calling(unsafe("finished"), unsafe("stopped"), unsafe("stuck"), safe("question"))
    story.asks("question")

    story.cancel()
    story.returns("finished")
    story.cut_off("stopped", "stopped")
    story.cut_off("stuck", "abandoned")

    assert story.results == {
        "finished": "success",
        "stopped": "unknown",
        "stuck": "unknown",
        "question": "cancelled",
    }
    assert (story.statuses, story.pending, story.effects) == (["cancelled"], [], [])


def test_only_a_call_that_never_started_is_reported_as_not_run():
    story = before_its_tool_starts()

    story.cancel()

    assert story.context[-1] == "a: The turn was cancelled before this call started."


def test_a_cancel_overrides_an_interrupt_and_not_the_reverse():
    story = calling(safe("a"))

    story.interrupt()
    story.cancel()
    story.interrupt()
    story.returns("a")

    assert story.statuses == ["cancelled"]


def test_cancelling_a_turn_at_rest_ends_no_run():
    story = Story()
    story.submit("hi")
    story.interrupt()

    assert story.cancel() == ["run/stop_requested", "turn/cancelled"]


def test_a_cancelled_queued_turn_never_reaches_the_model():
    story = Story()
    for text in ("one", "two", "three"):
        story.submit(text)
    second = story.state.queue[0].turn_id

    assert story.cancel(second) == ["run/stop_requested", "turn/cancelled"]
    assert story.entries[-2].key.startswith("request:")  # so that a repeat gets the same answer
    assert story.cancel(second) == []
    story.reply("1")

    assert story.statuses == ["completed", "cancelled", "running"]
    assert story.context == ["user: one", "assistant: 1", "user: three"]
