"""One store, one runtime: joining it, being refused, and taking it over."""

import psutil
import pytest

from perdure import Agent, Runtime, StoreOwnedError
from perdure.testing import FunctionModel
from tests.cli.terminal import perdure
from tests.cluster.nodes import environment
from tests.runtime.observe import actors, cards, types, wait_for_event
from tests.runtime.puppet import PUPPET, call, gate
from tests.support import is_running, tree, wait_until

DRIVER = """
    import sys
    from perdure import PerdureError, Runtime
    from tests.runtime.puppet import PUPPET

    with Runtime([PUPPET], store="sessions.db") as runtime:
        print("ready")
        for line in sys.stdin:
            try:
                print(runtime.session(PUPPET, "s").call(line.strip()).text)
            except PerdureError as error:
                print(repr(error))
"""


def start_driver(scripts):
    driver = scripts.start(DRIVER)
    assert driver.stdout.readline() == "ready\n", driver.stderr.read()
    return driver


def tell(driver, message):
    print(message, file=driver.stdin, flush=True)


def ask(driver, message):
    tell(driver, message)
    return driver.stdout.readline().strip()


def test_a_second_process_joins_and_the_runtime_stays_until_the_last_one_leaves(scripts):
    first = start_driver(scripts)
    assert ask(first, "one") == "Heard: one"
    second = start_driver(scripts)
    assert ask(second, "two") == "Heard: one | two"
    assert len(tree(second.pid)) == 1
    _, *ray = tree(first.pid)

    first.kill()

    assert ask(second, "three") == "Heard: one | two | three"
    assert second.communicate() == ("", "")
    wait_until(lambda: not any(map(is_running, ray)))


def test_promise_3_a_replaced_runtime_can_neither_append_nor_start_work(
    shared_ray, scripts, store, stage
):
    old = start_driver(scripts)
    with pytest.raises(StoreOwnedError, match=rf"process {old.pid} .* take_over=True"):
        Runtime([PUPPET], store=store)
    tell(old, stage.script([gate("go"), call("charge")]))
    stage.wait_for("model")
    zombies = actors("", old.pid)
    for process in zombies:
        process.suspend()

    with Runtime([PUPPET], store=store, take_over=True) as runtime:
        chat = runtime.session(PUPPET, "s")
        stage.open("go")
        wait_for_event(chat, "turn/completed")
        finished = types(chat)
        for process in zombies:
            process.resume()

        assert "Another runtime has taken over" in old.stdout.readline()
        assert old.communicate() == ("", "")
        assert types(chat) == finished
        assert cards(chat) == [("success", "charged"), ("completed", "Done")]
        assert len(stage.ledger("charge")) == 1


def test_the_chat_can_take_a_store_over(shared_ray, store):
    with Runtime([PUPPET], store=store, pool_size=1) as runtime:
        done = perdure("chat", "--store", store.name, "--take-over", cwd=store.parent, input="hi")

        assert (done.returncode, done.stderr) == (0, "")
        with pytest.raises(StoreOwnedError, match="taken over"):
            runtime.session(PUPPET, "s").call("hi")


def test_a_newer_definition_takes_new_work_while_the_old_one_finishes_its_tool(
    shared_ray, store, stage
):
    async def newer(messages):
        yield f"New code saw: {messages[-1].text}"

    with Runtime([PUPPET], store=store) as runtime:
        turn = runtime.session(PUPPET, "s").submit(stage.script([call("charge", gate="go")]))
        old_actor = psutil.Process(stage.wait_for("charge")[0]["pid"])

        with Runtime([Agent("puppet", model=FunctionModel(newer))], store=store):
            stage.open("go")

            assert turn.wait().text == "New code saw: charged"
            wait_until(lambda: not is_running(old_actor))
        assert runtime.call(PUPPET, "hello").text == "New code saw: hello"


def test_on_a_named_cluster_a_turn_goes_on_after_its_driver_has_left(scripts, stage):
    cluster = scripts.start("""
        from perdure.actors.cluster import connection

        print(connection.connect().embedded.address)
        input()
    """)
    address = cluster.stdout.readline().strip()
    scripts.run(
        """
        import sys
        from perdure import Runtime
        from tests.runtime.puppet import PUPPET

        with Runtime([PUPPET], store="sessions.db", address=sys.argv[1]) as runtime:
            runtime.session(PUPPET, "s").submit(sys.argv[2])
        """,
        address,
        stage.script([gate("go"), call("charge")]),
        env=environment(),
    )

    stage.open("go")

    assert stage.wait_for("model", 2)[1]["context"] == ["assistant: ", "tool: charged"]
