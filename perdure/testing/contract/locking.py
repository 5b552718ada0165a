"""Named locks. A store may have none, if it says so."""

import asyncio
import subprocess
import sys

import pytest

from perdure.eventstore.errors import StoreError
from perdure.eventstore.store import EventStore
from perdure.testing.contract.external import PATIENCE_SECONDS
from perdure.testing.contract.fixtures import Fixtures

GLANCE_SECONDS = 0.1  # enough to get a lock that is wrongly free

HOLDER = """
import asyncio, sys
from perdure.eventstore.opening import open_store

async def main():
    async with (await open_store(sys.argv[1], create=False)).lock("a"):
        print("holding", flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


async def has_locks(store: EventStore) -> bool:
    try:
        await enter(store, "a")
    except StoreError as error:
        if store.annex is None and "has no locks" in str(error):
            return False
        raise
    return True


async def enter(store: EventStore, name: str, seconds: float = PATIENCE_SECONDS) -> None:
    async with asyncio.timeout(seconds), store.lock(name):
        pass


class Locking(Fixtures):
    async def test_a_named_lock_has_one_holder_at_a_time(
        self, store: EventStore, other: EventStore
    ) -> None:
        count = 0

        async def add(rival: EventStore) -> None:
            nonlocal count
            async with rival.lock("a"):
                seen = count
                await rival.owner()
                count = seen + 1

        if await has_locks(store):
            await asyncio.gather(*map(add, [store, other] * 4))
            assert count == 8

    async def test_a_named_lock_holds_up_neither_other_names_nor_ownership(
        self, store: EventStore, other: EventStore
    ) -> None:
        if await has_locks(store):
            async with store.lock("1"), other.ownership_lock():
                await enter(store, "b")
                await enter(other, "b")
                assert not (await other.owner()).alive

    async def test_who_gives_up_on_a_named_lock_neither_frees_nor_keeps_it(
        self, store: EventStore, other: EventStore
    ) -> None:
        if await has_locks(store):
            async with store.lock("a"):
                waits = [enter(each, "a", GLANCE_SECONDS) for each in (store, other, other)]
                ends = await asyncio.gather(*waits, return_exceptions=True)
                assert list(map(type, ends)) == [TimeoutError] * 3
            for steps in range(6):  # at each stage of asking for a free one
                asking = asyncio.create_task(enter(other, "a"))
                for _ in range(steps):
                    await asyncio.sleep(0)
                asking.cancel()
                await asyncio.wait([asking])
                await enter(store, "a")

    async def test_an_error_under_a_named_lock_passes_through_and_frees_it(
        self, store: EventStore, other: EventStore
    ) -> None:
        if await has_locks(store):
            with pytest.raises(OSError, match="the caller's own"):
                async with store.lock("a"):
                    raise OSError("the caller's own")
            await enter(other, "a")

    async def test_a_named_lock_is_free_once_its_holder_is_killed(self, store: EventStore) -> None:
        if await has_locks(store):
            command = [sys.executable, "-c", HOLDER, store.url]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as holder:
                try:
                    assert holder.stdout is not None
                    assert holder.stdout.readline() == "holding\n"
                    with pytest.raises(TimeoutError):
                        await enter(store, "a", GLANCE_SECONDS)
                finally:
                    holder.kill()
            await enter(store, "a")
