"""A channel between a `Caller` and a `Server`, over a wire that the test controls."""

import asyncio
import contextlib
import pickle
import random
import time
from functools import partial

import pytest
import uvloop

from perdure.actors import channel
from perdure.actors.channel import BrokenChannelError, Caller, Server
from perdure.actors.errors import InputError, UnavailableError

pytestmark = pytest.mark.timeout(30)


class Service:
    def __init__(self):
        self.heard = []
        self.waiting = asyncio.Event()
        self.released = asyncio.Event()
        self.cancelled = asyncio.Event()

    async def echo(self, value):
        self.heard.append(value)
        return value

    async def fail(self, error):
        raise error

    async def wait(self):
        self.waiting.set()
        try:
            await self.released.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return "released"


async def ticks(count):
    """Lets other tasks run. No time has to pass."""
    for _ in range(count):
        await asyncio.sleep(0)


class Wire:
    """Stands in for Ray: each exchange starts at once, and may be overtaken either way."""

    def __init__(self):
        self.service = Service()
        self.starting = asyncio.get_running_loop().create_future()
        self.restart()
        self.delay = lambda: 0
        self.batches = []
        self.arrivals = []
        self.exchanges = []

    @contextlib.asynccontextmanager
    async def __call__(self, id):
        self.server.open(id)
        yield partial(self._exchange, id)

    def _exchange(self, id, serial, requests):
        if batch := pickle.loads(requests):
            self.batches.append(len(batch))
        self.exchanges.append(asyncio.create_task(self._carry(id, serial, requests)))
        return self.exchanges[-1]

    async def _carry(self, id, serial, requests):
        await ticks(self.delay())
        self.arrivals.append(serial)
        replies = await self.server.exchange(id, serial, requests)
        await ticks(self.delay())
        return replies

    def cut(self):
        """The actor dies."""
        for exchange in self.exchanges:
            exchange.cancel()
        self.restart()

    def restart(self):
        self.server = Server(lambda: self.starting)


@pytest.fixture
async def cold_wire():
    before = asyncio.all_tasks()
    yield Wire()
    leftovers = asyncio.all_tasks() - before - {asyncio.current_task()}
    for task in leftovers:
        task.cancel()
    await asyncio.gather(*leftovers, return_exceptions=True)


@pytest.fixture
async def wire(cold_wire):
    cold_wire.starting.set_result(cold_wire.service)
    return cold_wire


@pytest.fixture
async def caller(wire):
    return Caller(wire)


async def test_a_call_takes_arguments_and_gives_its_result(caller):
    assert await caller.ask(Service.echo, 1) == 1
    assert await caller.ask(Service.echo, value={"a": None}) == {"a": None}


async def test_calls_made_together_share_one_exchange(caller, wire):
    await caller.ask(Service.echo, "first")

    results = await asyncio.gather(*(caller.ask(Service.echo, number) for number in range(100)))

    assert results == list(range(100))
    assert wire.batches == [1, 100]


async def test_calls_start_once_and_in_order_however_exchanges_overtake(caller, wire):
    rng = random.Random(0)
    wire.delay = lambda: rng.choice([0, 0, 20])
    asked = {}

    for number in range(300):
        if number % 3 == 0:
            caller.tell(Service.echo, number)
        else:
            asked[number] = caller.ask(Service.echo, number)
        await ticks(rng.randrange(10))

    assert await asyncio.gather(*asked.values()) == list(asked)
    assert wire.service.heard == list(range(300))
    assert wire.arrivals != sorted(wire.arrivals)


async def test_a_slow_call_holds_up_no_other(caller, wire):
    slow = caller.ask(Service.wait)
    await wire.service.waiting.wait()

    assert await caller.ask(Service.echo, "quick") == "quick"

    wire.service.released.set()
    assert await slow == "released"


async def test_what_is_told_arrives_with_no_other_traffic(caller, wire):
    await caller.ask(Service.echo, "first")

    caller.tell(Service.wait)

    await wire.service.waiting.wait()


async def test_each_caller_gets_its_own_results(wire):
    callers = [Caller(wire) for _ in range(3)]

    asked = [caller.ask(Service.echo, number) for number, caller in enumerate(callers)]

    assert await asyncio.gather(*asked) == [0, 1, 2]


async def test_calls_wait_in_order_for_a_service_that_is_starting(cold_wire):
    caller = Caller(cold_wire)
    asked = asyncio.gather(*(caller.ask(Service.echo, number) for number in range(3)))
    await ticks(20)
    assert cold_wire.batches == [3]

    cold_wire.starting.set_result(cold_wire.service)

    assert await asked == cold_wire.service.heard == [0, 1, 2]


async def test_a_service_that_could_not_start_gives_the_reason_and_then_tries_again(cold_wire):
    cold_wire.starting.set_exception(UnavailableError("The store is gone."))

    with pytest.raises(UnavailableError, match="The store is gone"):
        await Caller(cold_wire).ask(Service.echo, 1)

    cold_wire.starting = asyncio.sleep(0, cold_wire.service)
    assert await Caller(cold_wire).ask(Service.echo, 2) == 2


async def test_our_own_errors_arrive_as_they_are_and_spare_the_rest_of_the_batch(caller):
    failing, other = caller.ask(Service.fail, InputError("Blank.")), caller.ask(Service.echo, 1)

    with pytest.raises(InputError, match="Blank"):
        await failing
    assert await other == 1


async def test_any_other_error_is_logged_and_arrives_as_an_internal_one(caller, caplog):
    with pytest.raises(UnavailableError, match="Internal error in fail: KeyError: 'x'"):
        await caller.ask(Service.fail, KeyError("x"))

    assert "Traceback" in caplog.text
    assert not caller.broken


async def test_cancelling_the_future_cancels_the_call_by_the_next_exchange(caller, wire):
    asked = caller.ask(Service.wait)
    await wire.service.waiting.wait()

    asked.cancel()

    assert await caller.ask(Service.echo, 1) == 1
    await wire.service.cancelled.wait()


async def test_a_call_outlasts_any_number_of_polls(caller, wire, monkeypatch):
    monkeypatch.setattr(channel, "KEEPALIVE_SECONDS", 0.001)
    asked = caller.ask(Service.wait)

    while len(wire.exchanges) < 5:
        await ticks(1)
    wire.service.released.set()

    assert await asked == "released"


async def test_a_death_fails_the_calls_in_flight_and_every_later_one(caller, wire):
    asked = caller.ask(Service.wait)
    await wire.service.waiting.wait()

    wire.cut()

    with pytest.raises(BrokenChannelError) as raised:
        await asked
    assert raised.value.reached
    with pytest.raises(BrokenChannelError):
        await caller.ask(Service.echo, 1)
    assert await Caller(wire).ask(Service.echo, 2) == 2


async def test_an_idle_caller_notices_that_the_actor_restarted(caller, wire):
    await caller.ask(Service.echo, 1)

    wire.restart()

    await caller.wait_broken()
    assert caller.broken


async def test_an_actor_that_was_never_reached_is_reported_as_such():
    def nobody(id):
        raise ConnectionError

    with pytest.raises(BrokenChannelError) as raised:
        await Caller(nobody).ask(Service.echo, 1)

    assert not raised.value.reached


async def test_closing_fails_the_calls_in_flight(caller, wire):
    asked = caller.ask(Service.wait)
    await wire.service.waiting.wait()

    caller.close()

    with pytest.raises(BrokenChannelError):
        await asked


async def test_the_calls_of_a_caller_that_fell_silent_are_cancelled(wire, monkeypatch):
    monkeypatch.setattr(channel, "KEEPALIVE_SECONDS", 0.001)
    wire.restart()
    caller = Caller(wire)
    caller.tell(Service.wait)
    await wire.service.waiting.wait()

    caller.close()
    monkeypatch.setattr(channel, "EXPIRY_SECONDS", 0)

    await wire.service.cancelled.wait()


def test_a_closed_caller_sends_nothing_though_its_poll_is_due():
    async def close_late():
        wire = Wire()
        wire.starting.set_result(wire.service)
        caller = Caller(wire)
        await caller.ask(Service.echo, 1)
        sent = len(wire.exchanges)
        caller.close()
        time.sleep(2 * channel.IDLE_LINGER_SECONDS)  # as shutting Ray down blocks the loop
        await caller.wait_broken()
        return len(wire.exchanges) - sent

    assert uvloop.run(close_late()) == 0
