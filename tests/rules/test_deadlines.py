"""Backoff and expiry: time reaches the rules as data."""

import pytest

from perdure.actors.effects import Retry
from perdure.actors.errors import InputError
from perdure.actors.session.rules import deadline
from tests.rules.story import NOW, Story, calling, gated, safe, unsafe


def test_a_model_is_called_again_when_its_backoff_is_over():
    story = Story()
    story.submit("go")

    assert story.report(story.model, Retry("Busy", 2)) == ["model/retry"]

    assert (deadline(story.state, NOW), story.wait(1.999)) == (NOW + 2000, [])
    assert story.wait(0.001) == ["model/dispatch"]
    assert (story.model.backoff.failures, deadline(story.state, story.now)) == (1, None)


def test_a_turn_with_a_retry_ahead_does_not_suspend_for_another_calls_approval():
    story = calling(safe("a"), gated("b"))

    story.report(story.tools["a"], Retry("Busy", 2))

    assert story.state.status == "running"
    assert story.wait(2) == ["tool/dispatch"]


def test_a_call_that_was_requested_as_unsafe_is_not_retried_whatever_new_code_says():
    story = calling(unsafe("a"))

    story.report(story.tools["a"], Retry("Busy", 0))

    assert story.pending == [("a", "unknown_outcome")]


def test_an_approval_that_comes_after_its_expiry_is_refused_even_before_that_is_logged():
    story = calling(gated("a", expires_in=5))
    story.now += 5000

    with pytest.raises(InputError, match="has expired"):
        story.judge("a", True)

    assert "tool/dispatch" not in story.step()
    assert story.results == {"a": "denied"}


def test_expiry_does_not_resume_what_a_person_interrupted():
    story = calling(gated("a", expires_in=5), safe("b"))
    story.interrupt()
    story.returns("b")

    story.wait(5)

    assert (story.results["a"], story.state.status) == ("denied", "interrupted")
