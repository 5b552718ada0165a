"""The ReAct loop: reason, run the tools, and reason again."""

import pytest

from perdure.actors.effects import Fragment, Progressed, Returned, Streamed, Workers
from perdure.projections.messages import Usage
from tests.rules.story import Story, calling, replied, safe, unsafe


def test_the_first_message_creates_the_session_and_calls_the_model():
    story = Story()

    assert story.submit("hi") == [
        "session/created",
        "input/received",
        "turn/start",
        "run/start",
        "message/user",
        "model/dispatch",
    ]
    assert (story.model.purpose, story.model.dispatch.worker) == ("REASONING", "w1")
    assert story.outcome is None


def test_a_reply_without_calls_completes_the_turn():
    story = Story()
    story.submit("hi")

    assert story.stream("Hel") == ["model/chunk"]
    assert story.reply("Hello") == ["message/assistant", "run/end", "turn/completed"]

    assert (story.outcome.reason, story.outcome.output) == ("MODEL_STOP", "Hello")
    assert story.effects == []


def test_an_empty_reply_completes_the_turn_too():
    story = Story()

    story.chat("hi", answer="")

    assert story.outcome.output == ""
    assert story.context == ["user: hi", "assistant:"]


def test_a_tool_is_dispatched_and_its_result_goes_back_to_the_model():
    story = Story()
    story.submit("Weather?")

    asked = story.reply("Looking.", safe("a", city="Oslo"))
    assert asked == ["message/assistant", "tool/requested", "tool/dispatch"]
    assert story.tools["a"].call.input == {"city": "Oslo"}

    assert story.progress("a", "half way") == ["tool/chunk"]
    assert story.returns("a", "Sunny") == ["tool/result", "model/dispatch"]
    assert story.context == ["user: Weather?", "assistant: Looking. <a>", "a: Sunny"]


def test_a_failed_tool_does_not_fail_the_turn():
    story = calling(unsafe("a"))

    assert story.returns("a", "KeyError", state="error") == ["tool/result", "model/dispatch"]
    assert story.results == {"a": "error"}


def test_parallel_calls_start_together_and_the_model_waits_for_the_last():
    story = calling(safe("a"), unsafe("b"), safe("c"))
    assert list(story.tools) == ["a", "b", "c"]

    assert story.returns("c", "3") == ["tool/result"]
    assert story.returns("a", "1") == ["tool/result"]
    assert story.returns("b", "2") == ["tool/result", "model/dispatch"]

    assert story.context[1:] == ["assistant: <a> <b> <c>", "a: 1", "b: 2", "c: 3"]


def test_at_the_iteration_limit_one_more_call_sums_up():
    story = Story(max_iterations=2)
    story.submit("go")
    for id in "ab":
        assert story.model.purpose == "REASONING"
        story.reply("", safe(id))
        story.returns(id)

    assert story.model.purpose == "SUMMARY"
    story.reply("So far: nothing.", reason="MAX_ITERATIONS")

    assert (story.outcome.reason, story.outcome.output) == ("MAX_ITERATIONS", "So far: nothing.")


def test_an_answer_on_the_last_iteration_needs_no_summary():
    story = Story(max_iterations=1)

    story.chat("hi")

    assert story.outcome.reason == "MODEL_STOP"


def test_each_turn_has_its_own_iterations():
    story = Story(max_iterations=1)
    story.chat("one")

    story.submit("two")

    assert story.model.purpose == "REASONING"


def test_calls_that_gave_no_reply_do_not_count_as_iterations():
    story = Story(max_iterations=1)
    story.submit("go")

    story.kill_worker()
    story.interrupt()
    story.resume()
    story.model_fails()
    story.resume()

    assert story.model.purpose == "REASONING"


def test_usage_adds_up_by_turn_and_by_session():
    story = Story()
    story.submit("one")
    story.reply("ok", usage=Usage(input_tokens=100, output_tokens=10))
    story.submit("two")
    story.reply("", safe("a"), usage=Usage(input_tokens=1, output_tokens=2))
    story.returns("a")
    story.reply("", safe("b"))
    story.returns("b")
    story.reply("ok", usage=Usage(input_tokens=3, output_tokens=4))

    assert story.outcome.usage == Usage(input_tokens=4, output_tokens=6)
    assert story.state.usage == Usage(input_tokens=104, output_tokens=16)


@pytest.mark.parametrize("workers", [None, Workers(frozenset(), None)], ids=["unknown", "none"])
def test_a_turn_waits_until_a_worker_can_take_it(workers):
    story = Story()
    story.set_workers(workers)

    story.submit("hi")
    assert (story.state.status, story.effects) == ("running", [])

    assert story.set_workers(story.new_worker()) == ["model/dispatch"]


def test_a_repeated_or_early_chunk_is_ignored():
    story = Story()
    story.submit("hi")
    story.stream("a")

    assert story.report(story.model, Streamed(0, Fragment("a"))) == []
    assert story.report(story.model, Streamed(2, Fragment("c"))) == []
    assert story.report(story.model, Streamed(1, Fragment("b"))) == ["model/chunk"]


def test_repeated_progress_is_ignored():
    story = calling(safe("a"))
    story.progress("a", "one")

    assert story.report(story.tools["a"], Progressed(0, ("one",))) == []


def test_a_repeated_reply_is_not_taken_for_the_next_one():
    story = Story()
    story.submit("one")
    story.submit("two")
    first = story.model
    story.reply("ok")

    assert story.report(first, replied("ok")) == []
    assert story.statuses == ["completed", "running"]


def test_a_result_is_recorded_once():
    story = calling(safe("a"), safe("b"))
    call = story.tools["a"]
    story.returns("a")

    assert story.report(call, Returned("success", "again")) == []
