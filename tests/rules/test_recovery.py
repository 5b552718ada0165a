"""What follows when an agent's process dies."""

import pytest

from perdure.actors import limits
from perdure.actors.effects import Returned, Workers
from tests.rules.story import Story, calling, fold, replied, safe, unsafe


def test_a_restarted_session_keeps_waiting_for_a_tool_whose_process_lives():
    story = calling(unsafe("a"))
    running = story.effects

    story.state = fold(story.entries)

    assert story.step() == []
    assert story.effects == running


def test_nothing_is_given_up_while_it_is_not_known_who_is_alive():
    story = calling(unsafe("a"))

    assert story.set_workers(None) == []
    assert story.returns("a") == ["tool/result"]


def test_a_retiring_worker_finishes_its_call_and_the_new_one_takes_the_next():
    story = calling(unsafe("a"))

    assert story.set_workers(story.new_worker("w1")) == []
    story.returns("a")

    assert story.model.dispatch.worker == "w2"


def test_a_lost_model_call_is_voided_and_made_again_in_the_same_run():
    story = Story()
    story.submit("hi")
    lost = story.model

    assert story.kill_worker() == ["model/retry", "model/dispatch"]

    assert story.model.model_call_id != lost.model_call_id
    assert story.report(lost, replied("from the grave")) == []


def test_a_model_call_that_keeps_killing_its_process_fails_the_turn():
    story = Story()
    story.submit("hi")

    for _ in range(limits.MODEL_ATTEMPTS):
        assert story.state.status == "running"
        story.kill_worker()

    assert story.outcome.status == "failed"
    assert "process died 10 times" in story.outcome.error

    story.resume()
    assert story.kill_worker() == ["model/retry", "model/dispatch"]


def test_each_step_has_its_own_attempts():
    story = Story()
    story.submit("go")
    for _ in range(limits.MODEL_ATTEMPTS - 1):
        story.kill_worker()
    story.reply("", safe("a"))
    story.returns("a")

    assert story.kill_worker() == ["model/retry", "model/dispatch"]


def test_a_lost_idempotent_call_runs_again():
    story = calling(safe("a"))
    lost = story.tools["a"]

    assert story.kill_worker() == ["tool/cutoff", "tool/dispatch"]

    assert (story.tools["a"].call, story.tools["a"].repeat) == (lost.call, True)
    assert story.report(lost, Returned("success", "from the grave")) == []


def test_any_other_lost_call_is_unknown():
    story = calling(unsafe("a"))

    events = story.kill_worker()

    assert events == ["tool/cutoff", "interaction/requested", "run/end", "turn/suspended"]
    assert (story.outcome.reason, story.effects) == ("UNKNOWN_OUTCOME", [])
    assert story.pending == [("a", "unknown_outcome")]


def test_each_call_of_a_dead_process_is_treated_by_its_own_case():
    story = calling(safe("finished"), safe("idempotent"), unsafe("other"))
    story.returns("finished")

    story.kill_worker()

    assert list(story.tools) == ["idempotent"]
    assert story.pending == [("other", "unknown_outcome")]


def test_a_loss_is_recorded_before_there_is_another_worker():
    story = calling(safe("a"))

    assert story.set_workers(Workers(frozenset(), None)) == ["tool/cutoff"]
    assert story.set_workers(story.new_worker()) == ["tool/dispatch"]


def test_suspects_are_isolated_and_only_the_culprit_is_given_up():
    story = calling(safe("culprit"), safe("bystander"))
    for _ in range(limits.LOSSES_BEFORE_ISOLATION):
        assert [each.isolate for each in story.effects] == [False, False]
        story.kill_worker()
    assert [each.isolate for each in story.effects] == [True, True]

    for _ in range(limits.TOOL_CRASHES):
        story.cut_off("culprit", "crashed")
    story.returns("bystander")

    assert story.results == {"culprit": "error", "bystander": "success"}
    assert "killed its process 2 times" in story.context[-2]
    assert story.model.purpose == "REASONING"


@pytest.mark.parametrize(
    "cut_off",
    [Story.kill_worker, lambda story: story.cut_off("a", "stopped")],
    ids=["it takes the agent down even from isolation", "it cancels itself"],
)
def test_no_call_is_attempted_without_end(cut_off):
    story = calling(safe("a"))

    for _ in range(limits.TOOL_ATTEMPTS):
        assert story.results == {}
        cut_off(story)

    assert story.results == {"a": "error"}
    assert "cut off 10 times" in story.context[-1]


def test_interrupts_alone_never_make_a_call_be_given_up():
    story = calling(safe("a"))

    for _ in range(limits.TOOL_ATTEMPTS + 1):
        story.interrupt()
        story.cut_off("a", "stopped")
        story.resume()

    assert list(story.tools) == ["a"]


def test_a_crashed_call_that_is_not_idempotent_is_unknown():
    story = calling(unsafe("a"))

    story.cut_off("a", "crashed")

    assert story.pending == [("a", "unknown_outcome")]


def test_a_call_whose_tool_is_no_longer_idempotent_is_unknown_from_then_on():
    story = calling(safe("a"))
    story.kill_worker()

    story.cut_off("a", "redeclared")
    assert story.pending == [("a", "unknown_outcome")]

    story.reconcile("a", "rerun")
    assert not story.tools["a"].repeat
    story.kill_worker()
    assert story.pending == [("a", "unknown_outcome")]
