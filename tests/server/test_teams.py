"""Descendants and scopes, read through their root."""

import json

import pytest

from perdure.teams import Scope
from tests.server.client import Chat, ok, refusal


def client(connect, prefix="", user=None):
    def address(sent):
        sent.url = sent.url.copy_merge_params({"agent": "desk"})
        return sent

    return connect(prefix, auth=address, headers={"x-user": user} if user else {})


@pytest.fixture
def desk(connect, request):
    chat = Chat(client(connect, "/users", "ann"), request.node.name)
    yield chat
    chat.delete()


def reviewed(chat, message):
    chat.submit(message)
    [asked] = chat.until("suspended")["pending"]
    ok(chat.post("/answers", request_id=asked["data"]["requestId"], output="Yes"))
    return chat.until("completed")


def addresses(snapshot):
    return [item["child"]["seq"] for item in snapshot["items"] if item["child"]]


def read(stream):
    """Each frame with its cursor, until the root's run ends."""
    frames = []
    for frame in stream:
        frames.append((frame, stream.last_id))
        if frame["type"] == "turn/suspended" and not frame.get("source"):
            return frames
    raise AssertionError("the stream ended early")


def test_one_stream_has_every_descendant_and_resumes_anywhere(desk):
    with desk.stream(depth=2) as stream:
        desk.submit("Hi")
        whole = read(stream)
    frames = [frame for frame, _ in whole]
    deepest = [each for each in frames if each["source"] and each["source"]["depth"] == 2]
    assert {each["source"]["path"] for each in deepest} == {f"{desk.id}/lead/demo"}
    [address] = {each["address"] for each in deepest}
    assert ok(desk.get(f"/children/{address}"))["agent"] == "demo"

    at = frames.index(next(each for each in deepest if each["type"] == "model/chunk"))
    with desk.stream(0, {"Last-Event-ID": whole[at][1]}, depth=2) as stream:
        rest = {frame["eventId"]: frame for frame, _ in read(stream)}
    assert rest == {frame["eventId"]: frame for frame in frames[at + 1 :]}

    with desk.stream(path="demo", type=["turn/completed", "turn/start"]) as stream:
        chosen = stream.through("turn/completed")
    assert chosen == [each for each in deepest if each["type"] in ("turn/start", "turn/completed")]

    with desk.stream() as stream:
        plain = [frame for frame, _ in read(stream)]
    own = [each for each in frames if not each["source"]]
    assert [each | {"source": None, "address": None} for each in plain] == own
    assert refusal(desk.get("/stream", after="3~1.0", depth=1))[0] == 400


def test_a_descendant_is_read_by_call_and_only_through_its_root(desk, connect):
    reviewed(desk, "One")
    calls = addresses(reviewed(desk, "Two"))

    for address, message in zip(calls, ["One", "Two"], strict=True):
        lead = ok(desk.get(f"/children/{address}"))
        items = [item for item in lead["items"] if item["seq"] >= lead["callSeq"]]
        assert [item["role"] for item in items] == ["user", "tool", "assistant"]
        assert items[0]["content"][0]["text"] == message
    route = f"/children/{calls[1]}"
    assert ok(desk.get(f"{route}/history"))["items"] == lead["items"]

    stranger = Chat(client(connect, "/users", "bob"), desk.id)
    for each in (route, f"{route}/history", f"{route}/scope", f"{route}/media/x", "/scope"):
        assert refusal(stranger.get(each))[0] == 403
    for each in ("/children/1", "/children/99999", f"{route}-1", f"{route}/scope"):
        assert refusal(desk.get(each))[0] == 404
    assert refusal(desk.get("/children/x"))[0] == 400
    direct = connect().get(f"api/sessions/{lead['sessionId']}", params={"agent": "lead"})
    assert "no agent named 'lead'" in refusal(direct)[1]


def test_a_workflow_has_a_scope_and_open_steps(desk):
    assert ok(desk.get("/scope"))["steps"] == []
    desk.submit("/pay")
    [asked] = desk.until("suspended")["pending"]
    assert asked["data"]["askedBy"] == ["lead", "demo"]
    [step] = ok(desk.get("/scope"))["steps"]
    assert (step["step"], step["status"]) == ("lead", "suspended")
    assert step["callId"] == asked["data"]["via"]

    ok(desk.post("/approvals", request_id=asked["data"]["requestId"], approved=False))
    assert desk.until("suspended")["workflow"]
    state = ok(desk.get("/scope"))
    assert [each["step"] for each in state["steps"]] == ["review"]
    assert set(Scope.from_json(json.dumps(state["scope"]))) == {"request", "draft"}
    brief = ok(desk.get("/scope", last=0))
    assert (brief["finished"], brief["scope"]["invocations"]) == (1, [])
