"""Reading events and checkpoints, and listing sessions."""

import asyncio
from typing import Any

import pytest

from perdure.eventstore.errors import (
    DamagedLogError,
)
from perdure.eventstore.store import (
    PAGE,
    Checkpoint,
    EventStore,
    SessionKey,
    Summary,
)
from perdure.testing.contract.fixtures import Fixtures
from perdure.testing.contract.logs import (
    activate,
    keys,
    record,
    seqs,
    written,
)


class Reading(Fixtures):
    # Reading

    async def test_a_range_is_read_in_either_direction(self, store: EventStore) -> None:
        writer = await written(store, count=6)
        await written(store, "neighbour", 9)

        async def read(**options: Any) -> list[int]:
            return seqs(await writer.read(**options))

        assert await read() == [1, 2, 3, 4, 5, 6]
        assert await read(after=2, through=5) == [3, 4, 5]
        assert await read(after=2, limit=2) == [3, 4]
        assert await read(through=99, backward=True) == [6, 5, 4, 3, 2, 1]
        assert await read(after=2, through=5, backward=True) == [5, 4, 3]
        assert await read(through=5, limit=2, backward=True) == [5, 4]
        assert await read(after=6) == await read(through=0) == await read(after=4, through=3) == []

    async def test_a_read_by_type_counts_only_those_types_towards_its_limit(
        self, store: EventStore
    ) -> None:
        writer = await activate(store)
        for type in "abcabc":
            await writer.write(type=type)

        assert seqs(await writer.read(types={"a", "c"}, limit=3)) == [1, 3, 4]
        assert seqs(await writer.read(types=frozenset("b"), limit=1, backward=True)) == [5]
        assert await writer.read(types=["unused"]) == await writer.read(types=[]) == []

    @pytest.mark.parametrize("count", [PAGE, 2 * PAGE + 1])
    async def test_a_scan_crosses_pages_in_either_direction(
        self, store: EventStore, count: int
    ) -> None:
        writer = await written(store, count=count)
        everything = list(range(1, count + 1))

        assert len(await writer.read()) == PAGE
        assert seqs(await writer.scan()) == everything
        assert seqs(await writer.scan(backward=True)) == everything[::-1]
        assert seqs(await writer.scan(after=1, through=count - 1)) == everything[1:-1]
        assert (
            seqs(await writer.scan(after=1, through=count - 1, backward=True))
            == everything[-2:0:-1]
        )

    async def test_a_scan_by_type_crosses_pages_and_gaps(self, store: EventStore) -> None:
        writer = await written(store, count=PAGE, type="wanted")
        await writer.write(PAGE + 1, type="other")
        await writer.write(type="wanted")
        wanted = [*range(1, PAGE + 1), writer.head]

        assert seqs(await writer.scan(types=["wanted"])) == wanted
        assert seqs(await writer.scan(types=["wanted"], backward=True)) == wanted[::-1]

    @pytest.mark.parametrize("backward", [False, True])
    @pytest.mark.parametrize("types", [None, ["wanted"]])
    async def test_a_scan_of_a_log_that_is_deleted_meanwhile_does_not_pass_for_whole(
        self, store: EventStore, types: list[str] | None, backward: bool
    ) -> None:
        writer = await written(store, count=PAGE + 1, type="wanted")
        scan = store.scan(writer.id, after=0, through=writer.head, types=types, backward=backward)
        await anext(scan)

        await store.delete(writer.fence)

        with pytest.raises(DamagedLogError, match="is missing"):
            [each async for each in scan]

    async def test_find_gives_the_latest_event_with_the_key_in_that_log(
        self, store: EventStore
    ) -> None:
        writer = await written(store, count=11, key="turn:1")
        await writer.write(key="turn:2")
        await writer.write()
        await written(store, "neighbour", 20, key="turn:1")

        assert await store.find(writer.id, "turn:1") == record(11, key="turn:1")
        assert await store.find(writer.id, "turn:") is None

    async def test_a_checkpoint_stays_until_the_next_overwrites_it(self, store: EventStore) -> None:
        writer, neighbour = await written(store), await written(store, "neighbour")
        assert await store.checkpoint(writer.id) is None

        await writer.write(checkpoint=Checkpoint(2, 1, "first"))
        await writer.write()
        assert await store.checkpoint(writer.id) == Checkpoint(2, 1, "first")

        await writer.write(checkpoint=Checkpoint(4, 2, "second"))
        assert await store.checkpoint(writer.id) == Checkpoint(4, 2, "second")
        assert await store.checkpoint(neighbour.id) is None

    # Listing

    async def test_sessions_are_listed_in_pages_ordered_by_key(self, store: EventStore) -> None:
        ordered = [(agent, id) for agent in "abc" for id in "123"]
        for agent, id in reversed(ordered):
            await written(store, id, agent=agent)

        pages, after = [], None
        while page := await store.sessions(after=after, limit=4):
            pages.append(keys(page))
            after = page[-1].key

        assert pages == [ordered[:4], ordered[4:8], ordered[8:]]

    async def test_one_agents_sessions_are_listed_after_any_key(self, store: EventStore) -> None:
        await asyncio.gather(*(written(store, id, agent=agent) for agent in "abc" for id in "13"))

        async def ids(*after: str) -> list[str]:
            logs = await store.sessions(agent="b", after=SessionKey(*after) if after else None)
            return [log.key.id for log in logs]

        assert await ids() == await ids("a", "9") == ["1", "3"]
        assert await ids("b", "1") == await ids("b", "2") == ["3"]
        assert await ids("b", "3") == await ids("c", "0") == []

    async def test_one_users_sessions_are_listed_in_pages(self, store: EventStore) -> None:
        for id, user in zip("12345", ["u", "v", "u", None, "u"], strict=True):
            await written(store, id, summary=Summary(user=user))

        first = await store.sessions(agent="helper", user="u", limit=2)
        rest = await store.sessions(user="u", after=first[-1].key)

        assert [[log.key.id for log in page] for page in (first, rest)] == [["1", "3"], ["5"]]

    async def test_a_session_is_listed_only_under_its_latest_user(self, store: EventStore) -> None:
        writer = await written(store, summary=Summary(user="ann"))

        async def listed() -> list[str]:
            return [user for user in ("", "an", "ann") if await store.sessions(user=user)]

        assert await listed() == ["ann"]
        for user in ("an", "", None):
            await writer.write(summary=Summary(user=user))
            assert await listed() == ([] if user is None else [user])

    async def test_a_log_is_listed_only_once_it_holds_events(self, store: EventStore) -> None:
        await activate(store, "empty")
        writer = await written(store, "full", summary=Summary("running", "Hello", "ann", 3))

        assert await store.sessions(limit=1) == [await store.describe(writer.key)]

    async def test_a_census_counts_the_sessions_that_have_a_status(self, store: EventStore) -> None:
        for id, status in enumerate(["running", "suspended", "suspended", "completed"]):
            await written(store, str(id), summary=Summary(status))
        logs = await store.sessions()

        census = await store.census(["suspended", "interrupted"])

        assert census == [(logs[1].key.agent, "suspended", 2, min(e.updated_at for e in logs[1:3]))]

    async def test_a_session_is_due_from_its_wake_time_until_an_append_clears_it(
        self, store: EventStore
    ) -> None:
        late = await written(store, "late", summary=Summary(wake_at=200))
        early = await written(store, "early", summary=Summary(wake_at=100))
        await written(store, "never")

        assert await store.due(99) == []
        assert await store.due(100) == [early.key]
        assert set(await store.due(200)) == {early.key, late.key}

        await activate(store, "late")
        await early.write(summary=Summary(wake_at=None))
        assert await store.due(200) == [late.key]
