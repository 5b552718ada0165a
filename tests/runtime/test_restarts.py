"""SIGKILL of a driver's whole process tree, and what the next runtime makes of its store."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from perdure import Agent, Runtime, StoreError, tool
from perdure.testing import FunctionModel
from tests.runtime.observe import cards, types, wait_for_event
from tests.runtime.puppet import PUPPET, TOOLS, Stage, call, gate, lookup, puppet_model
from tests.support import Scripts, sigkill, tree

DRIVER = """
    import json, sys
    from perdure import Runtime
    from tests.runtime.observe import wait_for_event
    from tests.runtime.puppet import PUPPET

    runtime = Runtime([PUPPET], store="sessions.db")
    chats = {}
    for id, message, last_event in zip(*[iter(sys.argv[1:])] * 3):
        chats[id] = runtime.session(PUPPET, id)
        chats[id].submit(message)
        wait_for_event(chats[id], last_event)
    chats["interrupted"].interrupt()
    print(json.dumps({id: [e.model_dump() for e in chat.events()] for id, chat in chats.items()}))
    chats["text"].submit("acknowledged")
    print("ready")
    input()
"""


class Wreck:
    """A store whose runtime was killed with a session at each point of a turn."""

    def __init__(self, folder):
        self.store = folder / "sessions.db"
        self.stages = {}
        arguments = []
        for id, reply, last_event in [
            ("text", ["Half", gate("go"), " and half"], "model/chunk"),
            ("unsafe", [call("charge", gate="go")], "tool/chunk"),
            ("safe", [call("lookup", gate="go")], "tool/chunk"),
            ("suspended", [call("charge"), call("ask")], "turn/suspended"),
            ("finished", [call("charge")], "turn/completed"),
            ("interrupted", ["Half", gate("go")], "model/chunk"),
        ]:
            (folder / id).mkdir()
            self.stages[id] = Stage(folder / id)
            arguments += [id, self.stages[id].script(reply), last_event]
        scripts = Scripts(folder)
        try:
            driver = scripts.start(DRIVER, *arguments)
            self.shown = json.loads(driver.stdout.readline() or pytest.fail(driver.stderr.read()))
            assert driver.stdout.readline() == "ready\n"
            sigkill(tree(driver.pid))
        finally:
            scripts.end_all()
        for stage in self.stages.values():
            stage.open("go")
        self.untouched = shutil.copytree(folder, folder / "untouched") / "sessions.db"


@pytest.fixture(scope="module")
def wreck(tmp_path_factory):
    return Wreck(tmp_path_factory.mktemp("wreck"))


@pytest.fixture(scope="module")
def revived(shared_ray, wreck):
    with Runtime([PUPPET], store=wreck.store) as runtime:
        yield lambda id: (runtime.session(PUPPET, id), wreck.stages[id])


def test_promise_1_an_acknowledged_message_is_answered(revived):
    chat, _ = revived("text")
    wait_for_event(chat, "turn/completed", 2)

    assert chat.snapshot().messages[-1].text.endswith("| acknowledged")


def test_promise_2_every_event_that_was_shown_is_still_there(revived, wreck):
    for id, shown in wreck.shown.items():
        chat, _ = revived(id)
        assert [event.model_dump() for event in chat.events()][: len(shown)] == shown


def test_promise_4_an_unsafe_call_that_was_cut_off_waits_to_be_reconciled(revived):
    chat, stage = revived("unsafe")
    wait_for_event(chat, "turn/suspended")
    [pending] = chat.snapshot().pending
    assert (pending.kind, cards(chat)) == ("unknown_outcome", [("unknown", "")])

    assert chat.reconcile(pending.call_id, result="charged").wait().text == "Done"
    assert len(stage.ledger("charge")) == 1


def test_promise_4_an_idempotent_call_runs_again_with_the_same_key(revived):
    chat, stage = revived("safe")
    wait_for_event(chat, "turn/completed")

    first, second = stage.ledger("lookup")
    assert first["key"] == second["key"]


def test_promise_5_a_reply_that_was_cut_off_is_finished_unasked(revived):
    chat, _ = revived("text")
    wait_for_event(chat, "turn/completed")

    assert cards(chat)[0] == ("completed", "Half and half")


def test_promise_5_what_a_person_interrupted_stays_interrupted(revived):
    chat, stage = revived("interrupted")

    assert chat.call("next").reason == "PARKED"
    assert (cards(chat), len(stage.ledger("model"))) == ([("interrupted", "Half")], 1)


def test_promise_6_replay_calls_no_model_and_no_tool(revived):
    chat, stage = revived("finished")

    assert chat.call("again").status == "completed"
    assert (len(stage.ledger("model")), len(stage.ledger("charge"))) == (2, 1)


def test_promise_7_the_context_after_a_suspension_pairs_each_call_with_a_result(revived):
    chat, stage = revived("suspended")
    [pending] = chat.snapshot().pending

    assert chat.respond(pending.request_id, "yes").wait().text == "Done"
    assert stage.last_context() == ["assistant: ", "tool: charged", "tool: yes"]


def test_new_code_takes_over_and_turns_of_a_missing_agent_wait_for_it(shared_ray, wreck, caplog):
    other = Agent("other", model="demo")
    with Runtime([other], store=wreck.untouched):
        assert "3 open turn(s) wait for the agent 'puppet'" in caplog.text

    no_longer_safe = [each.function for each in TOOLS if getattr(each, "name", "") == "lookup"]
    changed = Agent("puppet", model=FunctionModel(puppet_model), tools=no_longer_safe)
    with Runtime([changed], store=wreck.untouched) as runtime:
        safe, suspended = (runtime.session(changed, id) for id in ("safe", "suspended"))
        wait_for_event(safe, "turn/suspended")
        assert "no longer declared idempotent" in safe.snapshot().pending[0].reason
        question = suspended.snapshot().pending[0]
        assert suspended.respond(question.request_id, "yes").wait().text == "Done"


def test_a_tool_that_now_needs_approval_does_not_run_again_without_it(shared_ray, store, stage):
    careful = Agent(
        "puppet", model=FunctionModel(puppet_model), tools=[tool(lookup, approval=True)]
    )
    with Runtime([PUPPET], store=store, pool_size=1) as runtime:
        chat = runtime.session(PUPPET, "chat")
        turn = chat.submit(stage.script([call("lookup", gate="go")]))
        stage.wait_for("lookup")
        chat.interrupt()
        turn.wait()
        stage.open("go")

        with Runtime([careful], store=store):
            [request] = chat.resume().wait().pending
            assert (request.kind, len(stage.ledger("lookup"))) == ("confirmation", 1)
            assert chat.respond(request.request_id, True).wait().status == "completed"
            assert len(stage.ledger("lookup")) == 2


def test_promise_8_a_restart_and_a_page_read_only_the_end_of_a_log(shared_ray, store):
    with Runtime([PUPPET], store=store) as runtime:
        for _ in range(100):
            runtime.session(PUPPET, "long").call("hello")
        head = len(types(runtime.session(PUPPET, "long")))
    # Reading any of these events now raises. The model's own context needs only the messages.
    with closing(sqlite3.connect(store)) as database, database:
        database.execute(
            "UPDATE perdure_events SET checksum = 0 WHERE seq < ? AND type NOT LIKE 'message/%'",
            [head - 600],
        )

    with Runtime([PUPPET], store=store) as runtime:
        chat = runtime.session(PUPPET, "long")
        assert chat.call("hello").text.count("hello") == 101
        assert len(chat.snapshot(limit=10).items) == 10
        with pytest.raises(StoreError, match="checksum"):
            types(chat)


def test_a_damaged_log_is_refused_by_name_and_harms_no_other_session(shared_ray, store):
    with Runtime([PUPPET], store=store) as runtime:
        for id in ("damaged", "sound"):
            runtime.session(PUPPET, id).call(id)
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE perdure_events SET data = replace(data, 'damaged', 'changed')")

    with Runtime([PUPPET], store=store) as runtime:
        damaged = runtime.session(PUPPET, "damaged")
        with pytest.raises(StoreError, match="Event 2 does not match its checksum"):
            damaged.call("hello")
        assert runtime.session(PUPPET, "sound").call("still").text == "Heard: sound | still"
        damaged.delete()
        assert damaged.call("anew").text == "Heard: anew"


def test_closing_lets_a_running_tool_finish_and_the_turn_goes_on_next_time(
    shared_ray, store, stage
):
    with Runtime([PUPPET], store=store, grace_seconds=60) as runtime:
        runtime.session(PUPPET, "s").submit(stage.script([call("charge", gate="go")], [gate("on")]))
        stage.wait_for("charge")
        threading.Timer(1, stage.open, ["go"]).start()  # by then it is closing
    stage.open("on")

    with Runtime([PUPPET], store=store) as runtime:
        chat = runtime.session(PUPPET, "s")
        wait_for_event(chat, "turn/completed")
        assert (cards(chat)[0], len(stage.ledger("charge"))) == (("success", "charged"), 1)
