import json

import pytest

from tests.runtime.puppet import call, fail, gate
from tests.server.client import Chat, ok, refusal


def test_an_unused_id_gives_an_empty_snapshot_and_creates_nothing(chat, http):
    snapshot = chat.snapshot()

    assert (snapshot["sessionId"], snapshot["cursor"]) == (chat.id, f"{chat.id}:0")
    for name in ("messages", "items", "turns", "pending", "trace", "uncertainTools", "tasks"):
        assert snapshot[name] == []
    assert (snapshot["checkpointSeq"], snapshot["workingMessages"]) == (0, 0)
    assert snapshot["executionError"] is None
    assert ok(chat.get("/events")) == ok(chat.get("/history"))["items"] == []
    assert chat.id not in ok(http.get("api/sessions"))["sessions"]


def test_a_turn_shows_in_the_snapshot_and_the_log(chat):
    task = chat.submit("hello")
    snapshot = chat.until("completed")

    ids = {"turnId": task["turnId"], "runId": task["runId"]}
    assert snapshot["tasks"] == [{**task, "status": "completed"}]
    ended = {"status": "completed", "stopping": None, "reason": "MODEL_STOP", "error": None}
    assert snapshot["turns"] == [ids | ended]
    assert chat.texts() == ["hello", "Heard: hello"]
    assert (snapshot["historicalMessages"], snapshot["workingMessages"]) == (2, 2)
    assert snapshot["usage"] == {"inputTokens": 1, "outputTokens": 1}
    [frame] = [each for each in snapshot["trace"] if each["type"] == "message/assistant"]
    [envelope] = ok(chat.get("/events", after=f"{chat.id}:{frame['seq'] - 1}", limit=1))
    message = json.loads(envelope.pop("payloadJson"))["message"]
    assert frame["data"] == {"message": message}
    assert envelope == {
        "schemaVersion": 1,
        "eventId": frame["eventId"],
        "seq": frame["seq"],
        "occurredAt": message["timestamp"],
        "type": "message/assistant",
        "executionRunId": task["runId"],
        "turnId": task["turnId"],
        "required": True,
    }


def test_a_request_id_names_one_message(chat):
    first = ok(chat.post("/turns", request_id="r", message="one"))
    chat.call("two")

    assert ok(chat.post("/turns", request_id="r", message="one")) == first | {"status": "completed"}
    assert refusal(chat.post("/turns", request_id="r", message="other"))[0] == 400


def test_steer_and_inject_wait_for_the_next_step_and_can_be_sent_twice(chat, stage):
    assert refusal(chat.post("/steer", message="early"))[0] == 409
    running = chat.submit(stage.script([gate("go"), "ok"]))
    stage.wait_for("model")

    queued = chat.submit("later")
    steered = ok(chat.post("/steer", message="left", request_id="s"))
    injected = ok(chat.post("/inject", message="fact", request_id="i"))

    assert ok(chat.post("/steer", message="left", request_id="s")) == steered
    assert ok(chat.post("/inject", message="fact", request_id="i")) == injected
    assert (steered["turnId"], injected["turnId"]) == (running["turnId"], None)
    assert (queued["status"], queued["runId"]) == ("queued", None)
    assert [(each["id"], each["text"]) for each in chat.snapshot()["waiting"]] == [
        (steered["inputId"], "left"),
        (injected["inputId"], "fact"),
        (queued["turnId"], "later"),
    ]
    stage.open("go")
    items = chat.until("completed")["items"]
    assert [item["inputKind"] for item in items if item["role"] == "user"] == [
        None,
        "steer",
        "inject",
        None,
    ]


def test_an_answer_keeps_the_turn_and_starts_a_run(chat, stage):
    asked = chat.submit(stage.script([call("ask")]))
    [request] = chat.until("suspended")["pending"]
    id = request["data"]["requestId"]

    assert (request["type"], request["data"]["kind"]) == (
        "interaction/requested",
        "external_execution",
    )
    assert refusal(chat.post("/answers", request_id="other", output="x"))[0] == 400
    assert refusal(chat.post("/approvals", request_id=id, approved=True))[0] == 400
    answered = ok(chat.post("/answers", request_id=id, output={"pick": 2}))
    assert answered["turnId"] == asked["turnId"]
    assert answered["runId"] != asked["runId"]
    chat.until("completed")
    assert stage.last_context()[-1] == 'tool: {"pick":2}'
    assert refusal(chat.post("/answers", request_id=id, output="again"))[0] == 400


def test_approvals_approve_edit_and_deny(chat, stage):
    chat.submit(stage.script([call("gated_lookup")] * 3))
    ids = [each["data"]["requestId"] for each in chat.until("suspended")["pending"]]
    edited = {"stage": str(stage.folder), "answer": "mine"}

    assert refusal(chat.post("/answers", request_id=ids[0], output=True))[0] == 400
    assert refusal(chat.post("/approvals", request_id=ids[0], approved="no"))[0] == 400
    assert stage.ledger("lookup") == []
    ok(chat.post("/approvals", request_id=ids[2], approved=False, reason="Not now"))
    ok(chat.post("/approvals", request_id=ids[1], approved=True, arguments=edited))
    ok(chat.post("/approvals", request_id=ids[0], approved=True, reason=""))

    items = chat.until("completed")["items"]
    assert [item["status"] for item in items[1:4]] == ["success", "success", "denied"]
    assert [text.split()[-1] for text in chat.texts()[1:4]] == ["found", "mine", "now"]
    assert len(stage.ledger("lookup")) == 2


def test_pause_continue_and_cancel(chat, stage):
    assert ok(chat.post("/interrupt")) == ok(chat.post("/cancel")) == {"requested": False}
    first = chat.submit(stage.script(["partial", gate("never")]))
    dropped, kept = chat.submit("dropped"), chat.submit("kept")
    resume = f"/turns/{first['turnId']}/resume"

    assert refusal(chat.post(resume))[0] == 409
    assert refusal(chat.post("/interrupt", run_id="stale"))[0] == 409
    assert ok(chat.post("/interrupt", run_id=first["runId"])) == {"requested": True}
    chat.until("interrupted")
    assert refusal(chat.post(f"/turns/{kept['turnId']}/resume"))[0] == 409
    resumed = ok(chat.http.post(chat.path + resume))
    assert (resumed["turnId"], resumed["status"]) == (first["turnId"], "running")
    assert resumed["runId"] != first["runId"]

    assert ok(chat.post("/cancel", turn_id=dropped["turnId"])) == {"requested": True}
    assert ok(chat.http.post(f"{chat.path}/cancel")) == {"requested": True}
    statuses = {turn["turnId"]: turn["status"] for turn in chat.until("completed")["turns"]}
    assert [statuses[each["turnId"]] for each in (first, dropped, kept)] == [
        "cancelled",
        "cancelled",
        "completed",
    ]


def test_a_failure_says_why(chat, stage):
    chat.submit(stage.script([fail()]))
    snapshot = chat.until("failed")

    assert "the provider is down" in snapshot["executionError"]
    assert snapshot["tasks"][0]["error"] == snapshot["executionError"]


@pytest.mark.parametrize(
    ("decision", "told"),
    [
        ({"result": None}, "null"),
        ({"result": "paid", "error": None, "rerun": False}, "paid"),
        ({"result": None, "error": "bounced"}, "bounced"),
        ({"rerun": True}, "transferred"),
    ],
)
def test_an_unknown_outcome_is_reconciled(chat, stage, decision, told):
    chat.submit(stage.script([call("transfer", gate="go")]))
    stage.wait_for("transfer")
    ok(chat.post("/interrupt"))
    snapshot = chat.until("interrupted")
    [call_id] = snapshot["uncertainTools"]

    assert (snapshot["historicalMessages"], snapshot["workingMessages"]) == (2, 1)
    assert refusal(chat.post("/reconcile", call_id=call_id))[0] == 400
    ok(chat.post("/reconcile", call_id=call_id, reason="I asked the bank", **decision))
    stage.open("go")
    chat.until("completed")
    assert stage.last_context()[-1] == f"tool: {told}"


def test_fork_and_delete(chat, http):
    first = chat.call("one")["turns"][0]["turnId"]
    cursor = chat.call("two")["cursor"]
    branch = Chat(http, "a branch")

    assert ok(chat.post("/fork", new_id=branch.id, at=first)) == {"sessionId": branch.id}
    assert refusal(chat.post("/fork", new_id=branch.id))[0] == 409
    assert ok(chat.delete()) == ok(chat.delete())
    assert chat.texts() == []
    assert branch.texts() == ["one", "Heard: one"]
    for word in ("three", "four", "five"):
        chat.call(word)
    assert refusal(chat.get("/events", after=cursor))[0] == 400


def test_history_comes_in_pages_and_as_it_stood(chat):
    moments = [chat.call(f"message {number}") for number in range(5)]

    pages = [chat.snapshot(limit=3)]
    while earlier := pages[0]["earlier"]:
        pages.insert(0, ok(chat.get("/history", limit=3, before=earlier)))
    assert [item for page in pages for item in page["items"]] == moments[-1]["items"]
    assert ok(chat.get("/history", at=moments[1]["cursor"]))["items"] == moments[1]["items"]
    assert ok(chat.get("/history", at=0))["items"] == []


def test_sessions_are_listed_by_agent_and_page(connect):
    demo = connect(params={"agent": "demo"})
    for id in ("b", "c", "a"):
        ok(demo.post(f"api/sessions/{id}/inject", json={"message": f"About {id}"}))

    first = ok(demo.get("api/sessions", params={"agent": "demo", "limit": 2}))
    second = ok(demo.get("api/sessions", params={"agent": "demo", "limit": 1, "after": "b"}))

    assert (first["sessions"], first["next"]) == (["a", "b"], "b")
    assert (second["sessions"], second["next"]) == (["c"], None)
    assert (first["agent"], first["model"]) == ("demo", "demo")
    assert first["agents"] == ["puppet", "demo", "skilled", "desk"]
    assert [(each["title"], each["status"]) for each in second["summaries"]] == [
        ("About c", "idle")
    ]
    assert "a" not in ok(connect().get("api/sessions"))["sessions"]


@pytest.mark.parametrize("prefix", ["", "/users", "/v1"])
@pytest.mark.parametrize("id", ["a/events", "50%2F50", "会话 1?#", "x:7", "../up", "tab\tstop"])
def test_any_id_is_its_own_session(connect, prefix, id):
    chat = Chat(connect(prefix, headers={"x-user": "ids"}), id)
    cursor = chat.snapshot()["cursor"]

    ok(chat.post("/inject", message="hi"))

    assert (chat.snapshot()["sessionId"], chat.texts()) == (id, ["hi"])
    assert len(ok(chat.get("/events", after=cursor))) == 3
    with chat.stream(headers={"Last-Event-ID": f"{id}:2".encode()}) as stream:
        assert next(iter(stream))["seq"] == 3
    ok(chat.delete())


def test_health_and_the_openapi_document(http, connect):
    document = ok(http.get("openapi.json"))
    stream = document["paths"]["/api/sessions/{session_id}/stream"]["get"]["responses"]

    assert ok(http.get("healthz")) == {"status": "ok"}
    assert http.head("healthz").status_code == 200
    assert list(stream) == ["200", "4XX", "5XX"]
    assert list(stream["200"]["content"]) == ["text/event-stream"]
    assert list(stream["4XX"]["content"]) == ["application/json"]
    assert "changes" in document["components"]["schemas"]["StreamFrame"]["properties"]
    assert "HTTPValidationError" not in document["components"]["schemas"]
    locked = ok(connect("/locked").get("openapi.json"))
    assert locked["servers"] == [{"url": "/locked"}]
    assert locked["paths"]["/api/sessions"]["get"]["security"]
