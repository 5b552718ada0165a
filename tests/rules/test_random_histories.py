"""The promises, checked after every step of random histories. A test's id holds its seed."""

import pytest

from perdure.actors.session.rules import decide
from perdure.projections import events as ev
from perdure.projections.replay import from_checkpoint, to_checkpoint
from perdure.projections.state import FINISHED, SessionState, evolve
from tests.rules.auditor import REASONS, Auditor
from tests.rules.chaos import Chaos, random_history
from tests.rules.story import Story, safe

SEEDS = range(40)
STEPS = 250


class StoryAuditor(Auditor):
    def __init__(self, story):
        super().__init__()
        self.story = story
        self.restored = SessionState()

    def check(self):
        story = self.story
        for entry in story.entries[self.state.seq :]:
            stored = ev.decode(entry.encode())
            assert stored == entry
            self.read(stored)
            self.restored = evolve(self.restored, stored)
            if entry.seq % 7 == 0:
                self.restored = from_checkpoint(to_checkpoint(self.restored))
        assert self.state == self.restored == story.state
        assert decide(story.state, None, story.world).entries == []
        self.check_state()


@pytest.mark.parametrize("seed", SEEDS, ids="seed={}".format)
def test_the_promises_hold_whatever_happens(seed):
    chaos = Chaos(seed)
    story, auditor = chaos.story, StoryAuditor(chaos.story)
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
