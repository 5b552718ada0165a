"""What a session host may conclude about a worker that it has not met.

The test plays the actors.
"""

import asyncio
import contextlib
import pickle

import pytest

from perdure.actors.effects import Greeting
from perdure.actors.session import links
from perdure.projections.state import Dispatch
from tests.agent.local import until

LOG = "00"


class Fleet:
    def __init__(self, *actors):
        self.workers = {actor: f"{actor}'s first" for actor in actors}
        self.reachable = {actor: asyncio.Event() for actor in actors}
        self.down = set()

    def recall(self, _):
        return {"clerk": [list(self.workers)]}

    def is_down(self, actor):
        return actor in self.down

    def endpoint(self, actor):
        @contextlib.asynccontextmanager
        async def channel(_):
            worker = self.workers[actor]

            async def exchange(requests):
                await self.reachable[actor].wait()
                if worker != self.workers[actor]:
                    raise ConnectionError
                return pickle.dumps([(id, Greeting(worker, 1)) for id, *_ in requests])

            yield lambda _, requests: asyncio.create_task(exchange(pickle.loads(requests)))

        return channel


@pytest.fixture
def fleet(monkeypatch):
    monkeypatch.setattr(links, "PROBE_SECONDS", 0.01)
    return Fleet("a", "b")


@pytest.fixture
def known(fleet):
    return links.AgentLinks(fleet, lambda _: None)


def adopt(known, worker):
    known.account_for("clerk", [Dispatch(1, worker)])
    return lambda: known.workers("clerk", LOG, [worker])


async def test_a_channel_to_a_dead_process_does_not_make_its_successor_seem_dead(fleet, known):
    for each in fleet.reachable.values():
        each.set()
    await until(adopt(known, "long gone"))
    fleet.reachable["a"].clear()
    fleet.workers["a"] = "a's second"

    verdict = adopt(known, "a's second")

    assert verdict() is None
    fleet.reachable["a"].set()
    await until(verdict)
    assert verdict().alive == {"a's second", "b's first"}


async def test_an_actor_that_is_out_of_reach_counts_as_dead_only_while_it_is_down(fleet, known):
    fleet.reachable["b"].set()
    verdict = adopt(known, "a's earlier")
    await until(lambda: known.caller("b's first"))
    assert verdict() is None
    assert known.workers("clerk", LOG, []).current.worker == "b's first"

    fleet.down.add("a")
    await until(verdict)
    assert verdict().alive == {"b's first"}

    fleet.down.clear()
    verdict = adopt(known, "a's first")
    await until(lambda: not known._doubts)
    assert verdict() is None
