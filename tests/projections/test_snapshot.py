"""Snapshots: pages of a session, read from a real store."""

import pytest

from perdure.eventstore.store import SessionKey
from perdure.projections.items import Items
from perdure.projections.messages import Usage
from perdure.projections.snapshot import MAX_ITEMS, Snapshot
from perdure.projections.transcript import transcript
from perdure.projections.turns import turn_states
from perdure.reading import snapshot as read_snapshot
from tests.projections.saving import checkpoint_at, count_reads, equal_turns, save
from tests.rules.chaos import random_history
from tests.rules.story import Story, calling, safe


async def read_pages(store, key, limit):
    """Oldest first."""
    pages = [await read_snapshot(store, key, limit)]
    while pages[0].earlier:
        pages.insert(0, await read_snapshot(store, key, limit, pages[0].earlier))
    return pages


async def test_an_unused_id_has_an_empty_snapshot(store):
    snapshot = await read_snapshot(store, SessionKey("helper", "new"))

    assert snapshot == Snapshot(session_id="new", cursor="new:0", status="idle")


async def test_a_snapshot_holds_the_state_and_the_cursor_of_one_event(store):
    story = Story()
    story.submit("one", user="alice")
    story.reply("", safe("a"), usage=Usage(input_tokens=5))
    story.asks("a")
    story.submit("two")
    log = await save(store, story.entries)

    snapshot = await read_snapshot(store, log.key)

    assert snapshot.cursor == f"{log.id}:{len(story.entries)}"
    assert (snapshot.status, snapshot.user) == ("suspended", "alice")
    assert snapshot.usage == Usage(input_tokens=5)
    assert [turn.status for turn in snapshot.turns] == ["suspended", "queued"]
    assert [request.call_id for request in snapshot.pending] == ["a"]


@pytest.mark.parametrize("seed", range(8), ids="seed={}".format)
async def test_pages_of_any_size_make_up_the_whole(store, seed):
    entries = random_history(seed, 150).entries
    log = await save(store, entries, checkpoint=checkpoint_at(entries, len(entries) - 10))
    turns = turn_states(entries)

    for limit in (1, 2 + seed, MAX_ITEMS):
        pages = await read_pages(store, log.key, limit)

        assert [item for page in pages for item in page.items] == Items(entries).all()
        assert [message for page in pages for message in page.messages] == transcript(entries)
        assert {turn for page in pages for turn in page.turns} == set(turns.values())
        assert all(len(page.items) == limit for page in pages[1:])
        assert pages[0].items
        for page in pages:
            listed = [turn.turn_id for turn in page.turns]
            assert len(listed) == len(set(listed))
            assert {item.turn_id for item in page.items} <= {None, *listed}


async def test_an_item_is_whole_even_if_it_finished_after_its_page(store):
    story = calling(safe("a"), safe("b"))
    story.returns("b")
    story.returns("a", "slow")
    log = await save(store, story.entries)

    _, first, _ = await read_pages(store, log.key, 1)

    assert [(item.status, item.text) for item in first.items] == [("success", "slow")]


async def test_an_old_page_shows_how_its_turns_ended_in_the_end(store):
    story = Story()
    story.submit("one")
    story.model_fails()
    story.inject("a note")
    story.resume()
    story.reply("1")
    story.chat("two")
    log = await save(store, story.entries)

    oldest, *_ = await read_pages(store, log.key, 1)

    assert [turn.status for turn in oldest.turns] == ["completed", "completed"]


async def test_paging_back_is_unaffected_by_new_events(store):
    story = equal_turns(3)
    log = await save(store, story.entries)
    older, newer = await read_pages(store, log.key, 5)

    story.chat("more")
    await save(store, story.entries)

    assert (await read_snapshot(store, log.key, 5, newer.earlier)).items == older.items


async def test_a_position_outside_the_log_means_its_nearest_end(store):
    log = await save(store, equal_turns(2).entries)

    assert (await read_snapshot(store, log.key, before=1)).items == ()
    assert await read_snapshot(store, log.key, before=10**9) == await read_snapshot(store, log.key)


async def test_a_commit_during_the_reading_is_left_out_whole(store, monkeypatch):
    story = equal_turns(2)
    log = await save(store, story.entries)
    before = await read_snapshot(store, log.key)
    story.chat("meanwhile")
    read = store.read

    async def read_after_a_commit(*args, **kwargs):
        monkeypatch.undo()
        await save(store, story.entries)
        return await read(*args, **kwargs)

    monkeypatch.setattr(store, "read", read_after_a_commit)

    assert await read_snapshot(store, log.key) == before
    assert await read_snapshot(store, log.key) != before


@pytest.mark.parametrize("back", [0, 200], ids=["the last page", "an earlier page"])
async def test_a_page_reads_no_more_of_a_long_history_than_of_a_short_one(store, monkeypatch, back):
    records, counts = count_reads(store, monkeypatch), []
    for turns in (60, 240):
        entries = equal_turns(turns).entries
        log = await save(store, entries, str(turns), checkpoint_at(entries, len(entries) - 20))
        records.clear()

        page = await read_snapshot(store, log.key, 10, before=log.head + 1 - back)

        assert len(page.items) == 10
        counts.append(len(records))
    assert counts[0] == counts[1]
