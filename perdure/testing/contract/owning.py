"""Claims, holds and the ownership lock."""

import asyncio

import pytest

from perdure.eventstore.store import (
    EventStore,
    Owner,
)
from perdure.testing.contract.fixtures import Fixtures, Opener


class Owning(Fixtures):
    async def test_a_new_store_has_no_owner(self, opened: Opener, location: str) -> None:
        assert await (await opened(location)).owner() == Owner(0, "", alive=False)

    async def test_each_claim_gets_a_generation_of_its_own(
        self, store: EventStore, other: EventStore
    ) -> None:
        holders = ["a", "b", "c", "d"]

        claims = [each.claim(name) for each, name in zip([store, other] * 2, holders, strict=True)]
        generations = await asyncio.gather(*claims)

        assert sorted(generations) == [2, 3, 4, 5]
        assert await store.owner() == Owner(5, holders[generations.index(5)], alive=False)

    async def test_a_claim_is_alive_until_its_last_holder_lets_go(
        self, store: EventStore, other: EventStore
    ) -> None:
        await store.hold(1)
        assert (await store.owner()).alive
        await other.hold(1)

        await store.release()
        await store.release()
        assert (await store.owner()).alive

        await other.close()
        assert await store.owner() == Owner(1, "first", alive=False)

    async def test_holding_an_old_claim_does_not_keep_the_new_one_alive(
        self, store: EventStore, other: EventStore
    ) -> None:
        await store.hold(1)

        await other.claim("second")
        assert await other.owner() == Owner(2, "second", alive=False)

        await other.hold(2)
        await store.release()
        assert (await store.owner()).alive

    async def test_under_the_ownership_lock_only_one_rival_claims_a_free_store(
        self, store: EventStore, opened: Opener
    ) -> None:
        async def claim_if_free(rival: EventStore) -> None:
            async with rival.ownership_lock():
                if not (await rival.owner()).alive:
                    await rival.hold(await rival.claim("rival"))

        rivals = [await opened(store.url, create=False) for _ in range(4)]
        await asyncio.gather(*map(claim_if_free, rivals))

        assert await store.owner() == Owner(2, "rival", alive=True)

    async def test_an_error_under_the_ownership_lock_passes_through_and_frees_it(
        self, store: EventStore, other: EventStore
    ) -> None:
        with pytest.raises(TimeoutError, match="the caller's own"):
            async with store.ownership_lock():
                raise TimeoutError("the caller's own")

        async with other.ownership_lock():
            pass
