"""UI items: what a page shows of a log, finished or not."""

from typing import get_args

import pytest

from perdure.projections.items import Items
from perdure.projections.messages import ResultState
from perdure.projections.state import FINISHED
from tests.rules.chaos import random_history
from tests.rules.story import Story, calling, safe, unsafe


def items(story):
    return Items(story.entries).all()


def last(story):
    return items(story)[-1]


def shown(story):
    return [(item.role, item.status, item.text) for item in items(story)]


def asked():
    story = Story()
    story.submit("hi")
    return story


def test_each_kind_of_item_has_its_own_form_of_id():
    story = asked()
    model_call = story.model.model_call_id
    story.reply("Looking.", safe("a"))

    turn, [message] = story.state.turn, story.payloads("message/user")
    assert [(item.id, item.kind) for item in items(story)] == [
        (f"message:{message.message.id}", "message"),
        (f"model:{model_call}", "message"),
        (f"tool:{turn.id}:a", "tool"),
    ]
    assert {(item.turn_id, item.run_id) for item in items(story)} == {(turn.id, turn.run_id)}


def test_text_builds_up_and_the_whole_reply_takes_its_place():
    story = asked()
    story.stream("Hel")
    story.stream("lo")
    partial = last(story)
    assert (partial.status, partial.text) == ("generating", "Hello")

    story.reply("Hello")

    assert items(story)[1:] == [partial.model_copy(update={"status": "completed"})]


def test_the_arguments_of_interleaved_calls_build_up_apart():
    story = asked()

    story.stream('{"city":', "a")
    story.stream('{"sum', "b", "charge")
    story.stream(' "Os', "a", "look")

    assert [
        (item.status, call.name, call.input_json)
        for item in items(story)
        for call in item.tool_calls
    ] == [
        ("generating_arguments", "look", '{"city": "Os'),
        ("generating_arguments", "charge", '{"sum'),
    ]


def test_a_tool_card_keeps_its_id_and_place_from_arguments_to_result():
    story = asked()
    story.stream('{"ci', "a", "look")
    opened = last(story)

    story.set_workers(None)
    story.reply("", safe("a", city="Oslo"))
    assert (last(story).status, last(story).tool_calls[0].input) == ("requested", {"city": "Oslo"})

    story.set_workers(story.new_worker())
    story.progress("a", "one", "two")
    story.progress("a", "three")
    assert (last(story).status, last(story).progress) == ("running", ("one", "two", "three"))

    story.returns("a", "Sunny")
    assert shown(story)[1:] == [("tool", "success", "Sunny")]
    assert (last(story).id, last(story).seq) == (opened.id, opened.seq)


@pytest.mark.parametrize(
    ("history", "status"),
    [
        (lambda story: story.returns("a", state="error"), "error"),
        (lambda story: story.asks("a"), "suspended"),
        (lambda story: [story.asks("a"), story.cancel()], "cancelled"),
        (lambda story: story.kill_worker(), "unknown"),
        (lambda story: [story.kill_worker(), story.cancel()], "unknown"),
        (lambda story: [story.kill_worker(), story.reconcile("a", "result", "ok")], "success"),
        (lambda story: [story.kill_worker(), story.reconcile("a", "rerun")], "running"),
        (lambda s: [s.interrupt(), s.cut_off("a", "abandoned"), s.kill_worker()], "unknown"),
    ],
)
def test_a_tool_card_says_where_its_call_stands(history, status):
    story = calling(unsafe("a"))

    history(story)

    assert last(story).status == status


def test_a_call_that_runs_again_shows_only_the_new_attempts_progress():
    story = calling(safe("a"))
    story.progress("a", "first try")
    story.interrupt()
    story.cut_off("a", "stopped")
    assert (last(story).status, last(story).progress) == ("interrupted", ("first try",))

    story.resume()
    story.progress("a", "second try")

    assert last(story).progress == ("second try",)


def test_a_call_is_no_longer_unknown_once_a_rerun_is_ordered_even_if_it_must_wait():
    story = calling(unsafe("a"))
    story.kill_worker()
    story.set_workers(None)

    story.reconcile("a", "rerun")

    assert (story.pending, last(story).status) == ([], "requested")


@pytest.mark.parametrize("end", [Story.interrupt, Story.model_fails])
def test_a_reply_that_was_cut_short_stays_visible_and_marked(end):
    story = asked()
    story.stream("Hel")
    story.stream("{", "a", "look")
    end(story)

    story.resume()
    story.reply("Hello")

    assert shown(story)[1:] == [
        ("assistant", "interrupted", "Hel"),
        ("tool", "interrupted", ""),
        ("assistant", "completed", "Hello"),
    ]


def test_a_retry_voids_the_chunks_of_the_first_attempt_and_nothing_else():
    story = Story()
    story.submit("one")
    story.stream("1")
    story.reply("1")
    story.submit("two")
    before = shown(story)
    story.stream("Hel")
    story.stream("{", "a", "look")

    story.kill_worker()
    story.stream("Hi")

    assert shown(story) == [*before, ("assistant", "generating", "Hi")]


def test_an_empty_reply_is_still_shown():
    story = asked()

    story.reply("")

    assert shown(story)[1:] == [("assistant", "completed", "")]


@pytest.mark.parametrize("seed", range(10), ids="seed={}".format)
def test_a_finished_turn_leaves_nothing_that_looks_busy(seed):
    story = random_history(seed, 300)
    open_turn = story.state.turn.id if story.state.status not in FINISHED else None

    statuses = {item.status for item in items(story) if item.turn_id != open_turn}

    assert "completed" in statuses
    assert statuses <= {"completed", "interrupted", *get_args(ResultState)}
