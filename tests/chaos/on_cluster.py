"""The same run on PostgreSQL and a Ray of several nodes, with the faults that only those have."""

import contextlib
import os
import sqlite3
import time
from functools import partial

from tests.chaos import faults, journal
from tests.chaos.checker.evidence import query
from tests.chaos.faults import Fault
from tests.chaos.system import System, wait_while
from tests.cluster.nodes import Cluster, environment
from tests.databases.postgres import running_postgres
from tests.support import freeze, sigkill

WORKERS = 2
GIVEN_UP_SECONDS = 11  # Ray takes 8
_COPIED = {
    "perdure_logs": "id, session_id, head",
    "perdure_events": "log_id, seq, type, version, at, turn_id, run_id, key, data",
}


class ClusterSystem(System):
    def __init__(self, folder, seed, clients):
        super().__init__(folder, seed, clients)
        self._exits = contextlib.ExitStack()
        self.database = self._exits.enter_context(running_postgres())
        self.cluster = None
        self._server.store = self.database.url
        (folder / journal.DATABASE).write_text(self.database.url)

    def start_server(self):
        if self.cluster:
            self.cluster.close()
        self.cluster = Cluster(WORKERS)
        os.environ.update(environment(), RAY_ADDRESS=self.cluster.address)
        super().start_server()

    def actors(self, kind):
        return self.cluster.actors(kind)

    def a_busy_node(self, random):
        return random.choice([node for node in self.cluster.workers if node.actors()])

    def refill(self):
        while len(self.cluster.workers) < WORKERS:
            self.cluster.add()

    def close(self):
        with self._exits:
            super().close()
            if self.cluster:
                self.cluster.close()
            self._keep_the_evidence()

    def _keep_the_evidence(self):
        """In the file that the checker reads."""
        with contextlib.closing(sqlite3.connect(self.folder / journal.STORE)) as file, file:
            for table, columns in _COPIED.items():
                rows = query(self.folder, f"SELECT {columns} FROM {table}")
                file.execute(f"CREATE TABLE {table} ({columns})")
                marks = ", ".join("?" for _ in columns.split())
                file.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
        (self.folder / journal.DATABASE).unlink()


def kill_a_node(system, random):
    system.a_busy_node(random).kill()
    system.refill()
    return True


def freeze_a_node(system, random):
    """It thaws after its work has moved, and runs on until it learns that."""
    node = system.a_busy_node(random)
    journal.append(system.folder / journal.ZOMBIES, pids=[each.pid for each in node.processes()])
    with node.frozen():
        time.sleep(GIVEN_UP_SECONDS)
        system.wait_until_working()
    wait_while(lambda: ["the thawed node runs on"] if node.alive else [])
    system.refill()
    return True


def add_a_node(system, _):
    return bool(system.cluster.add())


def kill_the_database(system, _):
    system.database.kill()
    system.database.start()
    return True


def lose_the_cluster(system, _):
    """The head goes first with its drivers, and the workers have a moment without it."""
    sigkill(freeze(lambda: system.whole_tree() + system.cluster.head.processes()))
    time.sleep(1)
    for node in system.cluster.workers:
        node.kill()
    return True


def a_node(system, random):
    return system.a_busy_node(random).processes


LOSE_THE_CLUSTER = Fault("SIGKILL head, new cluster", lose_the_cluster, 4, ends_runtime=True)
FAULTS = [
    *(each for each in faults.BASIC if each.name.endswith(("actor", "supervisor"))),
    Fault("SIGKILL node", kill_a_node, 20),
    Fault("SIGSTOP node", partial(faults.pause, a_node), 10),
    Fault("SIGSTOP node until it is given up", freeze_a_node, 10),
    Fault("SIGKILL database", kill_the_database, 8),
    Fault("add a node", add_a_node, 3),
    LOSE_THE_CLUSTER,
]
