"""A sandbox whose actors really die."""

import contextlib

import psutil

from perdure import Runtime
from perdure.sandbox import LocalSandbox
from tests.harness.scribe import Scribe, calls
from tests.needs import need_bubblewrap
from tests.runtime.observe import actors
from tests.sandbox.contract import sh
from tests.support import is_running, sigkill, wait_until

COUNT = "n=$(cat n 2>/dev/null); sleep 0.02; echo $((n + 1)) > n"


def sleepers(actor):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [each for each in actor.children(recursive=True) if each.name() == "sleep"]
    return []


def test_the_death_of_its_actor_ends_a_command_and_frees_the_guard(shared_ray, store):
    need_bubblewrap()
    sandbox = LocalSandbox(scope="agent")
    agent = Scribe().agent(sandbox, replicas=2)
    with Runtime([agent], store=store, pool_size=1) as runtime:
        chat = runtime.session(agent, "a")
        turns = [
            runtime.session(agent, str(n)).submit(calls(("execute", {"command": COUNT})))
            for n in range(8)
        ]
        assert {turn.wait().text for turn in turns} == {"Exit code: 0"}

        command = "(env -i setsid sleep 600 &); sleep 600"
        turn = chat.submit(calls(("execute", {"command": command})))
        [actor] = wait_until(lambda: [a for a in actors("AgentActor") if len(sleepers(a)) == 2])
        left = sleepers(actor)
        sigkill([actor])

        wait_until(lambda: not any(map(is_running, left)))
        assert turn.wait().pending[0].kind == "unknown_outcome"
        assert sh(runtime.session(agent, "b"), "cat n") == "8"
