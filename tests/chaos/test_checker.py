"""The checker passes honest evidence, and each of its checks catches a doctored copy."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos import journal
from tests.chaos.checker import CHECKS, commands, effects, family, logs, shown, violations
from tests.chaos.story import Story, text

DOCTORINGS = {}


def caught_by(check):
    def register(doctor):
        DOCTORINGS[doctor] = check
        return doctor

    return register


def first(story, type):
    return story.events(type)[0]


def shown_as(story, kind, type):
    return next(entry for entry in story.entries(kind) if entry["type"] == type)


def cut_after(story, event):
    del story.log[event.seq :]
    story.head = event.seq


def forget(story, verb):
    story.journal = [
        entry for entry in story.journal if entry.get("command", entry).get("id") != verb
    ]


@caught_by(logs.the_log_is_gapless)
def an_event_is_missing(story):
    story.log.remove(first(story, "tool/cutoff"))


@caught_by(logs.the_log_is_gapless)
def the_tail_is_missing(story):
    story.log.pop()


@caught_by(logs.a_reply_is_its_chunks)
def a_chunk_is_logged_twice(story):
    story.emit_again(first(story, "model/chunk"))


@caught_by(logs.a_call_has_one_result)
def a_result_is_logged_twice(story):
    story.emit_again(first(story, "tool/result"))


@caught_by(logs.a_call_has_one_result)
def a_finished_turn_lacks_a_result(story):
    story.log.remove(first(story, "tool/result"))


@caught_by(logs.a_message_joins_once)
def a_steer_never_reaches_the_conversation(story):
    story.emit("input/received", kind="steer", message={"id": "u2", **text("Hurry")})


@caught_by(logs.a_message_joins_once)
def a_message_joins_twice(story):
    story.emit_again(first(story, "message/user"))


@caught_by(logs.stopped_stays_stopped)
def an_interrupted_turn_resumes_unasked(story):
    forget(story, "resume")


@caught_by(logs.stopped_stays_stopped)
def an_interrupted_turn_starts_work(story):
    cut_after(story, first(story, "turn/interrupted"))
    story.emit("model/dispatch", modelCallId="m9")


@caught_by(logs.every_turn_ends_or_waits_for_a_reason)
def a_turn_runs_for_ever(story):
    cut_after(story, first(story, "model/chunk"))


@caught_by(logs.every_turn_ends_or_waits_for_a_reason)
def a_queued_turn_never_starts(story):
    story.emit("input/received", turn="t2", kind="submit", message={"id": "u2", **text("More")})


@caught_by(logs.every_turn_ends_or_waits_for_a_reason)
def a_turn_waits_for_a_settled_request(story):
    cut_after(story, first(story, "turn/suspended"))
    story.emit("interaction/resolved", requestId="q2")


@caught_by(logs.every_turn_ends_or_waits_for_a_reason)
def a_cancel_is_ignored(story):
    story.emit("run/stop_requested", intent="cancel")


@caught_by(commands.acknowledged_is_logged_once)
def an_acknowledged_message_is_lost(story):
    story.command("steer", message="Hurry")


@caught_by(commands.acknowledged_is_logged_once)
def an_acknowledged_cancel_is_lost(story):
    story.command("cancel", {"requested": True}, turn="t1")


@caught_by(commands.acknowledged_is_logged_once)
def a_denial_is_logged_as_an_approval(story):
    story.commands()["approve"]["approved"] = False


@caught_by(commands.acknowledged_is_logged_once)
def a_retry_is_told_of_another_turn(story):
    story.journal.append({"kind": "told", "id": "submit", "answer": {"turnId": "t2"}})


@caught_by(commands.acknowledged_is_in_the_next_snapshot)
def an_acknowledgement_comes_before_its_commit(story):
    story.journal.append(story.entries("snapshot")[0])


@caught_by(commands.logged_was_sent_once)
def a_retry_becomes_a_second_message(story):
    story.emit_again(first(story, "input/received"))


@caught_by(commands.logged_was_sent_once)
def nobody_gave_the_approval(story):
    forget(story, "approve")


@caught_by(commands.refused_left_no_trace)
def a_refused_command_takes_effect(story):
    story.journal.append({"kind": "refused", "id": "reconcile", "error": "No."})


@caught_by(commands.outcomes_equal_the_log)
def an_outcome_has_other_text(story):
    story.entries("told")[0]["answer"]["text"] = "I will not"


@caught_by(commands.outages_are_no_bugs)
def a_retry_hides_an_exception(story):
    story.journal.append({"kind": "outage", "error": "503 Internal error in command: KeyError"})


@caught_by(shown.streams_have_no_gap_or_repeat)
def a_stream_skips_an_event(story):
    story.journal.remove(story.entries("frame")[3])


@caught_by(shown.streams_have_no_gap_or_repeat)
def a_stream_repeats_an_event(story):
    story.journal.append(story.journal[-1])


@caught_by(shown.shown_events_equal_the_log)
def a_shown_event_was_never_committed(story):
    cut_after(story, first(story, "turn/interrupted"))


@caught_by(shown.shown_events_equal_the_log)
def an_event_is_shown_with_other_text(story):
    shown_as(story, "event", "model/chunk")["payload"]["chunk"] = text("No")


@caught_by(shown.shown_events_equal_the_log)
def a_frame_adds_other_text(story):
    shown_as(story, "frame", "model/chunk")["changes"][0]["text"] = "No"


@caught_by(shown.snapshots_equal_the_log)
def a_snapshot_is_ahead_of_the_log(story):
    story.entries("snapshot")[0]["seq"] = story.head + 1


@caught_by(shown.snapshots_equal_the_log)
def a_snapshot_lacks_a_request(story):
    story.entries("snapshot")[0]["pending"].pop()


@caught_by(shown.snapshots_equal_the_log)
def a_snapshot_lacks_the_reply(story):
    del story.entries("snapshot")[0]["items"][0]


@caught_by(shown.snapshots_equal_the_log)
def a_snapshot_has_another_result(story):
    story.entries("snapshot")[0]["items"][1]["status"] = "error"


@caught_by(effects.each_run_has_its_own_dispatch)
def a_tool_runs_before_the_commit(story):
    story.runs_of("charge")[0]["head"] -= 1


@caught_by(effects.each_run_has_its_own_dispatch)
def one_dispatch_runs_twice(story):
    story.ledger.append(story.runs_of("lookup")[0])


@caught_by(effects.unsafe_calls_repeat_only_on_request)
def an_unknown_call_is_run_again(story):
    story.log.remove(first(story, "recovery/applied"))


@caught_by(effects.a_call_keeps_its_own_key)
def a_second_attempt_gets_a_new_key(story):
    story.runs_of("lookup")[1]["key"] = "new"


@caught_by(effects.a_call_keeps_its_own_key)
def two_calls_share_a_key(story):
    story.runs_of("refund")[0]["key"] = "key-lookup"


@caught_by(effects.nothing_runs_after_its_result)
def a_finished_call_runs(story):
    story.runs_of("lookup")[0]["head"] = story.head


@caught_by(effects.nothing_runs_without_its_approval)
def a_call_runs_ahead_of_its_approval(story):
    story.runs_of("refund")[0]["head"] = first(story, "tool/decision").seq - 1


@caught_by(effects.results_agree_with_the_ledger)
def a_success_never_ran(story):
    story.ledger.remove(story.runs_of("refund")[0])


@caught_by(effects.results_agree_with_the_ledger)
def the_model_is_told_that_a_run_never_started(story):
    first(story, "tool/result").payload["message"]["content"][0]["state"] = "cancelled"


@caught_by(effects.contexts_pair_calls_with_results)
def a_context_lacks_a_result(story):
    story.contexts[-1].pop()


@caught_by(effects.contexts_pair_calls_with_results)
def a_message_parts_a_call_from_its_result(story):
    story.contexts[-1].insert(2, ["user", "u2", []])


@caught_by(effects.each_model_call_has_its_own_dispatch)
def replay_calls_the_model(story):
    story.contexts.append(story.contexts[0])


@caught_by(effects.each_model_call_has_its_own_dispatch)
def a_context_lacks_the_start(story):
    del story.contexts[-1][0]


@caught_by(family.a_child_obeys_each_word_once)
def a_call_becomes_two_turns(story):
    child = story.delegate()
    child.log.append(first(child, "input/received"))


@caught_by(family.a_child_obeys_each_word_once)
def an_order_is_obeyed_twice(story):
    child = story.delegate()
    child.log.append(first(child, "parent/order"))


@caught_by(family.a_result_is_the_childs_answer)
def a_call_ends_before_its_child(story):
    story.delegate().log.pop()


@caught_by(family.a_waiting_child_is_shown)
def a_childs_request_is_not_shown(story):
    child = story.delegate()
    cut_after(child, first(child, "turn/suspended"))
    cut_after(story, first(story, "child/dispatch"))


@caught_by(family.nested_events_equal_the_childs_log)
def a_childs_event_is_skipped(story):
    story.delegate()
    story.journal.remove(story.entries("nested")[1])


def test_honest_evidence_passes():
    (story := Story()).delegate()
    assert violations({"story": story}) == []


@pytest.mark.parametrize("last", ["turn/suspended", "turn/interrupted"])
def test_a_turn_may_wait_for_a_person(last):
    story = Story()
    cut_after(story, first(story, last))
    assert list(logs.every_turn_ends_or_waits_for_a_reason(story)) == []


@pytest.mark.parametrize("doctor", DOCTORINGS, ids=lambda doctor: doctor.__name__)
def test_doctored_evidence_is_caught(doctor):
    doctor(story := Story())
    assert DOCTORINGS[doctor].__name__ in {each.check for each in violations({"story": story})}


def test_every_check_is_shown_to_fail():
    assert set(DOCTORINGS.values()) == set(CHECKS)


def test_a_line_torn_by_a_kill_does_not_spoil_the_next(tmp_path):
    journal.append(path := tmp_path / "journal", number=1)
    path.write_text(path.read_text() + '\n{"numb')
    journal.append(path, number=3)
    assert journal.read(path) == [{"number": 1}, {"number": 3}]


def test_the_checker_imports_nothing_of_perdure():
    source = "import sys; sys.modules['perdure'] = None; import tests.chaos.checker"
    subprocess.run([sys.executable, "-c", source], cwd=Path(__file__).parents[2], check=True)
