"""The real `perdure serve`, as a process that a test can stop, kill and start again."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support import PATIENCE_SECONDS, sigkill, tree, wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """Its store is in `folder`, and its port stays the same across restarts."""

    def __init__(self, folder, *arguments):
        self.folder = Path(folder)
        self.store = self.folder / "sessions.db"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.arguments = list(arguments)
        self.process = None
        self._output = self.folder / "serve.out"

    def start(self):
        self.launch()
        wait_until(self._is_healthy)
        return self

    def launch(self):
        command = ["serve", *self.arguments, "--store", self.store, "--port", self.port]
        with self._output.open("a") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "perdure", *map(str, command)],
                cwd=Path(__file__).parents[2],  # so that an APP can import from `tests`
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(PATIENCE_SECONDS) == 0, self.output()

    def kill(self):
        sigkill(tree(self.process.pid))
        self.process.wait()

    def close(self):
        if self.process and self.process.poll() is None:
            self.kill()

    def output(self):
        """All that it has printed, in every life."""
        return self._output.read_text()

    def _is_healthy(self):
        assert self.process.poll() is None, self.output()
        try:
            return httpx.get(f"{self.url}healthz", trust_env=False).status_code == 200
        except httpx.TransportError:
            return False
