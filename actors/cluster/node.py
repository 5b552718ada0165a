"""A Ray node that binds loopback only, contacts nothing, and runs only what perdure needs."""

import logging
import os
import sys
import threading
import time
from typing import Any
from unittest import mock

import ray
from ray._private import log_monitor, ray_constants, services
from ray._private.authentication import authentication_token_setup
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.workers import setup_worker

from perdure.actors.cluster import forking

_raylet: Any = ray._raylet  # its stubs leave most of it out
_DASHBOARD_AGENTS_PORTS = (
    _raylet.METRICS_AGENT_PORT_NAME,
    _raylet.METRICS_EXPORT_PORT_NAME,
    _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
)
_NO_PORT = -1
_POLL_SECONDS = 0.02


class _LeanNode(Node):
    _gcs_client: Any

    def start_api_server(self, **_: Any) -> None:
        """It asks cloud metadata addresses where it is, even with the dashboard off."""

    def start_log_monitor(self) -> None:
        """It brings what tools print to the driver, which a thread can do as well as a process."""
        log_monitor.logger.setLevel(logging.WARNING)
        monitor = log_monitor.LogMonitor(
            self.node_ip_address, self._logs_dir, self._gcs_client, log_monitor.is_proc_alive
        )
        threading.Thread(target=monitor.run, daemon=True).start()

    def start_raylet(self, *args: Any, **kwargs: Any) -> None:
        # The raylet waits for the dashboard's agent to say which ports it serves.
        for name in _DASHBOARD_AGENTS_PORTS:
            _raylet.persist_port(self._session_dir, self._node_id, name, _NO_PORT)
        with mock.patch.object(
            services, "_build_python_executable_command_memory_profileable", _python_for_agent
        ):
            super().start_raylet(*args, **kwargs)
        # Ray waits for this too, and reports a failure, but looks only once a second.
        raylet = self.all_processes[ray_constants.PROCESS_TYPE_RAYLET][0].process
        node_id = _raylet.NodeID.from_hex(self._node_id)
        while raylet.poll() is None and node_id not in self._gcs_client.get_all_node_info():
            time.sleep(_POLL_SECONDS)


def _python_for_agent(component: str, *_: Any) -> list[str]:
    if component == ray_constants.PROCESS_TYPE_DASHBOARD_AGENT:
        # It serves only the dashboard, but the raylet insists on a process, and holds its stdin.
        return ["sh", "-c", "exec cat"]
    if forking.SOCKET_VARIABLE in os.environ:
        return [sys.executable, "-IS", forking.__file__, forking.STAY]
    return [sys.executable, "-u"]


def start_node(fork_server: str | None = None, **options: Any) -> Any:
    """A head, unless `gcs_address` names one. Ray must be imported under `head.SWITCHES`."""
    os.environ.pop(forking.SOCKET_VARIABLE, None)  # a tool's own runtime inherits another's
    if fork_server:
        os.environ[forking.SOCKET_VARIABLE] = fork_server
        os.environ[forking.RAYS_LAUNCHER_VARIABLE] = setup_worker.__file__
        options["setup_worker_path"] = forking.__file__
    authentication_token_setup.ensure_token_if_auth_enabled()
    params = RayParams(no_monitor=True, **options)
    return _LeanNode(params, head="gcs_address" not in options, shutdown_at_exit=False)
