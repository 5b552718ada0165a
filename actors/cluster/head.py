"""The embedded Ray's head.

It prints its address, and ends everything that it started once no driver holds the lease in
its folder. Being a process of its own, it can do that after a driver is killed, and can stay for a
driver that joined later.
"""

import contextlib
import ctypes
import fcntl
import gc
import importlib
import os
import shutil
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Any

import psutil

from perdure.actors.cluster import forking

LEASE = "lease"

SWITCHES = {
    # Ray's switch for binding to loopback; despite its name it works on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the working directory and build an environment per worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # These feed the dashboard, which does not run.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    # The raylet's first connection to its own object store comes too early, and by default it
    # then sleeps for a second. The patience in all stays 10 s.
    "RAY_raylet_client_connect_timeout_milliseconds": "20",
    "RAY_raylet_client_num_connect_attempts": "500",
    # After a minute without its head, Ray would end the driver's whole process.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "1000000000",
    # It would print a native stack trace on SIGTERM.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
_PR_SET_CHILD_SUBREAPER = 36
_PRELOADED = (
    "ray.dag.compiled_dag_node",
    "perdure.actors.agent.actor",
    "perdure.actors.session.actor",
    "perdure.actors.supervisor.actor",
    "perdure.eventstore.sqlite",
    "sqlalchemy.dialects.sqlite.aiosqlite",
)


def command(folder: Path, **options: object) -> list[str]:
    """It finds its modules where this process does, since the actors are forked from it."""
    code = (
        "import gc, sys; gc.disable(); own, sys.path[:] = sys.path[:], sys.argv[2:]; "
        f"import {__name__} as head; head.main(sys.argv[1], own, {options!r})"
    )
    return [sys.executable, "-P", "-c", code, str(folder), *sys.path]


def main(folder: str, workers_path: list[str], options: dict[str, Any]) -> None:
    if sys.platform != "linux":  # elsewhere the system's own libraries do not survive a fork
        return _lead(Path(folder), options, set())
    # Orphans of workers and tools then stay our descendants, where we can find them.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    importlib.import_module("ray")  # before the fork, so that it is loaded once
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := str(Path(folder, "fork")))
        listener.listen()
        if (fork_server := os.fork()) == 0:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the driver reads ours to its end
            for module in _PRELOADED:
                importlib.import_module(module)
            sys.path[:] = workers_path  # Ray adds each driver's folders for its own actors
            _resume_collecting()
            return forking.serve(listener)
    return _lead(Path(folder), {"fork_server": path, **options}, {fork_server})


def _lead(folder: Path, options: dict[str, Any], vital: set[int]) -> None:
    from perdure.actors.cluster.node import start_node

    _resume_collecting()
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    try:
        lease = (folder / LEASE).open()
        node = start_node(**options)
        print(node.gcs_address, flush=True)
        vital |= {each[0].process.pid for each in node.all_processes.values()}

        def wait_for_drivers_to_leave() -> None:
            fcntl.flock(lease, fcntl.LOCK_EX)
            over.set()

        def reap_children() -> None:
            while os.wait()[0] not in vital:
                pass
            over.set()

        for watch in (wait_for_drivers_to_leave, reap_children):
            threading.Thread(target=watch, daemon=True).start()
        over.wait()
    finally:
        _kill_descendants()
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # Ray's threads would wait for the processes that are gone


def _resume_collecting() -> None:
    """Imports leave little garbage, and going through them would unshare the forks' pages."""
    gc.freeze()
    gc.enable()


def _kill_descendants() -> None:
    for _ in range(10):  # one may fork between the listing and the signal
        if not (descendants := psutil.Process().children(recursive=True)):
            return
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)
