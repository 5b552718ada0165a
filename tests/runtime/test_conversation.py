"""Turns, tools and reading, through the public API on real Ray."""

import enum
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure import (
    AccessError,
    Approve,
    Deny,
    InputError,
    StateError,
    TurnFailedError,
    TurnTimeoutError,
    Usage,
)
from tests.runtime.observe import cards, types, wait_for_event
from tests.runtime.puppet import PUPPET, call, fail, gate
from tests.support import wait_until


def test_a_session_remembers_its_turns(chat):
    chat.call("one")
    outcome = chat.call("two")

    assert (outcome.status, outcome.reason) == ("completed", "MODEL_STOP")
    assert outcome.text == outcome.output == "Heard: one | two"
    assert outcome.usage == Usage(input_tokens=3, output_tokens=1)
    assert chat.snapshot().usage == Usage(input_tokens=4, output_tokens=2)


def test_any_text_is_an_id_and_a_message(runtime):
    ids = ["a/../b", "A/../B", "爱丽丝 🙂", "x' OR '1'='1", "line\nbreak", "a:1", "%"]
    for id in ids:
        assert runtime.session(PUPPET, id).call(f"\0{id}\ud800").text == f"Heard: \0{id}\ufffd"
    assert set(ids) <= {each.id for each in runtime.sessions(PUPPET)}


def test_a_string_of_a_class_that_the_actors_lack_works_like_any_other(runtime):
    Word = enum.StrEnum("Word", ["puppet", "enum"], module="nowhere")
    chat = runtime.session(Word.puppet, Word.enum, user=Word.enum)

    assert chat.call(Word.enum, request_id=Word.enum).text == "Heard: enum"


def test_a_stream_yields_exactly_the_events_that_the_log_holds(chat, stage):
    chat.call("earlier")
    streamed = list(chat.stream(stage.script(["Let me ", "look.", call("lookup")])))

    assert streamed == [event for event in chat.events() if event.turn_id == streamed[0].turn_id]
    assert "".join(event.text for event in streamed) == "Let me look.Done"
    assert [streamed[0].type, streamed[-1].type] == ["input/received", "turn/completed"]


def test_text_is_streamed_before_the_reply_ends_and_leaving_stops_nothing(chat, stage):
    turn = chat.submit(stage.script(["Half", gate("rest"), " and half"]))

    assert next(event.text for event in turn.events() if event.text) == "Half"
    assert cards(chat) == [("generating", "Half")]
    stage.open("rest")
    assert turn.wait().text == "Half and half"


def test_tools_run_side_by_side_and_their_results_keep_the_order_of_the_calls(chat, stage):
    calls = [call("charge", gate="slow"), call("lookup", gate="quick")]
    turn = chat.submit(stage.script(calls))
    wait_for_event(chat, "tool/chunk", 2)
    assert [item.progress for item in chat.snapshot().items[1:]] == [
        ("charge began",),
        ("lookup began",),
    ]

    stage.open("quick")
    wait_for_event(chat, "tool/result")
    stage.open("slow")

    assert turn.wait().text == "Done"
    assert stage.last_context() == ["assistant: ", "tool: charged", "tool: found"]


def test_slow_tools_hold_up_no_other_session(runtime, chat, stage):
    many = [call("charge", gate="end") for _ in range(40)]
    turn = chat.submit(stage.script([*many, call("transfer", gate="end")]))
    stage.wait_for("charge", 40)

    assert runtime.call(PUPPET, "meanwhile").text == "Heard: meanwhile"
    stage.open("end")
    assert turn.wait().status == "completed"
    assert len({entry["key"] for entry in stage.ledger("charge")}) == len(stage.ledger("charge"))


def test_a_bad_call_is_explained_to_the_model_and_runs_nothing(chat, stage):
    chat.call(stage.script([call("nothing"), call("charge", amount=5)]))

    _, unknown, wrong = stage.last_context()
    assert "no tool named 'nothing'" in unknown
    assert "amount: Extra inputs are not permitted" in wrong
    assert stage.ledger("charge") == []


def test_a_tool_whose_own_task_exits_is_an_error_and_harms_nobody(chat, stage):
    turn = chat.submit(stage.script([call("leave"), call("transfer", gate="go")], [call("leave")]))
    wait_for_event(chat, "tool/result")
    stage.open("go")

    assert turn.wait().text == "Done"
    exited = ("error", "SystemExit: 2")
    assert cards(chat)[:3] == [exited, ("success", "transferred"), exited]


def test_the_iteration_limit_ends_with_a_summary(chat, stage):
    outcome = chat.call(stage.script(*[[call("lookup")]] * 20))

    assert (outcome.status, outcome.reason) == ("completed", "MAX_ITERATIONS")
    assert len(stage.ledger("lookup")) == 10
    assert outcome.text.endswith("You have reached the limit of steps for ")


def test_turns_queue_in_order(chat, stage):
    first = chat.submit(stage.script([gate("go"), "First"]))
    second, third = chat.submit("second"), chat.submit("third")
    assert [turn.status for turn in chat.snapshot().turns] == ["running", "queued", "queued"]

    stage.open("go")

    assert third.wait().text.endswith("| second | third")
    assert second.wait().text.endswith("| second")
    assert first.wait().text == "First"


def test_a_request_id_gives_one_turn_however_often_it_is_sent(chat):
    with ThreadPoolExecutor(8) as threads:
        outcomes = list(threads.map(lambda _: chat.call("once", request_id="r"), range(8)))
    chat.call("later")

    assert {*outcomes, chat.call("once", request_id="r")} == {outcomes[0]}
    assert types(chat).count("turn/start") == 2
    with pytest.raises(InputError, match="already used in this session for another message"):
        chat.call("other", request_id="r")


def test_a_timeout_ends_the_wait_and_not_the_turn(chat, stage):
    message = stage.script([gate("go"), "Late"])
    with pytest.raises(TurnTimeoutError, match="It goes on"):
        chat.call(message, request_id="r", timeout=0)

    assert chat.snapshot().status == "running"
    stage.open("go")
    assert chat.call(message, request_id="r").text == "Late"


def test_a_failed_turn_raises_and_can_be_resumed_while_it_is_the_latest(chat, stage):
    with pytest.raises(TurnFailedError, match="failed: the provider is down") as failure:
        chat.call(stage.script(["Try", fail(until="up")]))
    assert pickle.loads(pickle.dumps(failure.value)).outcome.status == "failed"

    stage.open("up")
    outcome = chat.resume().wait()

    assert (outcome.turn_id, outcome.text) == (failure.value.outcome.turn_id, "Try")
    assert stage.last_context() == []


def test_a_failed_turn_does_not_park_the_queue(chat, stage):
    chat.submit(stage.script([gate("go"), fail()]))
    following = chat.submit("next")
    stage.open("go")

    assert following.wait().status == "completed"
    with pytest.raises(StateError, match="nothing to resume"):
        chat.resume()


def test_injected_context_starts_no_work_and_a_bare_call_answers_from_it(chat):
    chat.inject("a fact")
    assert "turn/start" not in types(chat)

    assert chat.call().text == "Heard: a fact"


def test_a_user_is_fixed_at_creation_and_reaches_tools(runtime, stage):
    runtime.session(PUPPET, "owned", user="u1").call("hello")
    runtime.session(PUPPET, "owned").call(stage.script([call("lookup")]))

    assert stage.ledger("lookup")[0]["user"] == "u1"
    with pytest.raises(InputError, match="user never changes"):
        runtime.session(PUPPET, "owned", user="u2").call("hello")


def test_a_handle_with_a_user_reaches_only_that_users_sessions(runtime):
    runtime.session(PUPPET, "private", user="owner").call("hello", request_id="r")
    other = runtime.session(PUPPET, "private", user="other")

    for attempt in (
        other.snapshot,
        other.delete,
        lambda: list(other.events()),
        lambda: other.fork("copy"),
        lambda: other.call("hello", request_id="r"),
    ):
        with pytest.raises(AccessError):
            attempt()
    assert [each.id for each in runtime.sessions(user="owner")] == ["private"]
    assert runtime.sessions(user="other") == []


def test_an_approval_takes_true_false_approve_or_deny(chat, stage):
    pending = chat.call(stage.script([call("gated_lookup")] * 4)).pending
    edited = Approve({"stage": str(stage.folder), "answer": "mine"})

    for wrong in ("yes", 1, Approve("{}"), Approve({"a": json.loads("[" * 70 + "]" * 70)})):
        with pytest.raises(InputError):
            chat.respond(pending[0].request_id, wrong)
    for request, answer in zip(pending, [True, False, edited, Deny("Not now")], strict=True):
        turn = chat.respond(request.request_id, answer)

    assert turn.wait().status == "completed"
    assert [line.split()[-1] for line in stage.last_context()[1:]] == [
        "found",
        "run.",
        "mine",
        "now",
    ]


def test_a_follower_goes_on_from_a_snapshot_with_no_gap_or_repeat_until_deletion(chat):
    chat.call("one")
    seen = len(types(chat))
    follower = chat.events(chat.snapshot().cursor, follow=True)
    with ThreadPoolExecutor(1) as thread:
        followed = []
        done = thread.submit(lambda: [followed.append(event) for event in follower])
        for number in range(10):
            chat.call(f"more {number}")
        expected = list(chat.events(seen))
        wait_until(lambda: len(followed) >= len(expected))
        chat.delete()
        done.result()

    assert followed == expected


def test_a_reader_that_falls_behind_catches_up_from_the_log(chat, stage):
    events = chat.stream(stage.script(*[[call("lookup")] * 5] * 8))
    first = next(events)
    wait_for_event(chat, "turn/completed")

    assert [first, *events] == list(chat.events(after=1))


def test_a_cursor_from_elsewhere_is_refused(runtime, chat):
    chat.call("one")
    old = chat.snapshot().cursor
    assert list(chat.events(f"{chat.id}:3")) == list(chat.events(3))
    chat.delete()
    chat.call("anew")

    for cursor in (old, "other:1", "nonsense", 10_000, -1):
        with pytest.raises(InputError):
            list(chat.events(cursor))


def test_history_comes_in_pages(chat):
    for number in range(5):
        chat.call(str(number))
    last = chat.snapshot(limit=6)
    first = chat.snapshot(limit=6, before=last.earlier)

    assert first.items + last.items == chat.snapshot().items
    assert (len(first.items), first.earlier) == (4, None)


def test_reading_creates_nothing_and_a_one_off_leaves_nothing(runtime):
    before = runtime.sessions()
    unused = runtime.session(PUPPET, "unused")

    assert (unused.snapshot().items, list(unused.events())) == ((), [])
    assert (unused.interrupt(), unused.cancel()) == (False, False)
    assert runtime.call("puppet", "just once").text == "Heard: just once"
    assert runtime.sessions() == before


def test_a_fork_keeps_the_history_through_a_turn_and_goes_its_own_way(chat, stage):
    first = chat.call("one")
    chat.call("two")
    chat.submit(stage.script([gate("never")]))

    early, late = chat.fork("early", at=first.turn_id), chat.fork("late")
    chat.delete()

    assert early.call("left").text == "Heard: one | left"
    assert late.call("right").text == "Heard: one | two | right"
    with pytest.raises(StateError, match="Choose another id"):
        early.fork("late")
    with pytest.raises(InputError, match="not a finished turn"):
        early.fork("other", at="nothing")


def test_deleting_stops_the_work_and_frees_the_id(chat, stage):
    turn = chat.submit(stage.script([call("lookup", gate="go")], [call("charge")]), request_id="r")
    stage.wait_for("lookup")

    chat.delete()
    stage.open("go")

    with pytest.raises(StateError, match="deleted"):
        turn.wait()
    assert chat.call("anew", request_id="r").text == "Heard: anew"
    assert stage.ledger("charge") == []
