"""Which actor a session lives in, and for how long."""

import asyncio
import itertools
import os
import sqlite3
from contextlib import closing

import pytest

from perdure import Agent, AsyncRuntime, ConfigurationError, Runtime
from perdure.actors.settings import Settings
from perdure.actors.supervisor.placement import choose_host
from perdure.eventstore.opening import open_store
from perdure.eventstore.store import SessionKey
from perdure.testing import FunctionModel
from tests.eventstore.logs import Writer
from tests.runtime.observe import actors
from tests.runtime.puppet import PUPPET, call, gate
from tests.support import wait_until


def activations(store):
    with closing(sqlite3.connect(store)) as database:
        return database.execute("SELECT total(epoch) FROM perdure_logs").fetchone()[0]


def start_three(runtime, stage):
    message = stage.script([gate("go"), "Finished"])
    turns = [runtime.session(PUPPET, id).submit(message) for id in "abc"]
    stage.wait_for("model", 3)
    return turns


def test_pooled_sessions_share_the_warm_actors(shared_ray, store, stage):
    with Runtime([PUPPET], store=store, pool_size=2) as runtime:
        start_three(runtime, stage)

        wait_until(lambda: len(actors("SessionActor")) == 2)
    wait_until(lambda: not actors("SessionActor"))


def test_dedicated_sessions_get_an_actor_each_and_give_it_up_when_idle(shared_ray, store, stage):
    settings = {"placement": "dedicated", "pool_size": 1, "idle_seconds": 0.2}
    with Runtime([PUPPET], store=store, **settings) as runtime:
        turns = start_three(runtime, stage)
        wait_until(lambda: len(actors("SessionActor")) == 3)

        stage.open("go")

        assert [turn.wait().text for turn in turns] == ["Finished"] * 3
        wait_until(lambda: len(actors("SessionActor")) == 1)


def test_idle_sessions_leave_memory_and_busy_ones_stay(shared_ray, store, stage):
    with Runtime([PUPPET], store=store, idle_seconds=0.02) as runtime:
        busy = runtime.session(PUPPET, "busy").submit(stage.script([call("charge", gate="go")]))
        stage.wait_for("charge")
        idle, sent = runtime.session(PUPPET, "idle"), []

        def talk_and_see_it_wake_ten_times():
            sent.append(str(len(sent)))
            assert idle.call(sent[-1]).text == f"Heard: {' | '.join(sent)}"
            return activations(store) >= 12

        wait_until(talk_and_see_it_wake_ten_times)
        stage.open("go")

        assert (busy.wait().text, len(stage.ledger("charge"))) == ("Done", 1)


def test_an_actor_that_is_up_is_preferred_to_an_empty_one_that_is_restarting():
    settings = Settings("pooled", 2, 30, 5)

    assert choose_host({"up": 9, "dead": 0}, ["up"], settings) == "up"
    assert choose_host({"up": 9, "back": 0}, ["up", "back"], settings) == "back"


async def test_each_message_of_two_clients_lands_once_while_their_session_keeps_idling_out(
    shared_ray, store
):
    async def talk(chat, client):
        sent, pauses = [], itertools.cycle([0, 0.002, 0.005, 0.01, 0.02, 0.04])
        while activations(store) < 20:
            sent.append(f"{client}{len(sent)}")
            assert (await chat.call(sent[-1])).status == "completed"
            await asyncio.sleep(next(pauses))  # so that messages come at every stage of leaving
        return sent

    async with AsyncRuntime([PUPPET], store=store, idle_seconds=0.004) as runtime:
        chat = runtime.session(PUPPET, "s")
        a, b = await asyncio.gather(talk(chat, "a"), talk(chat, "b"))
        snapshot = await chat.snapshot(limit=5000)

    said = [item.text for item in snapshot.items if item.role == "user"]
    assert sorted(said, key=lambda text: text[0]) == a + b


async def test_a_thousand_sessions_can_begin_at_once(shared_ray, store):
    async with AsyncRuntime([PUPPET], store=store) as runtime:
        calls = [runtime.session(PUPPET, str(n)).call(str(n)) for n in range(1000)]

        outcomes = await asyncio.gather(*calls)

    assert [each.text for each in outcomes] == [f"Heard: {n}" for n in range(1000)]


async def test_listing_ten_thousand_sessions_is_paged_and_wakes_none(shared_ray, store):
    ids = [f"{number:05}" for number in range(10_000)]
    filled = await open_store(store)
    for start in range(0, len(ids), 500):
        keys = [SessionKey("puppet", id) for id in ids[start : start + 500]]
        logs = await asyncio.gather(*(filled.activate(key, 0) for key in keys))
        await asyncio.gather(*(Writer(filled, log, 0).write() for log in logs))
    await filled.close()

    pages = []
    async with AsyncRuntime([PUPPET], store=store) as runtime:
        while page := await runtime.sessions(after=pages[-1][-1] if pages else None):
            pages.append(page)

    assert [each.id for page in pages for each in page] == ids
    assert {len(page) for page in pages} == {100}
    assert activations(store) == len(ids)  # those that wrote them


def test_an_agents_replicas_share_its_sessions_and_get_what_it_asks_for(shared_ray, store):
    async def model(_):
        yield f"{os.environ['FLAVOUR']} {os.getpid()}"

    wanted = {"num_cpus": 0.25, "runtime_env": {"env_vars": {"FLAVOUR": "mint"}}}
    agent = Agent("a", model=FunctionModel(model), replicas=2, **wanted)
    with Runtime([agent], store=store, pool_size=1) as runtime:
        replies = set()
        wait_until(lambda: replies.add(runtime.call(agent, "hi").text) or len(replies) == 2)

        assert replies == {f"mint {actor.pid}" for actor in actors("AgentActor")}
        for refused, words in [
            ({"num_gpus": 99}, "asks for 99 GPU"),
            ({"memory_bytes": "a"}, "memory"),
        ]:
            with pytest.raises(ConfigurationError, match=words):
                Runtime([Agent("b", model="demo", **refused)], store=store)
