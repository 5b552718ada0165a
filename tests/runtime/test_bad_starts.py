"""Actors that cannot start, and runtimes that nobody is left to end."""

import importlib
import sys
import textwrap

import pytest

from perdure import Agent, ConfigurationError, Runtime, TurnFailedError
from tests.runtime.observe import actors
from tests.runtime.puppet import PUPPET
from tests.support import is_running, sigkill, wait_until


@pytest.fixture
def load(shared_ray, tmp_path, monkeypatch):
    """Imports source as the module `my_app`, which the actors can import too."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)

    def load(source):
        (tmp_path / "my_app.py").write_text(f"def ping(): pass\n{source}")
        return importlib.import_module("my_app")

    yield load
    sys.modules.pop("my_app", None)


def test_a_module_can_open_a_runtime_as_it_is_imported_but_no_actor_may_import_it(load):
    app = load(
        textwrap.dedent("""
            from perdure import Agent, Runtime, tool

            @tool
            def pong(): pass

            agent = Agent("a", model="demo", tools=[ping, pong])
            with Runtime([agent], pool_size=1) as runtime:
                status = runtime.call(agent, "hi").status
        """)
    )
    assert app.status == "completed"

    with pytest.raises(ConfigurationError, match=r"my_app\.py, which opens a Runtime"):
        Runtime([app.agent], pool_size=1)


def test_turns_fail_with_the_reason_if_an_agent_keeps_dying_as_it_loads(load, tmp_path):
    app = load("import os\nif os.path.exists('broken'): os._exit(1)")
    with Runtime([Agent("a", model="demo", tools=[app.ping])], pool_size=1) as runtime:
        (tmp_path / "broken").touch()
        sigkill(actors("AgentActor"))

        with pytest.raises(TurnFailedError, match="keeps dying while it imports"):
            runtime.session("a", "s").call("hi")


def test_an_actor_that_could_not_open_the_store_tries_again(shared_ray, store):
    with Runtime([PUPPET], store=store, pool_size=1) as runtime:
        runtime.session(PUPPET, "s").call("one")
        away = store.rename(store.with_name("away"))
        sigkill(actors("SessionActor"))
        [restarted] = wait_until(lambda: actors("SessionActor"))
        # It serves its first caller only after its first attempt has begun.
        wait_until(lambda: sum(bool(c.laddr) for c in restarted.net_connections("unix")) > 1)
        away.rename(store)

        assert runtime.session(PUPPET, "s").call("two").text == "Heard: one | two"


def test_the_actors_of_a_throwaway_store_end_when_their_driver_is_killed(shared_ray, scripts):
    driver = scripts.start(
        """
        import sys
        from perdure import Agent, Runtime

        runtime = Runtime([Agent("a", model="demo")], store="memory://", address=sys.argv[1])
        print("ready")
        input()
        """,
        shared_ray.embedded.address,
    )
    assert driver.stdout.readline() == "ready\n"
    left = [*actors("SupervisorActor"), *actors("AgentActor")]
    assert len(left) == 2

    driver.kill()

    wait_until(lambda: not any(map(is_running, left)))
