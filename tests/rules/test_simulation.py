"""The promises, checked after every step of random histories. A test's id holds its seed."""

import math

import pytest

from perdure.actors.session.rules import decide
from perdure.projections import events as ev
from perdure.projections.replay import from_checkpoint, to_checkpoint
from perdure.projections.state import FINISHED, SessionState, evolve
from perdure.projections.transcript import WorkingContext
from tests.rules.chaos import Chaos, random_history
from tests.rules.story import Story, safe

SEEDS = range(40)
STEPS = 250
REASONS = {"unknown_outcome": "UNKNOWN_OUTCOME", "confirmation": "PERMISSION_ASKING"}


class Auditor:
    """Reads the log as a restarted process would, and keeps its own books."""

    def __init__(self, story):
        self.story = story
        self.replayed = SessionState()
        self.restored = SessionState()
        self.context = WorkingContext()
        self.idempotent = {}
        self.may_start = set()
        self.settled = set()
        self.sequential = set()
        self.expiry = {}
        self.not_before = {}
        self.queued = {}
        self.due = []
        self.open_run = None

    def check(self):
        story = self.story
        for entry in story.entries[self.replayed.seq :]:
            assert entry.seq == self.replayed.seq + 1
            stored = ev.decode(entry.encode())
            assert stored == entry
            self.replayed = evolve(self.replayed, stored)
            self.restored = evolve(self.restored, stored)
            if entry.seq % 7 == 0:
                self.restored = from_checkpoint(to_checkpoint(self.restored))
            self.context.apply(stored)
            self._check_calls(stored.payload, stored.at)
            self._check_messages(stored)
            self._check_runs(stored)
        assert self.replayed == story.state
        assert self.restored == story.state
        assert decide(story.state, None, story.world).entries == []
        self._check_context()
        self._check_reason()
        self._check_size()

    def _check_calls(self, payload, at):
        match payload:
            case ev.ToolRequested(call=call, idempotent=idempotent):
                self.idempotent[call.id] = idempotent
                self.may_start.add(call.id)
                self.sequential |= {call.id} if payload.sequential else set()
            case ev.InteractionRequested(kind="confirmation", call=call):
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
            case ev.ToolDispatched(tool_call_id=id):
                assert id not in self.settled, "a call with a result ran again"
                assert id in self.may_start, "a call ran again without leave"
                assert at >= self.not_before.get(id, 0), "a retry came early"
                still_open = [each for each in self.idempotent if each not in self.settled]
                earlier = set(still_open[: still_open.index(id)])
                assert not (earlier and self.sequential & {id, *earlier}), "out of sequence"
                self.may_start.remove(id)
            case ev.ToolCutOff(tool_call_id=id, cause=cause):
                self.idempotent[id] &= cause != "redeclared"
                if self.idempotent[id]:
                    self.may_start.add(id)
            case ev.RecoveryApplied(tool_call_id=id, decision="rerun"):
                self.may_start.add(id)
            case ev.ToolFinished(tool_call_id=id):
                assert id not in self.settled, "a call got two results"
                self.settled.add(id)
            case ev.ModelDispatched() | ev.UserMessage():
                assert self.settled == self.idempotent.keys(), "a call was left without a result"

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
            case ev.ModelDispatched() | ev.ToolDispatched():
                assert self.open_run == entry.run_id
                assert not self.replayed.turn.stopping, "work started after a stop"

    def _check_context(self):
        expected = []
        for message in self.context.messages:
            assert [result.id for result in message.tool_results] == expected[:1]
            expected = expected[1:] + [call.id for call in message.tool_calls]
        assert expected == []
        assert self.story.state.working_messages == len(self.context.messages)
        if not self.story.state.open_turn or not self.story.state.turn.calls:
            results = {result.id for each in self.context.messages for result in each.tool_results}
            assert results == self.settled, "a result never reached the context"

    def _check_reason(self):
        if self.story.state.status == "suspended":
            kinds = {kind for _, kind in self.story.pending}
            assert kinds, "the turn waits for nothing"
            assert self.story.outcome.reason == next(
                (REASONS[kind] for kind in REASONS if kind in kinds), "TOOL_SUSPENDED"
            )

    def _check_size(self):
        """The state holds what is open, and nothing else."""
        state = self.story.state
        calls = state.turn.calls if state.turn else ()
        assert {call.use.id for call in calls} == self.idempotent.keys() - self.settled
        assert [each.turn_id for each in state.queue] == list(self.queued)
        assert list(state.inputs) == self.due


@pytest.mark.parametrize("seed", SEEDS, ids="seed={}".format)
def test_the_promises_hold_whatever_happens(seed):
    chaos = Chaos(seed)
    story, auditor = chaos.story, Auditor(chaos.story)
    for _ in range(STEPS):
        chaos.act()
        auditor.check()

    # When the faults stop, and nobody helps
    story.set_workers(story.new_worker(*(each.worker for each in story.state.dispatches)))
    for _ in range(STEPS):
        story.wait(1)
        if any(not call.asking for call in story.state.turn.calls) or story.state.turn.model:
            chaos.work()
        auditor.check()

    # Then each turn has ended, or waits for a person and says why
    assert all(call.asking for call in story.state.turn.calls if call.dispatch)
    assert story.state.turn.model is None
    waiting = [status for status in story.statuses if status not in FINISHED]
    if waiting:
        assert story.outcome.reason in ("INTERRUPTED", "TOOL_SUSPENDED", *REASONS.values())
        assert waiting == [story.outcome.status] + ["queued"] * len(story.state.queue)
    else:
        assert auditor.due == []


def test_the_random_histories_reach_every_kind_of_event():
    seen = {type(entry.payload) for seed in SEEDS for entry in random_history(seed, STEPS).entries}

    assert set(ev.PAYLOADS) - seen == {ev.SessionForked}


def test_the_state_does_not_grow_with_history():
    story, sizes = Story(), []
    for turn in range(200):
        story.submit("go")
        story.reply("", safe(f"call{turn}"))
        story.kill_worker()
        story.returns(f"call{turn}")
        story.reply("ok")
        sizes.append(len(to_checkpoint(story.state).data))

    assert sizes[-1] <= sizes[0] + 16  # ids, seqs and counts gain digits
