"""A stdio server lives as long as its agent's process, even one that ignores EOF and SIGTERM."""

import psutil

from perdure import Agent, Runtime
from tests.mcp_client.servers import Obedient, bare, order
from tests.runtime.observe import actors
from tests.support import is_running, sigkill, wait_until


def test_no_server_outlives_a_killed_agent_or_a_closed_runtime(shared_ray, tmp_path, ledger):
    names = ["a", "b", "c", "d"]
    servers = [bare("pid", "slow", name=n, prefix=n, config={"stubborn": True}) for n in names]
    agent = Agent("helper", model=Obedient(), capabilities=servers)
    seen = []

    def processes():
        found = [psutil.Process(int(chat.call(order(f"{name}pid")).text)) for name in names]
        seen.extend(found)
        return found

    try:
        with Runtime([agent], store=tmp_path / "sessions.db", pool_size=1) as runtime:
            chat = runtime.session(agent, "chat")
            first = processes()
            turn = chat.submit(order("aslow", ledger=ledger.path))
            wait_until(ledger.pids)

            [actor] = [each for each in actors("AgentActor") if each in first[0].parents()]
            sigkill([actor])

            [pending] = turn.wait().pending
            assert pending.kind == "unknown_outcome"
            assert not any(map(is_running, first))
            chat.reconcile(pending.call_id, error="Lost").wait()
            second = processes()

        wait_until(lambda: not any(map(is_running, second)), seconds=10)
        assert ledger.pids() == [first[0].pid]
    finally:
        sigkill(seen)
