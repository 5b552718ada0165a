"""Reads a log as a restarted process would, and keeps its own books on what the rules allow."""

import math

from perdure.projections import events as ev
from perdure.projections import family
from perdure.projections.messages import Usage
from perdure.projections.state import SessionState, evolve
from perdure.projections.transcript import WorkingContext

REASONS = {"unknown_outcome": "UNKNOWN_OUTCOME", "confirmation": "PERMISSION_ASKING"}


def check_context(messages):
    expected = []
    for message in messages:
        results = [result.id for result in message.tool_results]
        assert results == expected[:1], "promise 7: a call and its result are apart"
        expected = expected[1:] + [call.id for call in message.tool_calls]
    assert expected == [], "promise 7: a call has no result"


class Auditor:
    def __init__(self):
        self.state = SessionState()
        self.context = WorkingContext()
        self.idempotent = {}
        self.workers = {}
        self.may_start = set()
        self.settled = set()
        self.summed_up = set()
        self.sequential = set()
        self.expiry = {}
        self.not_before = {}
        self.queued = {}
        self.due = []
        self.replies = {}
        self.open_run = None
        self.children = {}  # by open call: the session, and its status as last heard
        self.shown = {}  # by request of a child's: the call
        self.usage = {}  # by turn

    def read(self, entry):
        assert entry.seq == self.state.seq + 1, "promise 3: the log has a gap"
        self.state = evolve(self.state, entry)
        if isinstance(entry.payload, ev.ContextCompacted):
            older = self.context.messages[: entry.payload.removed]
            self.summed_up |= {result.id for each in older for result in each.tool_results}
        self.context.apply(entry)
        self._check_calls(entry.payload, entry.at)
        self._check_messages(entry)
        self._check_runs(entry)
        self._check_children(entry.payload)
        self._check_usage(entry)

    def text(self, turn_id):
        return self.replies.get(turn_id, "")

    def check_state(self):
        """It holds what is open and nothing else, and a suspended turn says what it waits for."""
        state, messages = self.state, self.context.messages
        calls = state.turn.calls if state.turn else ()
        assert {call.use.id for call in calls} == self.idempotent.keys() - self.settled
        assert [each.turn_id for each in state.queue] == list(self.queued)
        assert list(state.inputs) == self.due
        check_context(messages)
        assert state.working_messages == len(messages)
        if not calls:
            results = {result.id for each in messages for result in each.tool_results}
            assert results == self.settled - self.summed_up, "a result never reached the context"
        assert {each.request_id for each in state.pending if each.asked_by} == self.shown.keys()
        assert state.usage == sum(self.usage.values(), Usage()), "usage does not add up"
        if state.status == "suspended":
            kinds = {each.kind for each in state.pending}
            assert kinds, "the turn waits for nothing"
            reasons = (REASONS[kind] for kind in REASONS if kind in kinds)
            assert state.turn.reason == next(reasons, "TOOL_SUSPENDED")

    def _check_calls(self, payload, at):
        match payload:
            case ev.ToolRequested(call=call, idempotent=idempotent):
                self.idempotent[call.id] = idempotent
                self.may_start.add(call.id)
                self.sequential |= {call.id} if payload.sequential else set()
            case ev.InteractionRequested(kind="confirmation", call=call, via=None):
                self.may_start.remove(call.id)
                self.expiry[call.id] = payload.expires_at or math.inf
            case ev.ToolDecided(tool_call_id=id, approved=True, by=None):
                assert at < self.expiry[id], "an approval counted after it had expired"
                self.may_start.add(id)
            case ev.ToolRetried(tool_call_id=id, retry_at=retry_at):
                assert self.idempotent[id], "a call that is not idempotent was retried"
                self.may_start.add(id)
                self.not_before[id] = retry_at
            case ev.ToolAnswered(tool_call_id=id) if self.idempotent[id]:
                self.may_start.add(id)
            case ev.ToolDispatched(tool_call_id=id) | family.ChildDispatched(tool_call_id=id):
                assert id not in self.settled, "a call with a result ran again"
                assert id in self.may_start, "promise 4: a call ran again without leave"
                assert at >= self.not_before.get(id, 0), "a retry came early"
                still_open = [each for each in self.idempotent if each not in self.settled]
                earlier = set(still_open[: still_open.index(id)])
                assert not (earlier and self.sequential & {id, *earlier}), "out of sequence"
                self.may_start.remove(id)
                self.workers[id] = vars(payload).get("worker")
            case ev.ToolCutOff(tool_call_id=id, cause=cause):
                self.idempotent[id] &= cause != "redeclared"
                if self.idempotent[id] or cause == "unstarted":
                    self.may_start.add(id)
            case ev.RecoveryApplied(tool_call_id=id, decision="rerun"):
                self.may_start.add(id)
            case ev.ToolFinished(tool_call_id=id):
                assert id not in self.settled, "a call got two results"
                self.settled.add(id)
            case ev.ModelDispatched() | ev.UserMessage():
                assert self.settled == self.idempotent.keys(), "a call was left without a result"

    def _check_children(self, payload):
        match payload:
            case family.ChildDispatched(tool_call_id=id, key=key):
                busy = [each for each, _ in self.children.values()]
                assert key not in busy, "a child was given two calls at once"
                self.children[id] = key, "running"
            case family.ChildOrdered(tool_call_id=id, key=key, intent=intent):
                assert self.children[id][0] == key, "an order went to another child"
                if intent in ("respond", "reconcile"):
                    assert self.shown.get(payload.request_id) == id, "an answer went astray"
                assert not (intent == "resume" and self.state.turn.stopping)
                self.children[id] = key, "running"
            case family.ChildReported(tool_call_id=id, status=status):
                self.children[id] = self.children[id][0], status
            case ev.InteractionRequested(request_id=request, via=str(id)):
                assert request not in self.shown, "a child's request is shown twice"
                self.shown[request] = id
            case ev.InteractionResolved(request_id=request):
                self.shown.pop(request, None)
            case ev.ToolFinished(tool_call_id=id):
                assert id not in self.shown.values(), "a child's request outlived its call"
                self.children.pop(id, None)
            case ev.TurnInterrupted() | ev.TurnSuspended():
                statuses = [status for _, status in self.children.values()]
                assert "running" not in statuses, "a turn came to rest before its child"

    def _check_usage(self, entry):
        spent = self.usage.get(entry.turn_id, Usage())
        match entry.payload:
            case ev.AssistantMessage(message=said) | ev.ToolFinished(message=said) if said.usage:
                self.usage[entry.turn_id] = spent + said.usage
            case ev.ModelConsulted(usage=usage) if usage:
                self.usage[entry.turn_id] = spent + usage
            case ev.TurnStopped(usage=usage):
                assert (usage or Usage()) == spent, "a turn's usage does not add up"

    def _check_messages(self, entry):
        """A submitted message falls due when its turn starts, and any other at once."""
        match entry.payload:
            case ev.InputReceived(kind="submit", message=message):
                self.queued[entry.turn_id] = message
            case ev.InputReceived(message=message):
                self.due.append(message)
            case ev.TurnStarted():
                assert entry.turn_id == next(iter(self.queued)), "a turn jumped the queue"
                if message := self.queued.pop(entry.turn_id):
                    self.due.append(message)
            case ev.TurnCancelled():
                self.queued.pop(entry.turn_id, None)
            case ev.UserMessage(message=message):
                assert message == self.due.pop(0) == self.context.messages[-1]
            case ev.ModelDispatched():
                assert self.due == [], "the model was called without an accepted message"
            case ev.AssistantMessage(message=message):
                self.replies[entry.turn_id] = message.text
            case ev.TurnCompleted():
                assert {"chat_input_kind": "steer"} not in [each.metadata for each in self.due]

    def _check_runs(self, entry):
        match entry.payload:
            case ev.RunStarted():
                assert self.open_run is None
                self.open_run = entry.run_id
            case ev.RunEnded():
                assert self.open_run == entry.run_id
                self.open_run = None
            case ev.ModelDispatched() | ev.ToolDispatched() | family.ChildDispatched():
                assert self.open_run == entry.run_id
                assert not self.state.turn.stopping, "work started after a stop"
