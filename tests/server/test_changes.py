"""Frames and snapshots are two views of one fold. These need no server, and no Ray."""

import pytest

from perdure import StateError
from perdure.eventstore.opening import open_store
from perdure.eventstore.store import Fence, SessionKey
from perdure.projections.changes import Changes
from perdure.server.schemas import StreamFrame
from perdure.server.views import Views
from tests.projections.saving import checkpoint_at, count_reads, equal_turns, save
from tests.rules.chaos import Chaos, random_history
from tests.rules.story import Story
from tests.server.mirror import Mirror, comparable

KEY = SessionKey("helper", "chat")
ALL = 5000


@pytest.fixture
async def store():
    store = await open_store("memory://")
    yield store
    await store.close()


def changes_of(entries):
    fold = Changes()
    return [fold.apply(entry) for entry in entries]


@pytest.mark.parametrize("seed", range(8), ids="seed={}".format)
async def test_frames_alone_keep_a_snapshot_current_and_history_shows_each_moment(store, seed):
    chaos, views, fold = Chaos(seed), Views(store, KEY, None), Changes()
    mirror = Mirror((await views.snapshot(ALL, None)).model_dump(mode="json"))
    moments = []
    for _ in range(120):
        chaos.act()
        if not (new := chaos.story.entries[mirror.seq :]):
            continue
        log = await save(store, chaos.story.entries)
        for entry in new:
            frame = StreamFrame.folding(log.id, entry.encode(), fold)
            mirror.apply(frame.model_dump(mode="json"))
        moments.append(await views.snapshot(ALL, None))

        assert mirror.view == comparable(moments[-1].model_dump(mode="json"))

    for then in moments[::3]:
        page = await views.history(then.cursor, ALL, None)
        assert (page.items, page.messages) == (then.items, then.messages)
        assert set(page.turns) == set(then.turns)

    reasons = {turn.turn_id: turn.reason for turn in moments[-1].turns}
    page = await views.snapshot(3, None)
    while page.earlier:
        page = await views.snapshot(3, page.earlier)
        assert all(turn.reason == reasons[turn.turn_id] for turn in page.turns)


def test_the_random_histories_reach_every_kind_of_change():
    histories = [random_history(seed, 120).entries for seed in range(24)]
    seen = {change.op for each in histories for changes in changes_of(each) for change in changes}

    assert len(seen) == 12


async def test_a_fold_that_starts_at_any_event_gives_the_same_changes(store):
    entries = random_history(3, 150).entries
    log = await save(store, entries)
    expected = changes_of(entries)

    for seq in range(len(entries)):
        fold = await Changes.after(store, log.id, seq)
        assert [fold.apply(entry) for entry in entries[seq : seq + 12]] == expected[seq : seq + 12]


def test_a_chunk_costs_its_own_size_however_long_the_reply_is():
    story = Story()
    story.submit("go")
    for _ in range(300):
        story.stream("0123456789")

    [change] = changes_of(story.entries)[-1]
    assert (change.op, change.text) == ("text", "0123456789")


def test_a_tool_name_that_arrives_late_reaches_the_client():
    story = Story()
    story.submit("go")
    story.stream("{", "c1", "")
    story.stream("}", "c1", "look")

    [change] = changes_of(story.entries)[-1]
    assert [(call.name, call.content) for call in change.item.tool_calls] == [("look", "{}")]


async def test_a_read_that_a_delete_overtakes_is_not_called_damage(store, monkeypatch):
    log, read = await save(store, equal_turns(2).entries), store.read

    async def read_after_delete(*arguments, **options):
        await store.delete(Fence(log.id, log.epoch, (await store.owner()).generation))
        return await read(*arguments, **options)

    monkeypatch.setattr(store, "read", read_after_delete)
    with pytest.raises(StateError, match="deleted just now"):
        await Views(store, KEY, None).snapshot(10, None)


async def test_reading_costs_no_more_in_a_long_log_than_in_a_short_one(store, monkeypatch):
    costs = []
    for turns in (40, 400):
        entries = equal_turns(turns).entries
        log = await save(store, entries, str(turns), checkpoint_at(entries, len(entries) - 5))
        views, middle = Views(store, log.key, None), len(entries) // 2
        with monkeypatch.context() as patch:
            reads = count_reads(store, patch)
            await Changes.after(store, log.id, middle)
            await views.snapshot(10, None)
            costs.append(len(reads))
            await views.history(str(middle), 10, None)
            assert len(reads) < 1200  # a scan reads up to 512 events ahead

    assert costs[1] <= costs[0]
