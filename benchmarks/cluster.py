"""What a turn costs on PostgreSQL and two nodes, and what losing a node does to open turns."""

import asyncio
import contextlib
import os
import time
from collections import Counter

import psutil

from benchmarks import on_perdure, recovery_driver
from benchmarks.workload import SESSIONS, converse, measure
from perdure import Agent, AsyncRuntime
from perdure.testing import FunctionModel
from tests.cluster.nodes import Cluster, environment
from tests.databases.postgres import Postgres, running_postgres

ROUNDS = 3
OPEN_TURNS = 20
TURNS = 10  # of each session, for the costs
WAL = "SELECT pg_current_wal_lsn() - '0/0'"
SIZE = "SELECT pg_database_size(current_database())"


def processor_seconds(cluster: Cluster, database: Postgres) -> Counter[str]:
    groups = {kind: cluster.actors(kind) for kind in ("SessionActor", "AgentActor")}
    groups |= {"driver": [psutil.Process()], "PostgreSQL": database.processes()}
    groups["SupervisorActor"] = cluster.actors("SupervisorActor")
    return Counter({name: sum(sum(p.cpu_times()[:2]) for p in groups[name]) for name in groups})


async def costs(cluster: Cluster, database: Postgres) -> None:
    agent = Agent("bench", model=FunctionModel(on_perdure.model), tools=[on_perdure.lookup])
    async with AsyncRuntime([agent], store=database.new_url(), max_pool_size=2) as runtime:

        async def turn(session: str, message: str) -> str:
            return (await runtime.session(agent, session).call(message)).text

        print({name: round(value, 1) for name, value in (await measure(turn)).items()})
        for title, sessions, turns in [("first", 10 * SESSIONS, 1), ("later", SESSIONS, TURNS)]:
            spent = processor_seconds(cluster, database)
            stored = [int(*database.sql(query)) for query in (SIZE, WAL)]
            for start in range(0, sessions, SESSIONS):
                ids = [f"{title}-{start + number}" for number in range(SESSIONS)]
                await asyncio.gather(*(converse(turn, id, range(turns)) for id in ids))
            count = sessions * turns
            spent = processor_seconds(cluster, database) - spent
            size, wal = (
                int(*database.sql(q)) - n for q, n in zip((SIZE, WAL), stored, strict=True)
            )
            print(
                f"A session's {title} turn: {size // count} bytes, {wal // count} of WAL, and",
                ", ".join(
                    f"{1000 * each / count:.2f} ms in {name}" for name, each in spent.items()
                ),
            )


async def losses(cluster: Cluster, database: Postgres, how: str) -> None:
    """The lost node has every actor, and each starts again in Ray's usual, slow way."""
    async with AsyncRuntime([recovery_driver.agent], store=database.new_url()) as runtime:
        chats = [runtime.session("talker", str(number)) for number in range(OPEN_TURNS)]
        await asyncio.gather(*(chat.submit("0.5") for chat in chats))
        for _ in range(ROUNDS):
            [victim] = cluster.workers
            await asyncio.to_thread(cluster.add)
            with victim.frozen():
                lost = time.time() * 1000
                if how == "Killed":
                    victim.kill()
                stamps = [await recovery_driver.next_chunk(chat, lost, True) for chat in chats]
            victim.kill()
            print(f"{how}: every turn has moved after {(max(stamps)[1] - lost) / 1000:.1f} s")


def main() -> None:
    with running_postgres() as database:
        for workers, run in [
            (2, lambda cluster: costs(cluster, database)),
            (1, lambda cluster: losses(cluster, database, "Killed")),
            (1, lambda cluster: losses(cluster, database, "Frozen")),
        ]:
            with contextlib.closing(Cluster(workers, fork_server=None)) as cluster:
                os.environ.update(environment(), RAY_ADDRESS=cluster.address)
                asyncio.run(run(cluster))


main()
