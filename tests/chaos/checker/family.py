"""A parent's log against its children's. Here each call has a child of its own."""

from collections import Counter, defaultdict

from tests.chaos.checker.evidence import Session, text_of
from tests.chaos.checker.replay import Replay

RESULTS = {"completed": "success", "cancelled": "cancelled"}


def a_child_obeys_each_word_once(session):
    for name, child in session.children.items():
        sent = session.events("child/dispatch", sessionId=name)
        sent += session.events("child/order", sessionId=name)
        keys = Counter(f"request:{session.log_id}:{each.seq}" for each in sent)
        heard = Counter(
            e.key for e in child.events("input/received") + child.events("parent/order")
        )
        if extra := heard - keys:
            yield f"{name} obeyed {list(extra)} more often than it was sent"


def a_result_is_the_childs_answer(session):
    for call, child in _calls(session):
        for event in session.events("tool/result", toolCallId=call):
            message, status = event.payload["message"], Replay(child.log).status
            replies = [text_of(e.payload["message"]) for e in child.events("message/assistant")]
            if (state := message["content"][0]["state"]) != RESULTS.get(status):
                yield f"the result of {call} is {state}, but its child is {status}"
            elif state == "success" and [text_of(message)] != replies[-1:]:
                yield f"{call} gave {text_of(message)!r}, but its child said {replies[-1:]}"


def a_waiting_child_is_shown(session):
    """Unless a late result moved it since: a kill can lose the news of that."""
    pending = Replay(session.log).pending
    for call, child in _calls(session):
        asked = session.events("interaction/requested", via=call)
        shown = {each.payload["requestId"] for each in asked} & pending.keys()
        waiting = Replay(child.log).pending.keys()
        if shown != waiting and not child.events("tool/cutoff", cause="abandoned"):
            yield f"the child of {call} waits for {list(waiting)}, but {list(shown)} is shown"


def nested_events_equal_the_childs_log(session):
    last = defaultdict(lambda: 1)  # its creation is no part of the call
    for shown in session.entries("nested"):
        name, seq = shown["source"]["sessionId"], shown["seq"]
        if seq != last[name] + 1:
            yield f"event {seq} of {name} was shown after {last[name]}"
        last[name] = seq
        logged = [each.payload for each in session.children.get(name, Session()).log[seq - 1 : seq]]
        if not logged or shown.get("payload", logged[0]) != logged[0]:
            yield f"event {seq} of {name} was shown, but the log has {logged}"


def _calls(session):
    for event in session.events("child/dispatch"):
        yield (
            event.payload["toolCallId"],
            session.children.get(event.payload["sessionId"], Session()),
        )


CHECKS = [
    a_child_obeys_each_word_once,
    a_result_is_the_childs_answer,
    a_waiting_child_is_shown,
    nested_events_equal_the_childs_log,
]
