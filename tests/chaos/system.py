"""The processes of a run: the server with its Ray, a second driver, and the HTTP clients."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil

from tests.chaos import journal
from tests.chaos.checker.evidence import query
from tests.runtime.observe import actors
from tests.server.serving import Server
from tests.support import PATIENCE_SECONDS, freeze, sigkill, tree

AGENT = "teller"
FOLDER_VARIABLE = "PERDURE_CHAOS_FOLDER"
POLL_SECONDS = 0.05
ACTORS = ("SessionActor", "AgentActor", "SupervisorActor")

_STANDING_STILL = (
    "SELECT session_id FROM perdure_logs WHERE status = 'running' AND updated_at <= ?1"
)
# CROSS makes SQLite start from the few recent logs, and not from every event.
_ACTIVITY = """
    SELECT DISTINCT session_id, type FROM perdure_logs CROSS JOIN perdure_events
    WHERE log_id = id AND updated_at > ?1 AND at > ?1
"""


class BrokenError(Exception):
    """The system did not come back, or a process ended that no fault had hit."""


class System:
    def __init__(self, folder, seed, clients):
        self.folder = folder
        self._seed = seed
        self._http_names = [f"http{number}" for number in range(clients - clients // 2)]
        self._python_names = [f"python{number}" for number in range(clients // 2)]
        self._server = Server(folder, "tests.chaos.agent")
        self._http = httpx.Client(base_url=self._server.url, trust_env=False)
        self._http_clients = self._driver = None
        os.environ[FOLDER_VARIABLE] = str(folder)
        (folder / journal.JOURNALS).mkdir()

    def start(self):
        self.start_runtime()
        names = self._http_names
        self._http_clients = self._launch("over_http", [self._server.url], names)

    def start_runtime(self):
        self.start_server()
        # Only now, or the driver would start a runtime of its own, with no agent.
        self._driver = self._launch("over_python", [self._server.store], self._python_names)

    def start_server(self):
        self._server.launch()
        wait_while(self._is_unwell)

    def stop_server(self):
        self._server.stop()

    def dismiss_clients(self):
        for process in filter(None, (self._http_clients, self._driver)):
            process.kill()
            process.wait()

    def close(self):
        sigkill(freeze(self.whole_tree))
        self.dismiss_clients()
        self._http.close()

    # Victims are found only among the descendants of what this run started.

    def whole_tree(self):
        found = []
        for root in (self._server.process, self._driver):
            if root and root.poll() is None:
                found += tree(root.pid)
        return found

    def actors(self, kind):
        return actors(kind, self._server.process.pid)

    def raylets(self):
        found = []
        for process in self.whole_tree():
            with contextlib.suppress(psutil.Error):
                found += [process] if process.name() == "raylet" else []
        return found

    def wait_for_drivers_to_end(self):
        """Without their Ray they must give up by themselves, so that they can be started again."""
        roots = {"the server": self._server.process, "the Python driver": self._driver}
        wait_while(lambda: [f"{name} runs on" for name in roots if roots[name].poll() is None])

    def wait_until_working(self):
        """Until every running turn has moved, and every client has had more of a reply."""
        since = time.time_ns() // 1_000_000
        wait_while(lambda: self._idlers(since) or self._is_unwell() or self._missing_actors())

    def wait_for_an_effect(self):
        """A tool has then acted and has no result yet, which is the worst moment for a fault."""
        (ledger := self.folder / journal.LEDGER).touch()
        size = ledger.stat().st_size
        wait_while(lambda: ["no tool runs"] if ledger.stat().st_size == size else [])

    def _idlers(self, since):
        _check_running(self._server.process, "The server", "serve.out")
        _check_running(self._http_clients, "The HTTP clients' process", "over_http.out")
        _check_running(self._driver, "The Python driver", "over_python.out")
        activity = {
            (session.partition("-")[0], type)
            for session, type in query(self.folder, _ACTIVITY, since)
        }
        still = [f"{id} stands still" for (id,) in query(self.folder, _STANDING_STILL, since)]
        for names in (self._http_names, self._python_names):
            still += [f"{n} gets no reply" for n in names if (n, "model/chunk") not in activity]
            if not any((name, "input/received") in activity for name in names):
                still.append(f"none of {names} gets a message through")
        return still

    def _is_unwell(self):
        _check_running(self._server.process, "The server", "serve.out")
        with contextlib.suppress(httpx.TransportError):
            if self._http.get("healthz").status_code == 200:
                return []
        return ["the server is not healthy"]

    def _missing_actors(self):
        return [f"there is no {kind}" for kind in ACTORS if not self.actors(kind)]

    def _launch(self, module, arguments, names):
        command = [f"tests.chaos.{module}", *arguments, self.folder, self._seed, *names]
        with (self.folder / f"{module}.out").open("a") as output:
            return subprocess.Popen(
                [sys.executable, "-u", "-m", *map(str, command)],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )


def wait_while(complaints):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while found := complaints():
        if time.monotonic() > deadline:
            raise BrokenError(f"Stuck for {PATIENCE_SECONDS} s: {'; '.join(found)}.")
        time.sleep(POLL_SECONDS)


def _check_running(process, name, output):
    if process.poll() is not None:
        raise BrokenError(f"{name} ended with status {process.returncode}. See {output}.")
