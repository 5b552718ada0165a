import asyncio

from perdure.eventstore.batching import GROUP_CHARS, Batcher
from perdure.eventstore.errors import StoreError


class Doubler:
    """Doubles numbers, remembers its batches, and can be held mid-batch."""

    def __init__(self, limit=100):
        self.batches = []
        self.started = asyncio.Event()
        self.may_finish = asyncio.Event()
        self.may_finish.set()
        self.batcher = Batcher(self._run, limit)

    async def _run(self, items):
        self.batches.append(items)
        self.started.set()
        await self.may_finish.wait()
        if "outage" in items:
            raise StoreError("The disk is gone.")
        return [ValueError(item) if item < 0 else item * 2 for item in items]

    def submit(self, *items):
        return asyncio.gather(*map(self.batcher.submit, items), return_exceptions=True)

    async def hold(self, item):
        self.may_finish.clear()
        future = self.batcher.submit(item)
        await self.started.wait()
        return future


async def test_a_lone_item_waits_on_no_timer():
    doubler = Doubler()

    future = doubler.batcher.submit(1)
    await asyncio.sleep(0)  # one step of the loop

    assert future.result() == 2


async def test_what_queues_during_one_batch_shares_the_next():
    doubler = Doubler()
    await doubler.hold(1)
    second = doubler.submit(2)
    await asyncio.sleep(0)
    third = doubler.submit(3)

    doubler.may_finish.set()

    assert (await second, await third) == ([4], [6])
    assert doubler.batches == [[1], [2, 3]]


async def test_batches_keep_to_the_limit_and_the_order():
    doubler = Doubler(limit=2)

    assert await doubler.submit(1, 2, 3, 4, 5) == [2, 4, 6, 8, 10]
    assert doubler.batches == [[1, 2], [3, 4], [5]]


async def test_a_returned_error_goes_to_its_own_caller():
    first, second, third = await Doubler().submit(1, -1, 3)

    assert (first, type(second), third) == (2, ValueError, 6)


async def test_an_item_that_makes_the_batch_raise_fails_alone():
    doubler = Doubler()

    error, *results = await doubler.submit("no number", *range(63))

    assert (type(error), results) == (TypeError, list(range(0, 126, 2)))
    assert len(doubler.batches) == 13


async def test_a_failure_of_the_store_fails_the_batch_at_once_and_not_the_next():
    doubler = Doubler()

    assert [type(each) for each in await doubler.submit(1, "outage")] == [StoreError] * 2
    assert await doubler.submit(3) == [6]
    assert doubler.batches == [[1, "outage"], [3]]


async def test_a_cancelled_caller_harms_no_other():
    doubler = Doubler()
    impatient, patient = doubler.batcher.submit(1), doubler.batcher.submit(2)

    impatient.cancel()

    assert await patient == 4


async def test_finish_waits_for_all_that_is_queued():
    doubler = Doubler(limit=1)
    futures = [doubler.batcher.submit(n) for n in (1, 2)]

    await doubler.batcher.finish()

    assert [future.result() for future in futures] == [2, 4]


async def test_giving_up_on_finish_strands_no_caller():
    doubler = Doubler()
    future = await doubler.hold(1)
    finishing = asyncio.create_task(doubler.batcher.finish())
    await asyncio.sleep(0)

    finishing.cancel()
    doubler.may_finish.set()

    assert await asyncio.wait_for(future, 5) == 2


async def test_a_batch_is_bounded_by_its_size_too_and_a_larger_item_goes_alone():
    doubler = Doubler()
    sizes = [GROUP_CHARS // 2] * 3 + [GROUP_CHARS + 1, 0, 0]

    await asyncio.gather(*map(doubler.batcher.submit, range(6), sizes))

    assert doubler.batches == [[0, 1], [2], [3], [4, 5]]
