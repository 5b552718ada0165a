"""Stories that take too long for a real clock."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from perdure import Agent, AsyncSession, Limits, StateError, tool
from perdure.actors.agent import threads
from perdure.actors.agent.delegation import with_descendants
from perdure.actors.driver import Driver
from perdure.actors.settings import Charter, Settings
from perdure.eventstore.store import Fence, SessionKey
from perdure.models import resolve
from perdure.testing import FunctionModel, ToolCall
from perdure.testing.fleet import LocalFleet
from tests.simulation.history import History
from tests.simulation.store import SimulatedStore
from tests.support import PATIENCE_SECONDS


class Scenario(History):
    """A history with no faults, and a script in place of its people."""

    def __init__(self, agent, script, **limits):
        super().__init__(seed=0)
        self._agents = {each.name: partial(resolve, each) for each in with_descendants([agent])}
        self._script, self._limits = script, Limits(**limits)

    async def _main(self):
        store = SimulatedStore(self.disk)
        await store.hold(generation := await store.claim("driver"))
        charter = Charter("", "", "", generation, False, Settings("pooled", 2, 30, 5, self._limits))
        fleet = self.fleet = LocalFleet(charter, store, self._agents)
        self._runtimes.append((fleet, driver := Driver(store, charter, fleet)))
        await driver.register({name: name for name in self._agents})
        agent, *_ = self._agents
        await self._script(lambda id: AsyncSession(driver, SessionKey(agent, id), None), store)


def test_the_model_is_not_called_on_what_is_left_of_a_session_that_is_being_deleted():
    contexts = []

    async def model(messages):
        contexts.append(len(messages))
        yield "Hi"

    async def script(session, store):
        read = store.read

        async def delete_first(log_id, *, types=None, **range):
            if types and (log := await store.describe(SessionKey("clerk", "a"))):
                await store.delete(Fence(log.id, log.epoch, store.disk.generation))
            return await read(log_id, types=types, **range)

        await session("a").call("First")
        await asyncio.sleep(120)  # the agent forgets an idle session, and has to read it again
        store.read = delete_first
        with pytest.raises(StateError, match="deleted"):
            await session("a").call("Second")

    assert Scenario(Agent("clerk", model=FunctionModel(model)), script).run() == []
    assert contexts == [1]


def test_tools_that_outlast_every_timeout_of_the_actors_start_once_and_keep_their_owner(
    monkeypatch,
):
    starts, dug, pool = [], threading.Event(), ThreadPoolExecutor()
    monkeypatch.setattr(threads.start, "__defaults__", (pool,))

    @tool(timeout=3600)
    async def crawl():
        starts.append("crawl")
        await asyncio.sleep(20 * 60)
        return "Crawled"

    @tool(timeout=3600)
    def dig():
        starts.append("dig")
        dug.wait(PATIENCE_SECONDS)
        return "Dug"

    async def model(messages):
        if messages[-1].text == "Crawl":
            yield ToolCall("crawl")
            yield ToolCall("dig")
        else:
            yield " ".join(each.text for each in messages if each.role == "tool") or "Free"

    async def script(session, store):
        turn = await session("slow").submit("Crawl")
        for minute in range(19):
            await asyncio.sleep(60)
            assert (await session("other").call(f"{minute}", timeout=1)).text == "Free"
        dug.set()
        pool.shutdown()  # the simulated clock would not wait for a real thread
        assert (await turn.wait()).text == "Crawled Dug"
        assert (await store.describe(SessionKey("clerk", "slow"))).epoch == 1

    agent = Agent("clerk", model=FunctionModel(model), tools=[crawl, dig])
    assert Scenario(agent, script).run() == []
    assert sorted(starts) == ["crawl", "dig"]
