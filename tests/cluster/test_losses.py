"""Losing nodes and the head. `benchmarks/cluster.py` times it."""

import contextlib
import shutil

import pytest

from tests.cluster.nodes import Cluster
from tests.harness.scribe import calls
from tests.needs import need_bubblewrap
from tests.runtime.puppet import call, gate
from tests.support import wait_until

IDS = [str(number) for number in range(12)]  # enough to be in every actor


def start_turns(driver, stage):
    """Each is then inside an unsafe tool, beside an idempotent one. A repeat only finds them."""
    message = stage.script([call("charge", gate="go"), call("lookup", gate="go")])
    submit = "(turns := [chat(id).submit(message, request_id='r') for id in ids])"
    driver(submit, ids=IDS, message=message)
    stage.wait_for("lookup", len(IDS))
    stage.wait_for("charge", len(IDS))


def check_outcomes(driver, stage, lost_pids):
    """Only the charges that ran on the lost node are unknown, and none ran twice."""
    statuses = driver("[turn.wait().status for turn in turns]")
    charges = stage.ledger("charge")
    assert len(charges) == len(IDS)
    assert statuses.count("suspended") == sum(each["pid"] in lost_pids for each in charges) > 0
    assert set(statuses) <= {"suspended", "completed"}
    assert len({each["key"] for each in stage.ledger("lookup")}) == len(IDS)
    for id in IDS:
        assert ["success", "found"] in driver("cards(chat(id))", id=id)


@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_the_turns_of_a_lost_node_go_on_elsewhere(cluster, new_driver, stage, how):
    while len(cluster.workers) < 2:
        cluster.add()
    driver = new_driver().open("[puppet(replicas=2)], pool_size=2")
    start_turns(driver, stage)
    node = cluster.node_of(stage.ledger("charge")[0]["pid"])
    pids = {each.pid for each in node.processes()}

    with node.frozen():
        if how == "killed":
            node.kill()
        stage.open("go")
        check_outcomes(driver, stage, pids)
        logs = driver("[types(chat(id)) for id in ids]")

    node.wait_until_gone()
    assert driver("[types(chat(id)) for id in ids]") == logs
    assert driver("chat('new').call('hi').text") == "Heard: hi"


def test_a_lost_nodes_session_finds_its_sandbox_on_another(cluster, new_driver, tmp_path):
    need_bubblewrap()
    while len(cluster.workers) < 2:
        cluster.add()
    driver, disk = new_driver(), tmp_path / "disk"
    earlier = set(cluster.actors("AgentActor"))  # other tests' runtimes are still there
    driver.open(f"[coder(folder={str(disk)!r})]")
    run = "runtime.session('notes', 'a').call(message).text"
    driver(run, message=calls(("execute", {"command": "echo kept > file"})))
    [actor] = set(cluster.actors("AgentActor")) - earlier

    cluster.node_of(actor.pid).kill()
    shutil.rmtree(disk)

    assert driver(run, message=calls(("read_file", {"path": "file"}))) == "kept"


def test_a_replica_waits_for_a_node_and_its_loss_holds_up_no_other(cluster, new_driver, stage):
    cluster.add(resources={"rare": 1})
    driver = new_driver().open("[puppet(replicas=2, resources={'rare': 1})]")
    assert driver("chat('first').call('hi').text") == "Heard: hi"
    wait_until(lambda: driver("demand()") == [{"CPU": 0.1, "rare": 1}])

    added = cluster.add(resources={"rare": 1})
    numbers = iter(range(1000))

    def a_turn_runs_on_the_new_node():
        message = stage.script([gate("go"), "Finished"])
        driver("(turn := chat(id).submit(message))", id=str(id := next(numbers)), message=message)
        return stage.wait_for("model", id + 1)[-1]["pid"] in [a.pid for a in added.actors()]

    wait_until(a_turn_runs_on_the_new_node)
    added.kill()
    stage.open("go")

    assert driver("turn.wait().text") == "Finished"
    wait_until(lambda: driver("demand()") == [{"CPU": 0.1, "rare": 1}])


def test_after_the_loss_of_the_head_a_new_cluster_finishes_the_turns(cluster, new_driver, stage):
    """It is the last of this file, whose cluster it ends."""
    driver = new_driver().open()
    start_turns(driver, stage)

    cluster.head.kill()
    driver.process.kill()

    with contextlib.closing(Cluster(workers=1)) as new:
        driver = new_driver(on=new)
        # The old workers run on for a while, and hold the store.
        assert "take_over=True" in driver("Runtime([puppet()], store=store)")
        driver.open("[puppet()], take_over=True")
        stage.wait_for("lookup", 2 * len(IDS))
        stage.open("go")
        start_turns(driver, stage)
        check_outcomes(driver, stage, {stage.ledger("charge")[0]["pid"]})
