"""What clients were shown, against the log."""

from collections import defaultdict

from tests.chaos.checker.evidence import text_of
from tests.chaos.checker.replay import Replay

IN_A_FRAME = (
    "message",
    "requestId",
    "kind",
    "call",
    "status",
    "reason",
    "modelCallId",
    "toolCallId",
    "askedBy",
    "via",
)


def streams_have_no_gap_or_repeat(session):
    for due, shown in enumerate(session.entries("event", "frame"), 1):
        if shown["seq"] != due:
            yield f"event {shown['seq']} was shown when {due} was due"
            return


def shown_events_equal_the_log(session):
    log = {event.seq: event for event in session.log}
    for shown in session.entries("event", "frame"):
        if (event := log.get(shown["seq"])) is None:
            yield f"event {shown['seq']} was shown, but is not in the log"
            continue
        expected = {
            "eventId": f"{session.log_id}:{event.seq}",
            "type": event.type,
            "turnId": event.turn,
            "runId": event.run,
        }
        if shown["kind"] == "event":
            expected |= {"payload": event.payload, "occurredAt": event.at}
        else:
            expected["data"] = {k: v for k, v in event.payload.items() if k in IN_A_FRAME}
            if event.type == "model/chunk" and (text := text_of(event.payload["chunk"])):
                expected["text"], shown = text, shown | {"text": _text_added_by(shown)}
        for name, value in expected.items():
            if shown[name] != value:
                yield f"event {event.seq} was shown with {name} {shown[name]!r}, not {value!r}"


def snapshots_equal_the_log(session):
    by_seq = defaultdict(list)
    for snapshot in session.entries("snapshot"):
        by_seq[snapshot["seq"]].append(snapshot)
    replay = Replay()
    for event in [None, *session.log]:
        if event:
            replay.apply(event)
        for snapshot in by_seq.pop(event.seq if event else 0, ()):
            for name, shown, logged in _comparisons(snapshot, replay):
                if shown != logged:
                    yield f"the snapshot at {snapshot['seq']} had {name} {shown}, not {logged}"
    for seq in by_seq:
        yield f"a snapshot stood at {seq}, which is not in the log"


def _text_added_by(frame):
    return "".join(
        text_of(change["item"]) if change["op"] == "item" else change.get("text", "")
        for change in frame["changes"]
    )


def _comparisons(snapshot, replay):
    yield "status", snapshot["status"], replay.status
    pending = {
        each["requestId"]: (each["kind"], each["call"]["id"]) for each in snapshot["pending"]
    }
    yield "pending", pending, replay.pending
    for turn in snapshot["turns"]:
        yield f"turn {turn['turnId']}", turn["status"], replay.turns.get(turn["turnId"])
    # A page is the end of the conversation, and longer than any one reply's calls.
    messages = [item for item in snapshot["items"] if item["kind"] == "message"]
    said = [(item["id"], (item["status"], text_of(item))) for item in messages]
    yield "messages", said, list(replay.said.items())[-max(len(said), 1) :]
    for item in snapshot["items"]:
        if item["kind"] == "tool":
            result = (item["status"], text_of(item)) if text_of(item) else None
            yield item["id"], result, replay.results.get(item["id"].rpartition(":")[2])


CHECKS = [streams_have_no_gap_or_repeat, shown_events_equal_the_log, snapshots_equal_the_log]
