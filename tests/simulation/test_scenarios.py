"""Stories that take too long for a real clock."""

import asyncio
from functools import partial

from perdure import Agent, AsyncSession, tool
from perdure.actors.driver import Driver
from perdure.actors.settings import Charter, Settings
from perdure.eventstore.store import SessionKey
from perdure.models import resolve
from perdure.testing import FunctionModel, ToolCall
from perdure.testing.fleet import LocalFleet
from tests.simulation.history import History
from tests.simulation.store import SimulatedStore


class Scenario(History):
    """A history with no faults, and a script in place of its people."""

    def __init__(self, agent, script):
        super().__init__(seed=0)
        self._agents, self._script = {agent.name: partial(resolve, agent)}, script

    async def _main(self):
        store = SimulatedStore(self.disk)
        await store.hold(generation := await store.claim("driver"))
        charter = Charter("", "", "", generation, False, Settings("pooled", 2, 30, 5))
        fleet = LocalFleet(charter, store, self._agents)
        self._runtimes.append((fleet, driver := Driver(store, charter, fleet)))
        await driver.register({name: name for name in self._agents})
        [agent] = self._agents
        await self._script(lambda id: AsyncSession(driver, SessionKey(agent, id), None), store)


def test_a_tool_that_outlasts_every_timeout_of_the_actors_starts_once_and_keeps_its_owner():
    starts = []

    @tool(timeout=3600)
    async def crawl():
        starts.append(1)
        await asyncio.sleep(20 * 60)
        return "Crawled"

    async def model(messages):
        yield ToolCall("crawl") if messages[-1].text == "Crawl" else messages[-1].text

    async def script(session, store):
        turn = await session("slow").submit("Crawl")
        for minute in range(19):
            await asyncio.sleep(60)
            assert (await session("other").call(f"{minute}", timeout=1)).text == f"{minute}"
        assert (await turn.wait()).text == "Crawled"
        assert (await store.describe(SessionKey("clerk", "slow"))).epoch == 1

    assert Scenario(Agent("clerk", model=FunctionModel(model), tools=[crawl]), script).run() == []
    assert starts == [1]
