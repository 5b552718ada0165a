"""A fork is a copy of a prefix of the log, and then a session like any other."""

import pytest

from perdure.actors.errors import InputError
from tests.rules.story import Story


def test_a_fork_keeps_the_history_through_its_turn_and_goes_its_own_way():
    story = Story()
    story.submit("one", user="alice")
    story.reply("1")
    first_turn = story.state.finished_at
    story.chat("two", "2")

    fork = story.fork(first_turn)
    assert fork.entries[-1].payload.type == "session/forked"
    fork.submit("other")

    assert fork.context == ["user: one", "assistant: 1", "user: other"]
    assert fork.state.user == "alice"


def test_a_fork_does_not_run_what_was_queued_in_its_source():
    story = Story()
    story.submit("one")
    story.submit("two")
    story.reply("1")

    fork = story.fork(story.state.finished_at)

    assert (fork.statuses, fork.effects) == (["completed", "cancelled"], [])
    assert fork.payloads("turn/cancelled")[0].reason == "FORKED"


def test_a_fork_keeps_what_was_injected_during_its_turn():
    story = Story()
    story.submit("one")
    story.inject("note")
    story.reply("1")

    assert story.fork(story.state.finished_at).context[-1] == "user: note"


def test_a_fork_can_resume_the_failed_turn_that_it_branched_after():
    story = Story()
    story.submit("one")
    story.model_fails()
    fork = story.fork(story.state.finished_at)

    fork.resume()
    fork.reply("1")

    assert fork.statuses == ["completed"]


def test_a_fork_cannot_branch_after_a_turn_that_never_started():
    story = Story()
    story.submit("one")
    story.submit("two")
    story.cancel(story.state.queue[0].turn_id)

    with pytest.raises(InputError, match="never started"):
        story.fork(story.state.seq)
