"""Deleting and inserting whole logs, following all of them, and notes."""

import asyncio
from typing import Any

import pytest

from perdure.eventstore.errors import (
    ConflictError,
    LogDeletedError,
)
from perdure.eventstore.store import (
    Checkpoint,
    EventStore,
    LogInfo,
    SessionKey,
    Summary,
)
from perdure.testing.contract.fixtures import Fixtures
from perdure.testing.contract.logs import (
    Writer,
    activate,
    keys,
    record,
    written,
)

WHOLE = LogInfo(
    SessionKey("helper", "chat"), "00000000000000ab", 7, 3, 1003, Summary("a", "b", "c", 4)
)
ITS_EVENTS = [record(1), record(2, key="k"), record(3)]


class Keeping(Fixtures):
    # Deleting

    async def test_delete_erases_all_of_one_session_and_is_safe_to_repeat(
        self, store: EventStore
    ) -> None:
        everything: dict[str, Any] = {
            "key": "k",
            "summary": Summary(wake_at=1),
            "checkpoint": Checkpoint(1, 1, "s"),
        }
        gone, kept = [await written(store, id, **everything) for id in ("gone", "kept")]

        await store.delete(gone.fence)
        await store.delete(gone.fence)

        async def traces(writer: Writer) -> list[object]:
            return [
                await store.describe(writer.key),
                await writer.read(),
                await store.find(writer.id, "k"),
                await store.checkpoint(writer.id),
                writer.key in await store.due(1),
                writer.key in keys(await store.sessions()),
            ]

        assert not any(await traces(gone))
        assert all(await traces(kept))

    async def test_a_reused_key_matches_nothing_old(self, store: EventStore) -> None:
        old = await activate(store)
        await store.delete(old.fence)

        new = await activate(store)

        assert new.id != old.id
        with pytest.raises(LogDeletedError):
            await old.write()
        await new.write()
        await store.delete(old.fence)
        assert await new.read() == [record(1)]

    # Inserting

    async def test_an_inserted_log_is_as_it_was_given_and_goes_on_like_any_other(
        self, store: EventStore, other: EventStore
    ) -> None:
        await store.insert(WHOLE, ITS_EVENTS, Checkpoint(2, 1, "state"))

        assert await other.sessions(user="c") == [WHOLE]
        assert await other.read(WHOLE.id) == ITS_EVENTS
        assert await other.find(WHOLE.id, "k") == ITS_EVENTS[1]
        assert await other.checkpoint(WHOLE.id) == Checkpoint(2, 1, "state")
        assert await other.due(4) == [WHOLE.key]
        assert [change.log for change in await other.changes(0)] == [WHOLE]
        writer = await written(other)
        assert (writer.id, writer.fence.epoch, writer.head) == (WHOLE.id, 8, 4)

    async def test_an_insert_takes_the_place_of_an_empty_log_and_fences_its_writer(
        self, store: EventStore
    ) -> None:
        waiting = await activate(store)

        await store.insert(WHOLE, ITS_EVENTS)

        with pytest.raises(LogDeletedError):
            await waiting.write()
        assert await store.describe(WHOLE.key) == WHOLE

    async def test_an_insert_replaces_events_only_when_told_to_and_then_all_of_them(
        self, store: EventStore
    ) -> None:
        old = await written(store, count=5, key="old", checkpoint=Checkpoint(5, 1, "old"))
        shorter = WHOLE._replace(id=old.id, summary=Summary())

        with pytest.raises(ConflictError):
            await store.insert(shorter, ITS_EVENTS)
        assert len(await old.read()) == 5

        await store.insert(shorter, ITS_EVENTS, replace=True)
        assert await old.read() == ITS_EVENTS
        assert [await store.find(old.id, "old"), await store.checkpoint(old.id)] == [None, None]

        await store.insert(WHOLE, ITS_EVENTS, replace=True)
        assert (await old.read(), await store.sessions()) == ([], [WHOLE])

    async def test_an_insert_never_takes_another_sessions_log_id(self, store: EventStore) -> None:
        neighbour, own = await written(store, "neighbour"), await written(store)

        with pytest.raises(ConflictError):
            await store.insert(WHOLE._replace(id=neighbour.id), ITS_EVENTS, replace=True)

        assert await neighbour.read() == await own.read() == [record(1)]

    # Following all sessions

    async def test_a_replaced_log_is_a_change_even_if_it_ends_where_it_did(
        self, store: EventStore
    ) -> None:
        await store.insert(WHOLE, ITS_EVENTS)
        [seen] = await store.changes(0)

        await store.insert(WHOLE, ITS_EVENTS, replace=True)

        assert [change.log for change in await store.changes(seen.stamp)] == [WHOLE]

    async def test_changes_name_each_log_that_grew_once_and_in_pages(
        self, store: EventStore, other: EventStore
    ) -> None:
        writers = [await written(store, id, count=2) for id in "abc"]
        await activate(store, "empty")
        first = await other.changes(0, limit=2)
        rest = await other.changes(first[-1].stamp)
        assert (len(first), sorted(each.log.key.id for each in first + rest)) == (
            2,
            ["a", "b", "c"],
        )
        assert await other.changes(rest[-1].stamp) == []

        await writers[0].write()
        await writers[0].write()
        await writers[1].write()
        await store.delete(writers[1].fence)

        assert [each.log for each in await other.changes(rest[-1].stamp)] == [
            await store.describe(writers[0].key)
        ]
        assert sorted(each.log.key.id for each in await store.changes(0)) == ["a", "c"]

    async def test_readers_of_changes_miss_nothing_beside_many_writers(
        self, store: EventStore, other: EventStore
    ) -> None:
        async def converse(number: int) -> None:
            writer = await activate((store, other)[number % 2], f"s{number}")
            for _ in range(5):
                await writer.write()

        async def follow(reader: EventStore) -> dict[str, int]:
            heads: dict[str, int] = {}
            after = 0
            while True:
                over = writing.done()
                for change in (page := await reader.changes(after, limit=7)):
                    assert change.stamp > after
                    heads[change.log.key.id], after = change.log.head, change.stamp
                if over and not page:
                    return heads
                await asyncio.sleep(0)

        writing = asyncio.gather(*map(converse, range(20)))
        seen = await asyncio.gather(follow(store), follow(other))

        assert list(seen) == [{f"s{number}": 5 for number in range(20)}] * 2

    # Notes

    async def test_notes_are_written_together_listed_in_pages_and_removed(
        self, store: EventStore, other: EventStore
    ) -> None:
        await store.write_notes({"a/2": "old", "a/1": "会话\n", "a%": "", "b": "x", "a/3": "y"})
        await store.write_notes({"a/2": "new", "a/3": None, "never": None})

        assert await other.notes(["a/1", "a/2", "a/3", "a%"]) == {
            "a/1": "会话\n",
            "a/2": "new",
            "a%": "",
        }
        assert await other.notes([]) == {}
        assert await other.note_names("a/", limit=1) == ["a/1"]
        assert await other.note_names("a/", after="a/1") == ["a/2"]
        assert await other.note_names("a%") == ["a%"]
