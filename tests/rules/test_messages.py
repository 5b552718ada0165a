"""Submitting, queueing, steering and injecting."""

import pytest

from perdure import Limits
from perdure.actors.errors import InputError, StateError
from perdure.actors.session import commands as cmd
from perdure.projections.turns import live_outcome
from tests.rules.story import Story, calling, safe, say, unsafe


def test_turns_run_one_at_a_time_in_the_order_of_submission():
    story = Story()
    story.submit("one")

    assert story.submit("two") == ["input/received"]
    story.submit("three")
    assert story.statuses == ["running", "queued", "queued"]
    assert live_outcome(story.state, story.state.queue[0].turn_id) is None

    story.reply("1")
    assert story.statuses == ["completed", "running", "queued"]
    assert story.context == ["user: one", "assistant: 1", "user: two"]


def interrupted(story):
    story.interrupt()
    story.returns("a")


@pytest.mark.parametrize(
    ("park", "status"),
    [
        pytest.param(interrupted, "interrupted", id="interruption"),
        pytest.param(lambda story: story.asks("a"), "suspended", id="question"),
        pytest.param(Story.kill_worker, "suspended", id="unknown outcome"),
    ],
)
def test_a_turn_that_needs_a_person_parks_the_queue(park, status):
    story = calling(unsafe("a"))
    story.submit("before")
    park(story)
    story.submit("after")

    assert story.statuses == [status, "queued", "queued"]
    assert story.effects == []
    parked = live_outcome(story.state, story.state.queue[1].turn_id)
    assert (parked.reason, parked.blocked_by) == ("PARKED", story.state.turn.id)
    assert parked.pending == story.state.pending

    story.cancel()
    assert story.statuses == ["cancelled", "running", "queued"]


def test_a_failed_turn_does_not_park_the_queue():
    story = Story()
    story.submit("one")
    story.submit("two")

    story.model_fails()

    assert story.statuses == ["failed", "running"]


def test_a_failed_turn_resumes_while_it_is_the_latest():
    story = Story()
    story.submit("one")
    assert story.model_fails("Overloaded") == ["model/end", "run/end", "turn/failed"]
    assert (story.outcome.error, story.outcome.output) == ("Overloaded", None)

    assert story.resume() == ["turn/resumed", "run/start", "model/dispatch"]
    story.reply("ok")

    assert (story.statuses, story.outcome.error) == (["completed"], None)
    assert story.context == ["user: one", "assistant: ok"]


def test_a_failed_turn_does_not_resume_once_another_has_run():
    story = Story()
    story.submit("one")
    story.model_fails()
    story.chat("two")

    with pytest.raises(StateError, match="nothing to resume"):
        story.resume()


def test_a_steer_waits_for_the_results_and_joins_the_same_run():
    story = calling(safe("a"), safe("b"))
    story.returns("a")

    assert story.steer("in Celsius") == ["input/received"]
    story.returns("b")

    assert story.context[-3:] == ["a: done", "b: done", "user: in Celsius"]
    assert len(story.payloads("run/start")) == 1


def test_a_steer_for_a_turn_that_is_over_does_not_reach_the_next():
    story = Story()
    story.submit("one"), story.submit("two")
    late = say("steer", "in French")._replace(turn_id=story.state.turn.id)
    story.reply("Done")

    with pytest.raises(StateError, match="another is running"):
        story.command(late)


def test_a_steer_during_the_last_reply_forces_one_more_step():
    story = Story()
    story.submit("hi")
    story.stream("Hello")
    story.steer("in French")

    assert story.reply("Hello") == ["message/assistant", "message/user", "model/dispatch"]
    story.reply("Bonjour")

    assert story.outcome.output == "Bonjour"
    assert story.context == [
        "user: hi",
        "assistant: Hello",
        "user: in French",
        "assistant: Bonjour",
    ]


def test_a_steer_during_the_summary_is_answered_without_tools():
    story = Story(max_iterations=1)
    story.submit("go")
    story.reply("", safe("a"))
    story.returns("a")
    story.steer("briefly")

    story.reply("A long summary")

    assert (story.model.purpose, story.context[-1]) == ("SUMMARY", "user: briefly")


def test_a_steer_just_after_the_last_reply_is_refused():
    story = Story()
    story.chat("hi")

    with pytest.raises(StateError, match="none to steer"):
        story.steer("too late")


def test_a_steer_is_refused_unless_a_turn_is_running_on():
    stopping, suspended = calling(safe("a")), calling(safe("a"))
    stopping.interrupt()
    suspended.asks("a")

    for story in (Story(), stopping, suspended):
        with pytest.raises(StateError, match="none to steer"):
            story.steer("left")


@pytest.mark.parametrize("end", [Story.model_fails, Story.cancel])
def test_a_steer_that_its_turn_never_used_comes_ahead_of_later_messages(end):
    story = Story()
    story.submit("one")
    story.submit("two")
    story.steer("left")

    end(story)

    assert story.context == ["user: one", "user: left", "user: two"]


def test_a_steer_outlasts_an_interruption():
    story = Story()
    story.submit("one")
    story.steer("left")
    story.interrupt()

    story.resume()

    assert story.context == ["user: one", "user: left"]


def test_an_injected_message_starts_no_work():
    story = Story()

    assert story.inject("I am vegan") == ["session/created", "input/received", "message/user"]
    assert (story.state.status, story.effects) == ("idle", [])


def test_an_injected_message_never_parts_a_call_from_its_result():
    story = calling(safe("a"))
    story.asks("a")

    story.inject("note")
    story.respond("a", "this one")

    assert story.context[1:] == ["assistant: <a>", "a: this one", "user: note"]


def test_a_message_injected_during_the_last_reply_forces_no_step():
    story = Story()
    story.submit("hi")
    story.inject("note")

    story.reply("Hello")

    assert story.statuses == ["completed"]
    assert story.context == ["user: hi", "assistant: Hello", "user: note"]


def test_steered_and_injected_messages_are_marked():
    story = Story()
    story.submit("one")
    story.inject("two")
    story.steer("three")
    story.reply("ok")

    assert [each.message.metadata for each in story.payloads("message/user")] == [
        {},
        {"chat_input_kind": "inject"},
        {"chat_input_kind": "steer"},
    ]


def test_a_turn_without_a_message_answers_from_the_context():
    story = Story()
    with pytest.raises(InputError, match="no messages to answer"):
        story.submit()

    story.inject("note")

    assert story.submit() == ["input/received", "turn/start", "run/start", "model/dispatch"]


@pytest.mark.parametrize("say", [Story.submit, Story.steer, Story.inject])
def test_only_so_many_messages_can_wait(say):
    story = Story()
    story.limits = Limits(queue_length=2)
    story.submit("running")
    say(story, "one")
    say(story, "two")

    with pytest.raises(StateError, match="2 messages are already waiting"):
        say(story, "three")


def test_a_command_is_indexed_by_its_first_event_and_a_turn_by_its_last():
    story = Story()

    story.chat("hi")

    assert {entry.payload.type: entry.key for entry in story.entries if entry.key} == {
        "input/received": "request:r1",
        "turn/completed": f"turn:{story.state.turn.id}",
    }


@pytest.mark.parametrize("owner", ["alice", None])
@pytest.mark.parametrize("command", [say("submit", "hi"), cmd.Interrupt(), cmd.Cancel()])
def test_a_session_refuses_another_user_than_it_was_created_for(owner, command):
    story = Story()
    story.submit("hi", user=owner)

    with pytest.raises(InputError, match="not created for user 'bob'"):
        story.command(command, user="bob")


def test_a_command_need_not_name_the_user():
    story = Story()
    story.submit("one", user="alice")

    story.submit("two", user="alice")
    story.submit("three")

    assert (story.state.user, len(story.state.queue)) == ("alice", 2)


def test_the_title_is_the_start_of_the_first_message_on_one_line():
    story = Story()

    story.chat("  Plan\na trip " + "x" * 200)
    story.chat("Something else")

    assert story.state.title == "Plan a trip " + "x" * 68
