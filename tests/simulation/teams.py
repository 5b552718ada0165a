"""Holds the logs of a workflow, a hub or a graph against what its pattern promises."""

from collections import Counter, defaultdict

from perdure.projections import events as ev
from perdure.teams.scope import Remarked
from tests.simulation.agent import STEPS

PROMPTED = "It is your turn."


def check_team(kind, checker):
    check = _check_steps if kind == "workflow" else _check_conversation
    roots = [log for log in checker.logs.values() if log.info.key.agent == "clerk"]
    return [problem for root in roots for problem in check(checker.family.tree(root))]


def _check_steps(logs):
    finished = defaultdict(Counter)  # by turn
    for entry in map(ev.decode, logs[0].records):
        steps = finished[entry.turn_id]
        match entry.payload:
            case ev.ToolFinished(message=message):
                steps.update(each.name for each in message.tool_results if each.state == "success")
            case ev.ToolRequested(call=call) if steps[call.name] >= STEPS[call.name]:
                yield f"the finished step {call.name} ran again"
            case ev.TurnCompleted() if steps != STEPS:
                yield f"a workflow completed with the steps {dict(steps)}"


def _check_conversation(logs):
    root, *members = logs
    said = [
        each.data["remark"] for each in _payloads(root, ev.Custom) if each.name == Remarked.type
    ]
    for log in members:
        name = log.info.key.agent
        heard = [each.message.text for each in _payloads(log, ev.InputReceived)]
        heard = [text for text in heard if text != PROMPTED]
        due = [
            f"{each['speaker']}: {each['text']}" if each["speaker"] else each["text"]
            for each in said
            if each["speaker"] != name
        ]
        # A fork's members start afresh, where the conversation stands.
        starts = range(len(due) + 1) if _payloads(root, ev.SessionForked) else [0]
        if not any(due[at : at + len(heard)] == heard for at in starts):
            yield f"{name} did not observe each message once and in order: {heard}, of {due}"


def _payloads(log, kind):
    return [each.payload for each in map(ev.decode, log.records) if isinstance(each.payload, kind)]
