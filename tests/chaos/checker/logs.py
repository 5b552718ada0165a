"""What must hold of each log once the faults have stopped."""

from collections import Counter, defaultdict

from tests.chaos.checker.evidence import text_of
from tests.chaos.checker.replay import FINISHED, Replay

WAITS_FOR = {"UNKNOWN_OUTCOME": "unknown_outcome", "PERMISSION_ASKING": "confirmation"}


def the_log_is_gapless(session):
    seqs = [event.seq for event in session.log]
    if seqs != list(range(1, session.head + 1)):
        odd = sorted(set(seqs) ^ set(range(1, session.head + 1)))
        yield f"the head is {session.head}, and the events {odd} are missing or beyond it"


def a_reply_is_its_chunks(session):
    streamed = defaultdict(str)
    for event in session.events("model/chunk"):
        streamed[event.payload["modelCallId"]] += text_of(event.payload["chunk"])
    for event in session.events("message/assistant"):
        message = event.payload["message"]
        if text_of(message) != streamed[message["id"]]:
            yield f"reply {event.seq} is {text_of(message)!r}, not {streamed[message['id']]!r}"


def a_call_has_one_result(session):
    turns = Replay(session.log).turns
    results = Counter(event.payload["toolCallId"] for event in session.events("tool/result"))
    for event in session.events("tool/requested"):
        count = results[call := event.payload["call"]["id"]]
        if count > 1 or (not count and turns.get(event.turn) in FINISHED):
            yield f"{call} has {count} results"


def a_message_joins_once(session):
    replay = Replay(session.log)
    started = {event.turn for event in session.events("turn/start")}
    joined = Counter(event.payload["message"]["id"] for event in session.events("message/user"))
    for event in session.events("input/received"):
        if event.payload["kind"] == "inject":
            is_due = replay.status in (*FINISHED, "idle")
        else:
            is_due = event.turn in started and replay.turns[event.turn] in FINISHED
        count = joined[event.payload["message"]["id"]]
        if count > 1 or (is_due and not count):
            yield f"the message of event {event.seq} joined the conversation {count} times"


def stopped_stays_stopped(session):
    """From a request to stop, no work starts until a person says so, and never after a cancel."""
    resumes = [each for each in session.commands().values() if each["verb"] == "resume"]
    stops = {}
    for event in session.log:
        if event.type in ("run/stop_requested", "turn/cancelled"):
            stops[event.turn] = event
        elif (stop := stops.get(event.turn)) is None:
            continue
        elif event.type == "turn/resumed" and stop.payload.get("intent") == "interrupt":
            asked = any(stop.seq <= each["seen"] < event.seq for each in resumes)
            if not (asked or _follows_a_settlement(session, event)):
                yield f"the turn interrupted at {stop.seq} resumed by itself at {event.seq}"
            del stops[event.turn]
        elif event.type in ("model/dispatch", "tool/dispatch", "run/start", "turn/completed"):
            yield f"the turn stopped at {stop.seq} has a {event.type} at {event.seq}"


def every_turn_ends_or_waits_for_a_reason(session):
    replay = Replay(session.log)
    parks_the_queue = replay.status in ("suspended", "interrupted")
    for turn, status in replay.turns.items():
        if status == "failed":
            yield f"turn {turn} failed, which this model never does"
        elif status == "running" or (status == "queued" and not parks_the_queue):
            yield f"turn {turn} is still {status}"
        elif status in ("suspended", "interrupted") and turn != replay.latest:
            yield f"turn {turn} was left {status}, and overtaken"
        elif status == "suspended":
            reason = session.events("turn/suspended")[-1].payload["reason"]
            if WAITS_FOR.get(reason) not in {kind for kind, _ in replay.pending.values()}:
                yield f"turn {turn} waits for {reason}, but {replay.pending} is pending"
    for stop in session.events("run/stop_requested", intent="cancel"):
        if replay.turns[stop.turn] != "cancelled":
            yield f"turn {stop.turn} was cancelled, but is {replay.turns[stop.turn]}"


def _follows_a_settlement(session, resumed):
    """Settling an interrupted turn's last request resumes it, in the same commit."""
    settlements = [*session.events("tool/decision"), *session.events("recovery/applied")]
    settlements += session.events("parent/order", intent="resume")
    settlements += [each for each in session.events("child/order") if "requestId" in each.payload]
    return any(each.at == resumed.at and each.seq < resumed.seq for each in settlements)


CHECKS = [
    the_log_is_gapless,
    a_reply_is_its_chunks,
    a_call_has_one_result,
    a_message_joins_once,
    stopped_stays_stopped,
    every_turn_ends_or_waits_for_a_reason,
]
