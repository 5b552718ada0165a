"""Where each turn stands, and what it came to."""

from perdure.eventstore.store import Fence
from perdure.projections.messages import Usage
from perdure.projections.turns import is_live, live_turns, read_outcome, turn_states
from tests.projections.saving import save
from tests.rules.chaos import random_history
from tests.rules.story import Story, fold, safe


def test_a_turn_has_a_run_once_it_starts():
    story = Story()
    story.submit("one")
    story.submit("two")

    running, queued = turn_states(story.entries).values()

    assert (running.status, running.run_id) == ("running", story.state.turn.run_id)
    assert (queued.status, queued.run_id) == ("queued", None)


def test_only_the_latest_and_the_queued_turns_are_live():
    story = Story()
    story.chat("one")
    story.submit("two")
    story.submit("three")

    ids = list(turn_states(story.entries))

    assert [is_live(story.state, id) for id in ids] == [False, True, True]
    assert list(live_turns(story.state)) == ids[1:]


def test_the_state_and_the_log_agree_on_the_live_turns():
    entries = random_history(seed=1, steps=200).entries
    ends_of_commits = [each.seq for each in entries if each.payload.type == "model/dispatch"]

    for seq in ends_of_commits:
        live = live_turns(fold(entries[:seq]))
        assert live.items() <= turn_states(entries[:seq]).items()


async def test_an_old_turns_outcome_is_what_it_was_when_it_ended(store):
    story, outcomes = Story(), []
    story.submit("completes")
    story.reply("Hello", usage=Usage(input_tokens=5, output_tokens=1))
    outcomes.append(story.outcome)
    story.submit("fails")
    story.reply("Looking.", safe("a"))
    story.returns("a")
    story.model_fails("Overloaded")
    outcomes.append(story.outcome)
    story.submit("is cancelled")
    story.cancel()
    outcomes.append(story.outcome)
    story.chat("the latest")

    log = await save(store, story.entries)

    assert [await read_outcome(store, log.id, each.turn_id) for each in outcomes] == outcomes
    assert [(each.text, each.output) for each in outcomes] == [
        ("Hello", "Hello"),
        ("Looking.", None),
        ("", None),
    ]


async def test_a_turn_that_failed_and_was_resumed_has_its_last_outcome(store):
    story = Story()
    story.submit("hi")
    story.model_fails()
    story.resume()
    story.reply("Hello")

    log = await save(store, story.entries)

    assert (await read_outcome(store, log.id, story.state.turn.id)).output == "Hello"
    assert await read_outcome(store, log.id, "no such turn") is None


async def test_a_log_that_is_deleted_meanwhile_gives_no_outcome_without_its_text(store):
    story, find = Story(), store.find
    story.chat("hi")
    log = await save(store, story.entries)

    async def find_and_delete(*args):
        found = await find(*args)
        await store.delete(Fence(log.id, log.epoch, generation=1))
        return found

    store.find = find_and_delete

    assert await read_outcome(store, log.id, story.state.turn.id) is None
