"""SIGKILL of each kind of actor, mid-text, mid-tool and while suspended, under a live driver."""

import random
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from perdure.actors import shortcut
from tests.runtime.observe import actors, cards, types, wait_for_event
from tests.runtime.puppet import PUPPET, call, gate
from tests.support import PATIENCE_SECONDS, is_running, sigkill, wait_until

KINDS = ["SessionActor", "AgentActor", "SupervisorActor"]


def kill(kind):
    sigkill(wait_until(lambda: actors(kind)))


@pytest.mark.parametrize("kind", KINDS)
def test_mid_text_the_reply_is_finished_and_what_was_shown_stays_in_the_log(chat, stage, kind):
    events = chat.stream(stage.script(["Half", gate("rest"), " and half"]))
    shown = []
    while not (shown and shown[-1].text):
        shown.append(next(events))
    queued = chat.submit("acknowledged")

    kill(kind)
    stage.open("rest")
    shown += events

    log = list(chat.events())
    assert shown == [event for event in log if event.turn_id == shown[0].turn_id]
    assert [event.seq for event in log] == list(range(1, len(log) + 1))
    assert cards(chat)[0] == ("completed", "Half and half")
    assert len(stage.ledger("model")) == (2 if kind == "AgentActor" else 1)
    assert queued.wait().text.endswith("| acknowledged")


@pytest.mark.parametrize("kind", ["SessionActor", "SupervisorActor"])
def test_mid_tool_the_real_result_is_recorded_if_the_tools_process_lives(chat, stage, kind):
    chat.submit(stage.script([call("charge", gate="go")]))
    stage.wait_for("charge")

    kill(kind)
    stage.open("go")

    wait_for_event(chat, "turn/completed")  # reading wakes nothing, so it went on by itself
    assert cards(chat) == [("success", "charged"), ("completed", "Done")]
    assert len(stage.ledger("charge")) == 1
    assert chat.snapshot().items[1].progress == ("charge began",)


def test_mid_tool_only_an_idempotent_call_without_a_result_runs_again(chat, stage):
    calls = [call("transfer"), call("charge", gate="go"), call("lookup", gate="go")]
    turn = chat.submit(stage.script(calls))
    wait_for_event(chat, "tool/result")
    stage.wait_for("charge"), stage.wait_for("lookup")

    kill("AgentActor")
    stage.open("go")

    outcome = turn.wait()
    assert (outcome.status, outcome.reason) == ("suspended", "UNKNOWN_OUTCOME")
    assert [(each.kind, each.call.name) for each in outcome.pending] == [
        ("unknown_outcome", "charge")
    ]
    assert (len(stage.ledger("transfer")), len(stage.ledger("charge"))) == (1, 1)
    first, second = stage.ledger("lookup")
    assert first["key"] == second["key"]


def test_an_unknown_outcome_is_settled_by_a_result_an_error_or_a_rerun(chat, stage):
    turn = chat.submit(stage.script([call("charge", gate="go")] * 3))
    stage.wait_for("charge", 3)
    kill("AgentActor")
    stage.open("go")
    ran, failed, again = turn.wait().pending

    chat.reconcile(ran.call_id, result="receipt 7", reason="the bank shows it")
    chat.reconcile(failed.call_id, error="declined")
    assert chat.reconcile(again.call_id, rerun=True).wait().text == "Done"

    assert cards(chat)[:3] == [
        ("success", "receipt 7"),
        ("error", "declined"),
        ("success", "charged"),
    ]
    keys = [entry["key"] for entry in stage.ledger("charge")]
    assert (len(keys), keys.count(keys[-1])) == (4, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_while_suspended_the_question_stays_open(chat, stage, kind):
    pending = chat.call(stage.script([call("charge"), call("ask")])).pending

    kill(kind)

    assert chat.snapshot().pending == pending
    assert chat.respond(pending[0].request_id, "yes").wait().text == "Done"
    assert stage.last_context() == ["assistant: ", "tool: charged", "tool: yes"]
    assert (len(stage.ledger("charge")), len(stage.ledger("model"))) == (1, 2)


def test_what_a_person_interrupted_stays_interrupted(chat, stage):
    turn = chat.submit(stage.script([gate("go"), "Late"]))
    stage.wait_for("model")
    chat.interrupt()
    before = types(chat)

    sigkill([process for kind in KINDS for process in wait_until(lambda k=kind: actors(k))])
    stage.open("go")

    assert turn.wait().status == "interrupted"
    assert types(chat) == before


def test_the_late_result_of_an_interrupted_tool_survives_its_session_actor(chat, stage):
    turn = chat.submit(stage.script([call("charge", gate="go")]))
    stage.wait_for("charge")
    chat.interrupt()
    assert turn.wait().pending

    kill("SessionActor")
    stage.open("go")

    wait_for_event(chat, "tool/result")
    assert (cards(chat), chat.snapshot().pending) == ([("success", "charged")], ())


def test_a_tool_that_always_kills_its_process_is_given_up_and_bystanders_go_on(
    runtime, chat, stage
):
    bystander = runtime.session(PUPPET, "bystander").submit(
        stage.script([call("lookup", gate="go")])
    )
    stage.wait_for("lookup")

    assert chat.call(stage.script([call("crash")])).text == "Done"

    assert cards(chat)[0] == (
        "error",
        "The tool crash killed its process 2 times, and was given up.",
    )
    assert len(stage.ledger("crash")) == 4
    stage.open("go")
    assert bystander.wait().text == "Done"


def test_an_isolated_tool_takes_no_other_call_with_it(chat, stage):
    turn = chat.submit(stage.script([call("crash_alone"), call("charge", gate="go")]))
    wait_for_event(chat, "interaction/requested")
    stage.open("go")

    assert [each.call.name for each in turn.wait().pending] == ["crash_alone"]
    assert cards(chat)[1] == ("success", "charged")


@pytest.mark.parametrize(
    ("tool", "detach"), [("spawn", False), ("spawn", True), ("spawn_alone", True)]
)
def test_a_killed_tools_children_do_not_overlap_the_recovered_turn(chat, stage, tool, detach):
    turn = chat.submit(stage.script([call(tool, gate="go", detach=detach)]))
    [started] = stage.wait_for("spawn")
    family = [psutil.Process(pid) for pid in started["family"]]

    try:
        sigkill([psutil.Process(started["pid"])])
        stage.open("go")
        turn.wait()

        assert cards(chat)[0] == ("success", "0 survivors")
    finally:
        sigkill([process for process in family if is_running(process)])


@pytest.mark.parametrize("tool", ["fork", "fork_alone"])
def test_a_forked_child_neither_hides_its_parents_death_nor_survives_it(chat, stage, tool):
    turn = chat.submit(stage.script([call(tool, gate="go")]))
    [forked] = stage.wait_for("fork")
    child = psutil.Process(forked["pid"])

    try:
        sigkill([psutil.Process(forked["parent"])])
        stage.open("go")

        assert turn.wait(PATIENCE_SECONDS).text == "Done"
        wait_until(lambda: not is_running(child))
    finally:
        sigkill([child])


def test_a_driver_that_cannot_reach_the_sockets_works_over_ray_calls(chat, stage, monkeypatch):
    tried = []

    def connect(path, channel):
        tried.append(path)
        raise FileNotFoundError(path)

    monkeypatch.setattr(shortcut, "connect", connect)
    kill("SessionActor")  # so that the driver opens new channels
    turn = chat.submit(stage.script([call("charge", gate="go")]))
    stage.wait_for("charge")

    kill("SessionActor")
    stage.open("go")

    assert (turn.wait().text, len(stage.ledger("charge"))) == ("Done", 1)
    assert len(set(tried)) >= 2


def test_each_message_of_two_clients_lands_once_while_actors_keep_dying(chat):
    choose = random.Random(1).choice
    sent = {"a": [], "b": []}
    killing = True

    def talk(client):
        while killing:
            sent[client].append(f"{client}{len(sent[client])}")
            assert chat.call(sent[client][-1]).status == "completed"

    with ThreadPoolExecutor(2) as threads:
        clients = [threads.submit(talk, client) for client in sent]
        try:
            for _ in range(10):
                progress = len(sent["a"]) + 2
                wait_until(lambda goal=progress: len(sent["a"]) >= goal or clients[0].done())
                kill(choose(["SessionActor", *KINDS]))
        finally:
            killing = False
    for client in clients:
        client.result()

    said = [
        e.payload["message"]["content"][0]["text"]
        for e in chat.events()
        if e.type == "message/user"
    ]
    for client, messages in sent.items():
        assert [text for text in said if text.startswith(client)] == messages
