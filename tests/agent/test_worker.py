"""What a worker does with the first order that it gets for a call."""

import pytest

from perdure import Agent
from perdure.actors.agent.worker import AgentWorker
from perdure.actors.effects import CutOff, Order, Report, Returned, RunTool
from perdure.actors.settings import Settings
from perdure.eventstore.opening import open_store
from perdure.models import resolve
from perdure.projections.messages import ToolUse
from perdure.projections.state import Dispatch
from tests.eventstore.logs import written


@pytest.mark.parametrize(
    ("stop", "news", "charges"),
    [(False, Returned("success", "charged"), 1), (True, CutOff("unstarted"), 0)],
)
async def test_a_call_does_not_begin_if_its_stop_overtook_it(stop, news, charges):
    ledger = []

    async def charge():
        ledger.append("charged")
        return "charged"

    store = await open_store("memory://")
    try:
        log = await store.describe((await written(store, "s", agent="a")).key)
        agent = resolve(Agent("a", model="demo", tools=[charge]))
        worker = AgentWorker(agent, store, Settings("pooled", 1, 30, 5), isolate=None)
        dispatch = Dispatch(1, (await worker.greet()).worker)
        call = ToolUse(id="c", name="charge")
        effect = RunTool(dispatch, call, "t", False, isolate=False, stop=stop, abandoned=False)

        reports = await worker.fill(Order(log.key, None, log.id, log.epoch, log.head, (effect,)))
    finally:
        await store.close()

    assert (reports, len(ledger)) == ([Report(1, news)], charges)
