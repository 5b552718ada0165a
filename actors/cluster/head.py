"""The embedded Ray's head, run as a script: `python -P head.py FOLDER`.

It prints its address, and ends everything that it started once no driver holds the lease in
FOLDER. Being a process of its own, it can do that after a driver is killed, and can stay for a
driver that joined later. It imports nothing of perdure's, to start quickly.
"""

import contextlib
import ctypes
import fcntl
import os
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any

import psutil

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


def start_node() -> Any:
    os.environ.update(SWITCHES)
    from ray._private.authentication import authentication_token_setup
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class NodeWithoutApiServer(Node):
        def start_api_server(self, **_: Any) -> None:
            """It asks cloud metadata addresses where it is, even with the dashboard off."""

    authentication_token_setup.ensure_token_if_auth_enabled()
    return NodeWithoutApiServer(RayParams(no_monitor=True), head=True, shutdown_at_exit=False)


def main(folder: Path) -> None:
    if sys.platform == "linux":
        # Orphans of workers and tools then stay our descendants, where we can find them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    try:
        lease = (folder / LEASE).open()
        node = start_node()
        print(node.gcs_address, flush=True)
        vital = {node.all_processes[name][0].process.pid for name in ("gcs_server", "raylet")}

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


def _kill_descendants() -> None:
    for _ in range(10):  # one may fork between the listing and the signal
        if not (descendants := psutil.Process().children(recursive=True)):
            return
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
