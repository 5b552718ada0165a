"""What clients sent and were told, against the log."""

from collections import Counter

from tests.chaos.checker.evidence import text_of


def acknowledged_is_logged_once(session):
    commands = session.commands()
    for id, answer in _acknowledgements(session):
        found = _records_of(session, commands[id])
        if len(found) != 1:
            yield f"{commands[id]} was acknowledged, and is in the log {len(found)} times"
        elif answer.get("turnId", found[0].turn) != found[0].turn:
            yield f"{commands[id]} was answered with {answer}, but is in turn {found[0].turn}"


def acknowledged_is_in_the_next_snapshot(session):
    """Being in the log at the end would not show that it was there in time."""
    commands, floor = session.commands(), 0
    for entry in session.entries("told", "snapshot"):
        if entry["kind"] == "snapshot":
            if entry["seq"] < floor:
                yield f"a snapshot stood at {entry['seq']}, after the client had heard of {floor}"
            floor = entry["seq"]
        elif _took_effect(entry):
            floor = max(
                [floor, *(each.seq for each in _records_of(session, commands[entry["id"]]))]
            )


def logged_was_sent_once(session):
    accounted = set()
    for command in session.commands().values():
        found = _records_of(session, command)
        accounted.update(event.seq for event in found)
        if len(found) > 1:
            yield f"{command} is in the log {len(found)} times"
    by_a_person = ("input/received", "run/stop_requested", "tool/decision", "recovery/applied")
    for event in () if session.is_child else session.log:
        passed_on = event.type == "child/order" and "requestId" in event.payload
        if (passed_on or event.type in by_a_person) and event.seq not in accounted:
            yield f"nobody sent the {event.type} at {event.seq}"


def refused_left_no_trace(session):
    """Only if it was sent once: a retry is rightly refused when the first attempt got through."""
    commands = session.commands()
    attempts = Counter(entry["command"]["id"] for entry in session.entries("sent"))
    for entry in session.entries("refused"):
        command = commands[entry["id"]]
        if command["verb"] in ("submit", "inject"):
            yield f"{command} fits any state, but was refused: {entry['error']}"
        elif attempts[entry["id"]] == 1 and _records_of(session, command):
            yield f"{command} was refused, but is in the log"


def outcomes_equal_the_log(session):
    for _, answer in _acknowledgements(session):
        if "status" in answer and not any(
            all(answer.get(name, value) == value for name, value in state.items())
            for state in _states_of(session, answer["turnId"])
        ):
            yield f"the log never had the turn as {answer}"


def outages_are_no_bugs(session):
    for entry in session.entries("outage"):
        if "Internal error" in entry["error"]:
            yield entry["error"]


def _took_effect(told):
    return told["answer"].get("requested", True)


def _acknowledgements(session):
    return [(told["id"], told["answer"]) for told in session.entries("told") if _took_effect(told)]


def _records_of(session, command):
    """Found by content, since the log's request ids are part of what is being tested."""

    def since_the_snapshot(type, **fields):
        return [each for each in session.events(type, **fields) if each.seq > command["seen"]]

    if passed_on := session.events("child/order", reason=command["id"]):
        return [each for each in passed_on if each.payload["requestId"] == command["request"]]
    match command["verb"]:
        case "submit" | "steer" | "inject" as kind:
            received = session.events("input/received", kind=kind)
            return [e for e in received if text_of(e.payload["message"]) == command["message"]]
        case "interrupt":
            stops = since_the_snapshot("run/stop_requested", intent="interrupt")
            return [each for each in stops if each.run == command["run"]]
        case "cancel":
            stops = since_the_snapshot("run/stop_requested", intent="cancel")
            return [each for each in stops if each.turn == command["turn"]]
        case "resume":
            resumes = since_the_snapshot("turn/resumed")
            return [each for each in resumes[:1] if each.turn == command["turn"]]
        case "approve":
            verdict = {"toolCallId": command["call"], "approved": command["approved"]}
            return session.events("tool/decision", reason=command["id"], **verdict)
        case "reconcile":
            [decision] = command["decision"]
            verdict = {"toolCallId": command["call"], "decision": decision}
            return session.events("recovery/applied", reason=command["id"], **verdict)


def _states_of(session, turn):
    """Every state that the turn has been in."""
    replies = {e.seq: text_of(e.payload["message"]) for e in session.events("message/assistant")}
    for event in session.log:
        if event.turn != turn:
            continue
        if event.type == "input/received" and event.payload["kind"] == "submit":
            yield {"status": "queued", "reason": "PARKED", "text": ""}
        elif event.type == "run/start":
            yield {"status": "running", "runId": event.run}
        elif event.type.startswith("turn/") and "reason" in event.payload:
            yield {
                "status": event.type.removeprefix("turn/"),
                "reason": event.payload["reason"],
                "text": replies.get(event.payload.get("replySeq"), ""),
            }


CHECKS = [
    acknowledged_is_logged_once,
    acknowledged_is_in_the_next_snapshot,
    logged_was_sent_once,
    refused_left_no_trace,
    outcomes_equal_the_log,
    outages_are_no_bugs,
]
