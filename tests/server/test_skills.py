"""Media, questions, rules and retries over HTTP."""

from base64 import b64encode

import pytest

from perdure.eventstore.events import Entry
from perdure.projections.events import Custom
from perdure.server.schemas import Envelope
from tests.server.client import Chat, ok, refusal
from tests.server.mirror import Mirror, comparable
from tests.server.skilled import BOOKING, SVG


def image(data, media_type="image/png"):
    source = {"type": "base64", "media_type": media_type, "data": b64encode(data).decode()}
    return {"type": "image", "source": source}


def stored_id(chat):
    return chat.snapshot()["items"][0]["content"][0]["source"]["id"]


@pytest.fixture
def skilled(connect, request):
    def to_skilled(sent):
        sent.url = sent.url.copy_merge_params({"agent": "skilled"})
        return sent

    chat = Chat(connect(auth=to_skilled), request.node.name[:200])
    yield chat
    chat.delete()


def test_a_message_may_be_blocks_and_its_media_is_never_a_document(skilled):
    done = skilled.call([image(SVG, "image/svg+xml"), {"type": "text", "text": "look"}])
    response = skilled.get(f"/media/{stored_id(skilled)}")

    assert done["items"][1]["content"][0]["text"] == "Heard 'look' with 1 media."
    assert response.content == SVG
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["content-disposition"] == "attachment"
    assert response.headers["x-content-type-options"] == "nosniff"
    assert "sandbox" in response.headers["content-security-policy"]
    assert refusal(skilled.get("/media/other"))[0] == 404


def test_media_is_only_for_those_who_may_read_its_session(connect):
    mine = Chat(connect("/users", headers={"x-user": "ada"}), "photos")
    ok(mine.post("/inject", message=[image(b"pixels")]))
    route = f"/media/{stored_id(mine)}"

    assert mine.get(route).content == b"pixels"
    other = connect("/users", headers={"x-user": "bob"})
    assert refusal(Chat(other, "photos").get(route))[0] == 403
    assert refusal(Chat(other, "elsewhere").get(route))[0] == 404
    assert refusal(Chat(connect("/locked"), "photos").get(route))[0] == 401
    ok(mine.delete())


def test_ten_megabytes_fit_and_stay_out_of_events_and_frames(chat):
    data = bytes(10 * 2**20)
    with chat.stream() as stream:
        ok(chat.post("/inject", message=[image(data)]))
        frames = stream.through("message/user")

    assert chat.get(f"/media/{stored_id(chat)}").content == data
    assert max(len(str(frames)), len(chat.get().text), len(chat.get("/events").text)) < 10_000


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ([], "1 to 1,000 parts"),
        (["hi"], "message.0: Input should be"),
        ([{"type": "thinking", "thinking": "x"}], "message.0: Input tag 'thinking'"),
        ([image(b"<p>", "text/html")], "not a media type"),
        ([{"type": "audio", "source": {"type": "url", "url": "nowhere"}}], "not an address"),
    ],
    ids=range(5),
)
def test_bad_blocks(chat, message, cause):
    status, error = refusal(chat.post("/inject", message=message))

    assert (status, cause in error) == (400, True), error


def test_a_question_has_its_schema_and_takes_json(skilled):
    skilled.submit("book flat")
    [asked] = [each["data"] for each in skilled.until("suspended")["pending"]]
    ok(skilled.post("/answers", request_id=asked["requestId"], output={"name": "Ada"}))
    skilled.until("completed")

    assert (asked["kind"], asked["reason"]) == ("question", "Who is coming?")
    assert asked["answerSchema"] == BOOKING
    assert skilled.texts()[1] == 'Booked {"name":"Ada"}'


@pytest.mark.parametrize(("behavior", "state"), [("allow", "success"), ("deny", "denied")])
def test_a_verdicts_rules_decide_later_calls(skilled, behavior, state):
    skilled.submit("pay Ada")
    [asked] = [each["data"] for each in skilled.until("suspended")["pending"]]
    verdict = {"request_id": asked["requestId"], "approved": behavior == "allow"}
    rule = {"tool_name": "pay", "behavior": behavior}
    misspelt = skilled.post("/approvals", **verdict, rules=[rule | {"content": {"to": "Ada"}}])
    ok(skilled.post("/approvals", **verdict, rules=[rule | {"rule_content": {"to": "B*"}}]))
    skilled.until("completed")

    assert (asked["reason"], "expiresAt" in asked) == ("Ada is a new payee.", True)
    assert refusal(misspelt) == (400, "rules.0.content: Extra inputs are not permitted.")
    assert skilled.call("pay Bob")["items"][-2]["status"] == state


@pytest.mark.parametrize(("message", "type"), [("busy x", "model/retry"), ("fetch", "tool/retry")])
def test_a_backoff_is_in_the_snapshot_and_in_the_changes(skilled, message, type):
    mirror = Mirror(skilled.snapshot())
    with skilled.stream() as stream:
        skilled.submit(message)
        for frame in stream.through(type):
            mirror.apply(frame)
        [retry] = (waiting := skilled.snapshot())["retries"]
        assert retry["retryAt"] == frame["data"]["retryAt"]
        assert retry["id"] == ("model" if type == "model/retry" else waiting["items"][-1]["id"])
        assert "is busy" in retry["reason"]
        assert mirror.view == comparable(waiting)

        ok(skilled.post("/cancel"))
        for frame in stream.through("turn/cancelled"):
            mirror.apply(frame)
    assert mirror.view["retries"] == skilled.snapshot()["retries"] == []


@pytest.mark.parametrize("required", [True, False])
def test_an_envelope_says_whether_a_custom_event_is_required(required):
    event = Custom(name="noted", data_version=1, required=required, data={})
    record = Entry(seq=1, at=0, turn_id=None, run_id=None, key=None, payload=event).encode()
    envelope = Envelope.of("log", record)

    assert (envelope.type, envelope.required) == ("custom/noted", required)


def test_a_note_is_an_item_in_the_snapshot_and_in_the_changes(skilled):
    mirror = Mirror(skilled.snapshot())
    with skilled.stream() as stream:
        skilled.submit("tick 1")
        for frame in stream.through("turn/completed"):
            mirror.apply(frame)

    [note] = [each["note"] for each in mirror.view["items"] if each["kind"] == "note"]
    assert (note["text"], note["topic"], note["warning"]) == ("Trip", "plan", False)
    assert note["entries"][0] == {"label": "Pack", "detail": None, "state": "done"}
    assert mirror.view == comparable(skilled.snapshot())
