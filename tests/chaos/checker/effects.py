"""What tools and the model really did, against the log.

A ledger line holds the log's committed head at the moment before its effect.
"""

from collections import Counter, defaultdict

from tests.chaos.checker.evidence import text_of

# From the agent's definition. The log's own word for it is not to be trusted here.
IDEMPOTENT = {"lookup"}
GATED = {"refund"}


def each_run_has_its_own_dispatch(session):
    for call, number, line in _runs(session):
        given = {"name": line["tool"], "arguments": line["arguments"]}
        if (count := _count_before(line, session, "tool/dispatch", **given)) < number:
            yield f"run {number} of {call} began after {count} committed dispatches"


def unsafe_calls_repeat_only_on_request(session):
    for call, number, line in _runs(session):
        reruns = _count_before(line, session, "recovery/applied", decision="rerun")
        if line["tool"] not in IDEMPOTENT and number > reruns + 1:
            yield f"{call} ran {number} times after {reruns} reruns were asked for"


def a_call_keeps_its_own_key(session):
    pairs = {(line["call"], line["key"]) for line in session.ledger}
    for call, count in Counter(call for call, _ in pairs).items():
        if count > 1:
            yield f"{call} had {count} idempotency keys"
    for key, count in Counter(key for _, key in pairs).items():
        if count > 1:
            yield f"{count} calls had the idempotency key {key}"


def nothing_runs_after_its_result(session):
    for call, _, line in _runs(session):
        # A node can freeze an instant before an effect, and thaw after Ray has given it up.
        if not line.get("zombie") and _count_before(line, session, "tool/result"):
            yield f"{call} ran at {line['head']}, when it had a result"


def nothing_runs_without_its_approval(session):
    for call, _, line in _runs(session):
        if line["tool"] in GATED and not _count_before(
            line, session, "tool/decision", approved=True
        ):
            yield f"{call} ran at {line['head']}, when nobody had approved it"


def results_agree_with_the_ledger(session):
    for event in session.events("tool/result"):
        call, message = event.payload["toolCallId"], event.payload["message"]
        state, text = message["content"][0]["state"], text_of(message)
        if session.events("child/dispatch", toolCallId=call):
            continue
        receipts = [line["receipt"] for line in session.ledger if line["call"] == call]
        if state == "success" and text not in receipts:
            yield f"{call} succeeded with {text!r}, but its runs gave {receipts}"
        elif state in ("denied", "cancelled") and receipts:
            yield f"{call} ran, but its result is {state}: {text}"
        elif state == "error" and not event.payload.get("reconciled"):
            yield f"{call} failed, which these tools never do: {text}"


def contexts_pair_calls_with_results(session):
    for context in session.contexts:
        awaited = []
        for role, id, calls in [*context, ("user", "the end", [])]:
            if (calls if role == "tool" else []) != awaited[:1]:
                yield f"the model got {id} ({role} {calls}) where the results {awaited} were due"
                break
            awaited = awaited[1:] if role == "tool" else calls


def each_model_call_has_its_own_dispatch(session):
    """And was given the whole conversation as of that dispatch."""
    dispatched, so_far = Counter(), []
    for event in session.log:
        if event.type in ("message/user", "message/assistant", "tool/result"):
            so_far.append((event.payload["message"]["role"], event.payload["message"]["id"]))
        elif event.type == "model/dispatch":
            dispatched[_identity(so_far)] += 1
    called = Counter(_identity([each[:2] for each in context]) for context in session.contexts)
    for (spoken, _), count in (called - dispatched).items():
        yield f"{count} model calls have no dispatch with their context, which ends {spoken[-1:]}"


def _identity(messages):
    # Results are logged as they arrive, and given to the model in the order of the calls.
    results = sorted(id for role, id in messages if role == "tool")
    return tuple(id for role, id in messages if role != "tool"), tuple(results)


def _runs(session):
    """Each ledger line, and which of its call's runs it is."""
    numbers = defaultdict(int)
    for line in sorted(session.ledger, key=lambda line: line["head"]):
        numbers[line["call"]] += 1
        yield line["call"], numbers[line["call"]], line


def _count_before(line, session, type, **fields):
    events = session.events(type, toolCallId=line["call"], **fields)
    return sum(event.seq <= line["head"] for event in events)


CHECKS = [
    each_run_has_its_own_dispatch,
    unsafe_calls_repeat_only_on_request,
    a_call_keeps_its_own_key,
    nothing_runs_after_its_result,
    nothing_runs_without_its_approval,
    results_agree_with_the_ledger,
    contexts_pair_calls_with_results,
    each_model_call_has_its_own_dispatch,
]
