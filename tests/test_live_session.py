"""What one commit makes of reports and commands that arrive together. The test plays the worker."""

import asyncio
import gc
import weakref

import pytest

from perdure.actors.effects import (
    Greeting,
    Progressed,
    Report,
    Returned,
    Workers,
)
from perdure.actors.errors import MovedError
from perdure.actors.limits import Limits
from perdure.actors.session.commands import Cancel, Interrupt, Request
from perdure.actors.session.live import LiveSession
from perdure.actors.telemetry.measuring import Meter
from perdure.eventstore.opening import open_store
from perdure.eventstore.store import Fence, SessionKey
from perdure.projections.state import SessionState
from tests.projections.saving import save
from tests.rules.story import calling, gated, replied, say, unsafe

CHARGE = replied("", unsafe("c"))


class Links:
    def __init__(self):
        self.alive = Workers(frozenset({"w"}), Greeting("w", 10))
        self.orders = asyncio.Queue()

    def knows(self, agent):
        return True

    def workers(self, agent, log_id, working):
        return self.alive

    def caller(self, worker):
        return self

    def tell(self, method, order):
        pass

    def ask(self, method, order):
        self.orders.put_nowait((order, reports := asyncio.get_running_loop().create_future()))
        return reports

    async def report(self, *news):
        order, reports = await self.orders.get()
        reports.set_result([Report(order.effects[0].dispatch.seq, each) for each in news])


@pytest.fixture
async def turn():
    """A session whose first model call is under way."""
    store, links = await open_store("memory://"), Links()
    generation = await store.claim("test")
    log = await store.activate(SessionKey("a", "s"), generation)
    fence = Fence(log.id, log.epoch, generation)
    session = LiveSession(
        store, links, log, fence, (SessionState(), 0), Limits(), Meter(), lambda: None, None
    )
    await session.command(Request("1", say("submit", "hi")))

    async def types():
        return [record.type for record in await store.read(log.id)]

    yield session, links, types
    session.close(MovedError())
    await store.close()


async def test_a_call_is_not_dispatched_if_a_cancel_came_with_the_reply(turn):
    session, links, types = turn

    await links.report(CHARGE)
    await session.command(Request("2", Cancel()))

    logged = await types()
    assert "tool/requested" in logged
    assert "tool/dispatch" not in logged
    assert logged[-1] == "turn/cancelled"


async def test_a_result_counts_though_its_worker_is_known_to_have_died_since(turn):
    session, links, types = turn
    await links.report(CHARGE)

    await links.report(Progressed(0, ("nearly",)), Returned("success", "charged"))
    links.alive = Workers(frozenset(), None)
    await session.watch(session.state.seq, None)

    assert (await types())[-2:] == ["tool/chunk", "tool/result"]


async def test_a_command_with_nothing_to_do_takes_no_credit_for_what_fell_due_with_it():
    store, story = await open_store("memory://"), calling(gated("a", expires_in=5))
    log = await save(store, story.entries)
    fence = Fence(log.id, log.epoch, generation=1)
    session = LiveSession(
        store, Links(), log, fence, (story.state, 0), Limits(), Meter(), lambda: None, None
    )

    receipt = await session.command(Request("1", Cancel("a turn that is long over")))

    assert (receipt, session.state.status) == (None, "running")  # its approval has expired
    session.close(MovedError())
    await store.close()


async def test_a_replaced_actor_does_not_say_that_there_is_nothing_to_interrupt():
    store = await open_store("memory://")
    log = await store.activate(SessionKey("helper", "chat"), generation=0)
    fence = Fence(log.id, log.epoch, generation=0)
    stale = LiveSession(
        store, Links(), log, fence, (SessionState(), 0), Limits(), Meter(), lambda: None, None
    )
    assert await stale.command(Request("1", Interrupt())) is None
    await save(store, calling(unsafe("a")).entries)

    with pytest.raises(MovedError):
        await stale.command(Request("2", Interrupt()))

    await store.close()


async def test_a_closed_session_leaves_memory_without_a_collection():
    store = await open_store("memory://")
    log = await store.activate(SessionKey("helper", "chat"), generation=0)
    fence = Fence(log.id, log.epoch, generation=0)
    session = LiveSession(
        store, Links(), log, fence, (SessionState(), 0), Limits(), Meter(), lambda: None, None
    )
    await session.command(Request("1", say("inject", "hi")))
    gone = asyncio.Event()
    weakref.finalize(session, gone.set)

    gc.disable()
    try:
        session.close(MovedError())
        del session
        await asyncio.wait_for(gone.wait(), 30)
    finally:
        gc.enable()
        await store.close()
