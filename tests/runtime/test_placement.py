"""Which actor a session lives in, and for how long."""

import sqlite3
from contextlib import closing

from perdure import Runtime
from tests.runtime.observe import actors
from tests.runtime.puppet import PUPPET, call, gate
from tests.support import wait_until


def activations(store):
    with closing(sqlite3.connect(store)) as database:
        return database.execute("SELECT sum(epoch) FROM perdure_logs").fetchone()[0]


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
