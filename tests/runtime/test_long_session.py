"""Weeks of one conversation, with real deaths along the way."""

import random

from perdure import Runtime
from perdure.harness import Compaction, Workspace
from tests.harness.scribe import Scribe, use
from tests.runtime.observe import actors
from tests.support import sigkill, wait_until

TURNS = 2000
TRIGGER = 30


class Bounded(Scribe):
    def _step(self, messages):
        assert len(messages) <= TRIGGER
        return super()._step(messages)


def test_the_context_stays_small_the_transcript_whole_and_an_early_fact_found(shared_ray, tmp_path):
    workspace = Workspace(tmp_path / "ws", flush_after_call=False, consolidate_seconds=None)
    agent = Bounded().agent(workspace, Compaction(trigger_messages=TRIGGER, keep_messages=10))
    said = [f"FACT {n} is round" if n % 50 == 0 else f"Turn {n}" for n in range(1, TURNS + 1)]
    said[2] = "FACT the 数据库迁移 is on Friday"
    kinds = ["AgentActor", "SessionActor"] * 3
    with Runtime([agent], store=tmp_path / "sessions.db", pool_size=1) as runtime:
        chat, seeded = runtime.session(agent, "weeks", user="ann"), random.Random(1)
        for start in range(0, TURNS, 250):
            turns = [chat.submit(text) for text in said[start : start + 250]]
            if kinds:
                seeded.choice(turns[:200]).wait()
                sigkill(wait_until(lambda kind=kinds.pop(): actors(kind)))  # noqa: B008
            assert turns[-1].wait().text == "Noted."

        messages = chat.snapshot(limit=5000).messages
        assert [each.text for each in messages] == [x for text in said for x in (text, "Noted.")]
        assert use(chat, "memory_search", query="迁移").endswith(f":- {said[2]}")
        facts = [hit.content for hit in workspace.index("ann").search("round", 100)]
        assert sorted(facts) == sorted(f"- {text}" for text in said[:-1] if "round" in text)
        assert list(chat.events(types=["run/recovered"]))
