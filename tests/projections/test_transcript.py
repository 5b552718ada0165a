"""The transcript that people read, and the context that the model is given."""

from perdure.projections.transcript import CONTEXT_TYPES, transcript
from tests.rules.chaos import random_history
from tests.rules.story import Story, calling, safe, working_context


def test_the_transcript_has_results_as_they_came_and_the_context_in_call_order():
    story = calling(safe("a"), safe("b"))

    story.returns("b", "second")
    story.returns("a", "first")

    assert [message.text for message in transcript(story.entries)[2:]] == ["second", "first"]
    assert story.context[2:] == ["a: first", "b: second"]


def test_a_reply_joins_the_context_with_the_last_of_its_results():
    story = calling(safe("a"), safe("b"))

    story.returns("a")

    assert [message.role for message in transcript(story.entries)] == ["user", "assistant", "tool"]
    assert story.context == ["user: go"]


def test_unfinished_text_and_queued_messages_are_in_neither():
    story = Story()
    story.submit("one")
    story.stream("Hel")
    story.submit("two")
    story.interrupt()

    assert [message.text for message in transcript(story.entries)] == ["one"]
    assert story.context == ["user: one"]


def test_progress_never_reaches_the_model():
    story = calling(safe("a"))

    story.progress("a", "half way")
    story.returns("a")

    assert story.context == ["user: go", "assistant: <a>", "a: done"]


def test_the_message_events_alone_give_the_whole_context():
    entries = random_history(seed=0, steps=300).entries

    messages = [entry for entry in entries if entry.payload.type in CONTEXT_TYPES]

    assert working_context(messages) == working_context(entries) != []
