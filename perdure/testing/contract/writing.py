"""Activating and appending: the fence, repeats, groups and cancellation."""

import asyncio
import gc

import pytest

from perdure.eventstore.errors import (
    ConflictError,
    FencedError,
    LogDeletedError,
    StoreOwnedError,
)
from perdure.eventstore.events import Record
from perdure.eventstore.store import (
    Checkpoint,
    EventStore,
    SessionKey,
    Summary,
)
from perdure.testing.contract.fixtures import Fixtures
from perdure.testing.contract.logs import (
    Writer,
    activate,
    described,
    kinds,
    record,
    seqs,
    together,
    written,
)


class Writing(Fixtures):
    # Activating

    async def test_the_first_activation_creates_an_empty_log(self, store: EventStore) -> None:
        key = SessionKey("helper", "chat")
        assert await store.describe(key) is None

        log = await store.activate(key, 1)

        assert (log.key, log.epoch, log.head, log.summary) == (key, 1, 0, Summary())
        assert await store.describe(key) == log
        assert await store.read(log.id) == []

    async def test_activating_again_raises_the_epoch_and_changes_nothing_else(
        self, store: EventStore, other: EventStore
    ) -> None:
        writer = await written(store, count=3, summary=Summary("running", "Hello", "ann", 7))
        before = await described(store, writer.key)

        assert await other.activate(writer.key, 1) == before._replace(epoch=2)
        assert await store.describe(writer.key) == before._replace(epoch=2)

    async def test_racing_activations_share_one_log_and_only_the_last_can_write(
        self, store: EventStore, other: EventStore
    ) -> None:
        key = SessionKey("helper", "chat")

        logs = await asyncio.gather(*(each.activate(key, 1) for each in [store, other] * 3))

        assert len({log.id for log in logs}) == 1
        logs.sort(key=lambda log: log.epoch)
        assert [log.epoch for log in logs] == [1, 2, 3, 4, 5, 6]
        results = await together(*(Writer(store, log, 1).write() for log in logs))
        assert [isinstance(result, FencedError) for result in results] == [True] * 5 + [False]

    async def test_lookups_made_together_each_get_their_own_answer(self, store: EventStore) -> None:
        pairs = [(agent, f"s{n}") for agent in "ab" for n in range(50)]
        stored = pairs[::3]
        writers = await asyncio.gather(
            *(
                written(store, id, agent=agent, key="k", data=f'"{agent}{id}"')
                for agent, id in stored
            )
        )

        logs = await asyncio.gather(*(store.describe(SessionKey(*pair)) for pair in pairs))
        found = await asyncio.gather(*(store.find(w.id, key) for w in writers for key in "kx"))

        assert [log and log.key for log in logs] == [
            pair if pair in stored else None for pair in pairs
        ]
        assert [each and each.data for each in found[::2]] == [
            f'"{agent}{id}"' for agent, id in stored
        ]
        assert set(found[1::2]) == {None}

    # Appending

    async def test_an_append_is_visible_everywhere_once_it_returns(
        self, store: EventStore, other: EventStore
    ) -> None:
        writer = await activate(store)
        assert await other.read(writer.id) == []
        assert await other.find(writer.id, "k") is None
        summary = Summary("running", "Hello", "ann", 5)

        append = await writer.write(2, summary=summary, key="k", turn_id=None, run_id=None)

        assert await other.read(writer.id) == append.records
        assert await other.find(writer.id, "k") == append.records[-1]
        log = await described(other, writer.key)
        assert (log.head, log.summary, log.updated_at) == (2, summary, append.records[-1].at)

    async def test_a_replaced_writer_can_neither_append_nor_delete(
        self, store: EventStore, other: EventStore
    ) -> None:
        old = await written(store)
        new = await activate(other)

        with pytest.raises(FencedError, match="newer writer"):
            await old.write(data='"old"')
        with pytest.raises(FencedError, match="newer writer"):
            await store.delete(old.fence)

        await new.write(data='"new"')
        assert await old.read() == [record(1), record(2, data='"new"')]

    async def test_a_new_generation_fences_every_write_of_the_old_one(
        self, store: EventStore, other: EventStore
    ) -> None:
        old = await written(store)
        before = await store.describe(old.key)

        await other.claim("second")

        results = await together(
            old.write(),
            store.delete(old.fence),
            store.activate(old.key, 1),
            store.activate(SessionKey("helper", "new"), 1),
        )
        assert kinds(results) == [StoreOwnedError] * 4
        assert await store.describe(old.key) == before
        assert await store.describe(SessionKey("helper", "new")) is None
        assert (await written(other)).head == 2

    @pytest.mark.parametrize("expected", [0, 1, 3])
    async def test_an_append_must_expect_the_head(self, store: EventStore, expected: int) -> None:
        writer = await written(store, count=2)
        writer.head = expected

        with pytest.raises(ConflictError, match="ends at event 2"):
            await writer.write(data='"different"')

        assert await writer.read() == [record(1), record(2)]

    @pytest.mark.parametrize("numbers", [[], [2], [0], [1, 3], [2, 1], [1, 1]], ids=str)
    async def test_an_append_must_number_its_events_on_from_the_head(
        self, store: EventStore, numbers: list[int]
    ) -> None:
        writer = await activate(store)

        with pytest.raises(ValueError, match="cannot hold"):
            await store.append(writer.next()._replace(records=[record(n) for n in numbers]))

        assert await writer.read() == []

    async def test_a_refused_append_leaves_no_trace(self, store: EventStore) -> None:
        old = await written(store)
        await activate(store)
        before = await store.describe(old.key)

        with pytest.raises(FencedError):
            await old.write(
                key="k", summary=Summary(wake_at=1), checkpoint=Checkpoint(2, 1, "state")
            )

        assert await store.describe(old.key) == before
        assert await store.find(old.id, "k") is None
        assert await store.checkpoint(old.id) is None
        assert await store.due(1) == []

    async def test_repeating_a_committed_append_succeeds_and_adds_nothing(
        self, store: EventStore, other: EventStore
    ) -> None:
        writer = await activate(store)
        append = writer.next(3)

        assert kinds(await together(store.append(append), store.append(append))) == [None, None]
        await other.append(append)

        assert await writer.read() == append.records

    async def test_a_late_repeat_undoes_nothing_that_followed(self, store: EventStore) -> None:
        writer = await activate(store)
        first = await writer.write(summary=Summary("running"), checkpoint=Checkpoint(1, 1, "old"))
        await writer.write(summary=Summary("idle"), checkpoint=Checkpoint(2, 1, "new"))

        await store.append(first)

        log = await described(store, writer.key)
        assert (log.head, log.summary.status) == (2, "idle")
        assert await store.checkpoint(writer.id) == Checkpoint(2, 1, "new")

    async def test_a_repeat_with_more_events_is_a_conflict(self, store: EventStore) -> None:
        writer = await activate(store)
        await store.append(writer.next(2))

        with pytest.raises(ConflictError):
            await store.append(writer.next(3))

    async def test_a_replaced_writer_is_fenced_even_when_it_only_repeats(
        self, store: EventStore
    ) -> None:
        append = await (await activate(store)).write()
        await activate(store)

        # Success would tell it to go on and start the work that the append announced.
        with pytest.raises(FencedError):
            await store.append(append)

    async def test_of_rival_appends_exactly_one_wins(
        self, store: EventStore, other: EventStore
    ) -> None:
        writer = await activate(store)
        rivals = [writer.next(2, data=str(n)) for n in range(6)]

        results = await together(*map(store.append, rivals[:3]), *map(other.append, rivals[3:]))

        assert kinds(results).count(ConflictError) == 5
        assert await writer.read() == rivals[kinds(results).index(None)].records

    async def test_in_a_group_a_refused_append_harms_no_other(self, store: EventStore) -> None:
        writers = await asyncio.gather(*(written(store, f"s{n}") for n in range(9)))
        appends = [writer.next(2) for writer in writers]
        await activate(store, "s0")
        await store.delete(writers[3].fence)
        await writers[4].write(data='"different"')
        await store.append(appends[6])
        appends[8] = appends[8]._replace(fence=writers[8].fence._replace(generation=0))

        results = await together(*map(store.append, appends))

        refused = {0: FencedError, 3: LogDeletedError, 4: ConflictError, 8: StoreOwnedError}
        assert kinds(results) == [refused.get(n) for n in range(9)]
        assert [len(await writer.read()) for writer in writers] == [1, 3, 3, 0, 2, 3, 3, 3, 1]

    async def test_calls_cancelled_at_any_moment_leave_the_store_usable(
        self, store: EventStore, other: EventStore, caplog: pytest.LogCaptureFixture
    ) -> None:
        writer = await written(store, count=3)

        for steps in range(20):
            doomed = await written(store, f"doomed-{steps}", 2)
            calls = [
                asyncio.create_task(call) for call in (writer.read(), store.delete(doomed.fence))
            ]
            for _ in range(steps):
                await asyncio.sleep(0)
            for call in calls:
                call.cancel()
            await together(*calls)

            await other.append(writer.next())
            writer.head += 1
            assert len(await writer.read()) == writer.head
            whole = await store.describe(doomed.key) is not None
            assert seqs(await doomed.read()) == ([1, 2] if whole else [])
        assert caplog.messages == []

    async def test_a_read_that_is_cancelled_again_and_again_leaves_nothing_behind(
        self, store: EventStore, caplog: pytest.LogCaptureFixture
    ) -> None:
        writer = await written(store, count=3)

        # A web framework does this to the handler of a client that has left.
        for steps in range(1, 20):
            read = asyncio.create_task(writer.read())
            for _ in range(steps):
                await asyncio.sleep(0)
            while read.cancel():
                await asyncio.sleep(0)
            assert seqs(await writer.read()) == [1, 2, 3]
        await store.close()

        gc.collect()
        assert caplog.messages == []

    async def test_many_writers_keep_their_logs_gapless(
        self, store: EventStore, other: EventStore
    ) -> None:
        async def converse(store: EventStore, n: int) -> list[Record]:
            writer = await activate(store, f"s{n}")
            for _ in range(10):
                await writer.write(2, data=str(n))
            return await writer.scan()

        logs = await asyncio.gather(*(converse((store, other)[n % 2], n) for n in range(40)))

        assert logs == [[record(seq, data=str(n)) for seq in range(1, 21)] for n in range(40)]

    async def test_closing_waits_for_the_appends_under_way(
        self, store: EventStore, other: EventStore
    ) -> None:
        writer = await activate(other)

        await asyncio.gather(writer.write(), other.close())

        assert await store.read(writer.id) == [record(1)]
