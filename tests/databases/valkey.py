"""A real Valkey on loopback, which a test can restart."""

import contextlib
import itertools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import redis

from tests.server.serving import free_port
from tests.support import wait_until


class Valkey:
    """It syncs every write, unless `settings` say otherwise."""

    def __init__(self, folder, **settings):
        self.folder = folder
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, decode_responses=True, protocol=2)
        self._prefixes = itertools.count()
        durable = {"appendonly": "yes", "appendfsync": "always", "save": ""}
        self._settings = {"bind": "127.0.0.1", "port": self.port, **durable, **settings}

    def start(self):
        command = [shutil.which("valkey-server") or pytest.skip("needs valkey-server on the PATH")]
        for name, value in self._settings.items():
            command += [f"--{name.replace('_', '-')}", str(value)]
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log)
        wait_until(self._is_ready)

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.client.close()

    def new_url(self):
        """Of an unused prefix."""
        return f"{self.url}?prefix=store{next(self._prefixes)}"

    def _is_ready(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(redis.ConnectionError):
            return self.client.ping()
        return False


@contextlib.contextmanager
def running_valkey(**settings):
    with tempfile.TemporaryDirectory(prefix="perdure-database-") as folder:
        (server := Valkey(Path(folder), **settings)).start()
        try:
            yield server
        finally:
            server.kill()


@pytest.fixture(scope="session")
def valkey():
    with running_valkey() as server:
        yield server


@pytest.fixture
def redis_url(valkey):
    return valkey.new_url()
