"""What only a store outside the process has: an encoding, a size, and other processes."""

import asyncio
import json
import random
import subprocess
import sys
from typing import Any

import pytest

from perdure.eventstore.store import (
    EventStore,
    Owner,
    SessionKey,
    Summary,
)
from perdure.testing.contract.fixtures import Fixtures
from perdure.testing.contract.logs import (
    activate,
    described,
    kinds,
    record,
    seqs,
    together,
    written,
)

PATIENCE_SECONDS = 90  # only a failing test waits this long

HOLDER = """
import asyncio, sys
from perdure.stores import open_store

async def main():
    store = await open_store(sys.argv[1], create=False)
    async with store.ownership_lock():
        await store.hold(await store.claim("child"))
        print("holding", flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


class External(Fixtures):
    @pytest.mark.parametrize(
        "unstorable",
        [{"data": '"\ud800"'}, {"summary": Summary(title="\ud800")}, {"at": 2**64}],
        ids=["data", "title", "number"],
    )
    async def test_in_a_group_an_append_that_cannot_be_stored_harms_no_other(
        self, store: EventStore, unstorable: dict[str, Any]
    ) -> None:
        a, b, c = [await activate(store, id) for id in "abc"]
        odd = b.next(**unstorable)

        results = kinds(await together(*map(store.append, [a.next(), odd, c.next()])))

        assert results[0] is results[2] is None
        # A store that can hold it after all must give it back unchanged.
        kept = [] if results[1] else odd.records
        assert [await each.read() for each in (a, b, c)] == [[record(1)], kept, [record(1)]]
        log = await described(store, b.key)
        assert (log.head, log.summary) == (len(kept), odd.summary if kept else Summary())

    async def test_in_a_group_a_key_that_cannot_be_stored_harms_no_other(
        self, store: EventStore
    ) -> None:
        writer = await written(store, key="k")
        bad = SessionKey("helper", "\ud800")

        *_, log, found, activated = await together(
            store.describe(bad),
            store.find(writer.id, "\ud800"),
            store.activate(bad, 1),
            store.describe(writer.key),
            store.find(writer.id, "k"),
            store.activate(writer.key, 1),
        )

        assert (log.id, found, activated.epoch) == (writer.id, record(1, key="k"), 2)

    async def test_a_caller_that_gives_up_harms_no_other(self, store: EventStore) -> None:
        a, b = await activate(store, "a"), await activate(store, "b")
        append = a.next(3)
        abandoned = asyncio.create_task(store.append(append))
        asyncio.get_running_loop().call_soon(abandoned.cancel)

        await b.write()

        assert abandoned.cancelled()
        await store.append(append)
        assert (seqs(await a.read()), seqs(await b.read())) == ([1, 2, 3], [1])

    async def test_the_size_follows_what_is_stored_and_scrubbing_harms_nothing(
        self, store: EventStore
    ) -> None:
        kept, before = await written(store, "kept"), await store.size()
        gone = await written(
            store, "gone", data=json.dumps(random.Random(0).randbytes(300_000).hex())
        )
        after = await store.size()
        assert before is after is None or (after or 0) > (before or 0) + 200_000

        await store.delete(gone.fence)
        await store.scrub()

        await kept.write()
        assert seqs(await kept.read()) == [1, 2]
        assert await store.hidden_damage() == []

    async def test_a_killed_holder_leaves_its_claim_and_its_lock_at_once(
        self, store: EventStore
    ) -> None:
        command = [sys.executable, "-c", HOLDER, store.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as holder:
            try:
                assert holder.stdout is not None
                assert holder.stdout.readline() == "holding\n"
                assert await store.owner() == Owner(2, "child", alive=True)
            finally:
                holder.kill()

        async with store.ownership_lock():
            # A server needs a moment to see each connection close.
            async with asyncio.timeout(PATIENCE_SECONDS):
                while await store.owner() != Owner(2, "child", alive=False):
                    await asyncio.sleep(0.01)
