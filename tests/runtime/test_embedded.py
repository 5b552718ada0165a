"""The Ray that perdure starts for itself, and the ways in which a script can use perdure."""

import ipaddress
import os
import signal
from pathlib import Path

import psutil
import pytest

from perdure import Agent, Runtime
from perdure.actors.cluster.worker_logs import OutputFilter
from perdure.testing import FunctionModel
from tests.runtime.observe import actors
from tests.support import is_running, tree, wait_until

WAITING_DRIVER = """
    from perdure import Agent, Runtime

    with Runtime([Agent("a", model="demo")], store="memory://") as runtime:
        runtime.call("a", "hi")
        print("ready")
        try:
            input()
        except (EOFError, KeyboardInterrupt):
            pass
"""


def start_waiting_driver(scripts):
    # The switches must come from perdure, not from whatever runs the tests.
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    driver = scripts.start(WAITING_DRIVER, env=env)
    assert driver.stdout.readline() == "ready\n", driver.stderr.read()
    return driver, tree(driver.pid)


def is_loopback(address):
    ip = ipaddress.ip_address(address.ip)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def test_it_uses_only_loopback_has_no_api_server_is_quiet_and_leaves_nothing(scripts):
    driver, processes = start_waiting_driver(scripts)
    sockets = [each for process in processes for each in process.net_connections()]
    commands = [" ".join(process.cmdline()) for process in processes]
    folders = [Path(part) for each in commands for part in each.split() if "perdure-ray-" in part]

    assert any(each.status == psutil.CONN_LISTEN for each in sockets)
    assert [s for s in sockets if not all(map(is_loopback, filter(None, (s.laddr, s.raddr))))] == []
    assert [each for each in commands if "dashboard.py" in each] == []
    assert driver.communicate() == ("", "")
    assert [process for process in processes if is_running(process)] == []
    assert folders
    assert not any(folder.exists() for folder in folders)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_a_driver_that_gets_a_signal(scripts, how):
    driver, processes = start_waiting_driver(scripts)

    driver.send_signal(how)

    wait_until(lambda: not any(map(is_running, processes)))
    assert driver.communicate() == ("", "")


def test_a_forked_child_does_not_keep_a_killed_drivers_ray_alive(scripts):
    driver = scripts.start("""
        import os, time
        from perdure import Runtime

        runtime = Runtime(store="chat.db")
        if child := os.fork():
            print(child)
        time.sleep(600)
    """)
    child = psutil.Process(int(driver.stdout.readline()))
    others = [process for process in tree(driver.pid) if process != child]

    try:
        driver.kill()
        wait_until(lambda: not any(map(is_running, others)))
    finally:
        child.kill()


def test_a_script_goes_on_after_ctrl_c_during_the_start_and_after_rays_death(scripts):
    output = scripts.run("""
        import signal, threading, psutil
        from perdure import Agent, Runtime, UnavailableError
        from perdure.models import DemoModel
        from tests.support import wait_until

        me = psutil.Process()

        def press_ctrl_c():
            wait_until(me.children)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        try:
            threading.Thread(target=press_ctrl_c).start()
            Runtime(store="chat.db")
        except KeyboardInterrupt:
            print(me.children())

        with Runtime([Agent("a", model=DemoModel(speed=0.001))], store="chat.db") as runtime:
            turn = runtime.session("a", "s").submit("hi", request_id="r")
            next(each for each in me.children(recursive=True) if each.name() == "raylet").kill()
            try:
                turn.wait()
            except UnavailableError as error:
                print(str(error).split(".")[0])

        with Runtime([Agent("a", model="demo")], store="chat.db") as runtime:
            print(runtime.session("a", "s").call("hi", request_id="r").status)
    """)

    assert output == "[]\nThe embedded Ray has died\ncompleted\n"


def test_actors_are_forks_of_a_process_that_is_safe_to_fork(shared_ray, store):
    with Runtime([Agent("a", model="demo")], store=store):
        started = wait_until(lambda: actors("AgentActor")) + actors("SessionActor")
        [fork_server] = {actor.parent() for actor in started}

        assert fork_server.parent().pid == shared_ray.embedded.pid
        assert fork_server.num_threads() == 1
        assert [os.getpgid(actor.pid) for actor in started] == [actor.pid for actor in started]


def test_what_an_agent_prints_reaches_its_driver(shared_ray, store, capsys):
    async def model(_):
        print("from the actor")
        yield "Hi"

    with Runtime([Agent("a", model=FunctionModel(model))], store=store, pool_size=1) as runtime:
        runtime.call("a", "hi")

        wait_until(lambda: "from the actor" in capsys.readouterr().out)


def test_what_tools_print_is_shown_and_what_ray_prints_as_it_ends_them_is_not(capsys):
    show = OutputFilter()
    abort = "terminate called after throwing an instance of 'std::bad_optional_access'"
    for pid, actor, lines in [
        (1, "AgentActor", ["a tool's warning", abort]),
        (1, "AgentActor", ["Fatal Python error: Aborted"]),
        ("raylet", None, ["a worker died"]),
        (2, "AgentActor", ["the next one's"]),
    ]:
        show({"pid": pid, "actor_name": actor, "is_err": True, "lines": lines}, False)

    assert capsys.readouterr().err == "a tool's warning\nthe next one's\n"


def test_importing_and_defining_start_nothing(scripts):
    output = scripts.run("""
        import os, sys, threading, psutil
        from perdure import Agent, AsyncRuntime

        AsyncRuntime([Agent("a", model="openai:x")])
        heavy = {"ray", "sqlalchemy", "openai"} & sys.modules.keys()
        print(heavy, threading.active_count(), psutil.Process().children(), os.listdir())
    """)

    assert output == "set() 1 [] ['script_0.py']\n"


def test_an_agent_in_main_has_the_scripts_surroundings_and_needs_no_with_block(scripts, tmp_path):
    (tmp_path / "actors.py").write_text("NAME = 'my own actors.py'")
    (tmp_path / "note.txt").write_text("a relative path")
    output = scripts.run("""
        import asyncio, os
        from dataclasses import dataclass
        from perdure import Agent, Runtime
        from perdure.testing import FunctionModel, ToolCall

        @dataclass
        class File:
            name: str

        def read(file: File):
            import actors
            return f"{actors.NAME}, {open(file.name).read()}, {os.environ['SET_LATE']}"

        async def model(messages):
            asked = messages[-1].role == "user"
            yield ToolCall("read", {"file": {"name": "note.txt"}}) if asked else messages[-1].text

        async def notebook_cell():  # an event loop is running
            os.environ["SET_LATE"] = "a variable"
            runtime = Runtime([Agent("a", model=FunctionModel(model), tools=[read])])
            print(runtime.session("a", "s").call("hi").text)

        asyncio.run(notebook_cell())
    """)

    assert output == "my own actors.py, a relative path, a variable\n"
    assert (tmp_path / ".perdure" / "sessions.db").exists()


def test_a_ray_that_is_already_initialised_is_used_and_left_running(scripts):
    output = scripts.run("""
        import logging, os
        from perdure.actors.cluster import head

        os.environ.update(head.SWITCHES)
        import ray
        from perdure import Agent, Runtime
        from perdure.actors.cluster.node import start_node

        node = start_node()
        ray.init(node.gcs_address, logging_level=logging.ERROR, log_to_driver=False)
        agent = Agent("a", model="demo")
        for _ in range(2):
            with Runtime([agent], store="chat.db") as runtime:
                print(runtime.session(agent, "s").call("hi").text[:9])
        print(ray.is_initialized(), len(ray.nodes()))
        ray.shutdown()
        node.kill_all_processes(check_alive=False, wait=True)
    """)

    assert output == "I have 1 \nI have 2 \nTrue 1\n"
