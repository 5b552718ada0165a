"""One run: faults into a working system, then a restart that no client helps with."""

import contextlib
import time
from random import Random

from tests.chaos import faults, journal, on_cluster
from tests.chaos.checker.evidence import query
from tests.chaos.system import System, wait_while

FAULTS = "faults.jsonl"


def run(folder, count, seed, clients, cluster):
    """Raises `BrokenError`. The evidence, and each fault that was delivered, are in the folder."""
    random = Random(seed)
    planned = faults.plan(count, random, on_cluster.FAULTS if cluster else faults.FAULTS)
    kind = on_cluster.ClusterSystem if cluster else System
    with contextlib.closing(kind(folder, seed, clients)) as system:
        system.start()
        for number, fault in enumerate(planned, 1):
            at = _deliver(fault, system, random)
            journal.append(folder / FAULTS, name=fault.name, at=at)
            print(f"{time.strftime('%T')} {number}/{count} {fault.name}", flush=True)
            if fault.ends_runtime:
                system.wait_for_drivers_to_end()
                if number < count:
                    system.start_runtime()
        system.dismiss_clients()
        system.start_server()
        running = "SELECT session_id FROM perdure_logs WHERE wake_at IS NOT NULL"
        wait_while(lambda: [f"{id} does not come to rest" for (id,) in query(folder, running)])
        system.stop_server()


def _deliver(fault, system, random):
    """Returns when it was sent, on the clock of the log."""
    while True:
        system.wait_until_working()
        system.wait_for_an_effect()
        at = time.time_ns() // 1_000_000
        if fault.deliver(system, random):
            return at
