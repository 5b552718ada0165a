"""Drivers, deploys and applications on one healthy cluster."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure import StoreError
from perdure.operations import Operations
from tests.harness.scribe import calls
from tests.needs import need_bubblewrap
from tests.runtime.puppet import call, gate
from tests.support import wait_until


def stop(location):
    return Operations(location).stop()


@pytest.fixture(autouse=True)
def nothing_is_left(cluster, postgres_url):
    yield
    with contextlib.suppress(StoreError):  # one test does not use it
        stop(postgres_url)
    wait_until(lambda: not cluster.actors("SessionActor") + cluster.actors("AgentActor"))


def test_a_turn_outlives_its_driver_and_new_code_takes_over_at_a_step(cluster, new_driver, stage):
    first = new_driver().open("[puppet(replicas=2)], pool_size=2")
    first(
        "chat('s').submit(message)", message=stage.script([gate("go"), call("charge", gate="pay")])
    )
    for kind in ("SessionActor", "AgentActor"):
        wait_until(lambda kind=kind: len(cluster.actors(kind)) == 2)
    kinds = ("SessionActor", "AgentActor", "SupervisorActor")
    assert all(any(map(node.actors, kinds)) for node in cluster.workers)
    assert first.leave() == ""

    stage.open("go")
    stage.wait_for("charge")
    second = new_driver().open("[saying('New code saw')]")
    stage.open("pay")

    wait_until(lambda: second("types(chat('s'))")[-1] == "turn/completed")
    assert second("cards(chat('s'))") == [
        ["success", "charged"],
        ["completed", "New code saw charged"],
    ]
    assert len(stage.ledger("charge")) == 1
    wait_until(lambda: len(cluster.actors("AgentActor")) == 1)


def test_two_applications_share_the_cluster_and_stop_apart(new_driver, postgres, stage):
    shop = new_driver(shops_store := postgres.new_url()).open()
    bank = new_driver().open("[saying('The bank heard')]")
    shop("chat('s').submit(message)", message=stage.script([call("charge", gate="pay")]))
    stage.wait_for("charge")
    assert bank("chat('s').call('one').text") == "The bank heard one"

    with ThreadPoolExecutor() as threads:
        stopping = threads.submit(stop, shops_store)
        wait_until(lambda: postgres.sql("SELECT name FROM perdure_notes", shops_store) == ["stop"])
        stage.open("pay")
        assert stopping.result()

    assert "its own was stopped" in shop("chat('s').call('hi')")
    assert ["success", "charged"] in shop("cards(chat('s'))")
    assert bank("chat('s').call('two').text") == "The bank heard two"
    assert not stop(shops_store)


def test_the_pool_grows_with_the_sessions_asks_for_nodes_and_shrinks(cluster, new_driver):
    driver = new_driver().open("[saying('Late', 600)], pool_size=1, idle_seconds=0.5")

    driver("(turns := together(lambda n: chat(str(n)).submit('hi'), range(401)))")

    # Five are wanted. Four ask for a core each, and a node with other actors has one to spare.
    def running_and_asked_for():
        return len(cluster.actors("SessionActor")), driver("demand()").count({"CPU": 1})

    wait_until(lambda: running_and_asked_for() in [(3, 2), (4, 1)])
    assert driver("all(together(Turn.cancel, turns))") is True
    wait_until(lambda: running_and_asked_for() == (1, 0))


def test_a_local_store_keeps_its_actors_on_its_node_and_is_never_split(
    cluster, new_driver, tmp_path
):
    (folder := tmp_path / "disk").mkdir()
    here = new_driver(store := folder / "sessions.db").open()
    assert here("chat('s').call('hi').text") == "Heard: hi"
    assert (len(cluster.head.actors("AgentActor")), cluster.actors("SessionActor")) == (1, [])
    refused = here("Runtime([puppet(resources={'far': 1})], store=store)")
    assert "asks for 1 far, and this node has 0" in refused
    assert "so all actors run on this node" in here.leave()

    # Another node has a disk of its own, with nothing at that path.
    cluster.add(node_ip_address="127.0.0.2")
    folder.rename(moved := tmp_path / "first disk")
    far = new_driver(store)
    far("bool(ray.init(_node_ip_address='127.0.0.2'))")

    assert "has a runtime on another node" in far("Runtime([puppet()], store=store)")
    folder.rename(tmp_path / "second disk")
    moved.rename(folder)
    assert stop(store)


def test_replicas_that_share_a_sandbox_lose_no_write(new_driver, tmp_path):
    need_bubblewrap()
    driver = new_driver().open(f"[coder(replicas=2, scope='agent', folder={str(tmp_path)!r})]")
    count = calls(("execute", {"command": "n=$(cat n 2>&-); sleep 0.02; echo $((n + 1)) | tee n"}))
    run = "together(lambda id: runtime.session('notes', id).call(message).text[-1], 'abcdefgh')"

    assert sorted(driver(run, message=count)) == list("12345678")
