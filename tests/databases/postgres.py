"""A real PostgreSQL on loopback, which a test can restart."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.server.serving import free_port
from tests.support import freeze, sigkill, tree, wait_until

# Its programs refuse to run as root.
UNPRIVILEGED = {"user": "nobody"} if os.geteuid() == 0 else {}


def program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    path = os.pathsep.join(map(str, [*debian[-1:], os.environ["PATH"], "/usr/sbin"]))
    return shutil.which(name, path=path) or pytest.skip(f"needs {name} on the PATH")


@contextlib.contextmanager
def servers_folder():
    with tempfile.TemporaryDirectory(prefix="perdure-database-") as folder:
        if UNPRIVILEGED:
            shutil.chown(folder, **UNPRIVILEGED)
        yield Path(folder)


class Postgres:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"postgresql://perdure@127.0.0.1:{self.port}/postgres"
        self._folder = folder
        self._schemas = itertools.count()
        # A locale that sorts as people do, like most databases have.
        options = "--auth trust --username perdure --no-sync --encoding UTF8 --locale C.UTF-8"
        options += " --locale-provider icu --icu-locale en"
        command = [program("initdb"), *options.split(), folder / "data"]
        subprocess.run(command, cwd=folder, capture_output=True, check=True, **UNPRIVILEGED)

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [program("postgres"), *options], cwd=self._folder, stderr=log, **UNPRIVILEGED
            )
        wait_until(self._is_ready)

    def stop(self):
        self._process.send_signal(signal.SIGINT)  # its fast shutdown
        self._process.wait()

    def processes(self):
        return tree(self._process.pid)

    def kill(self):
        sigkill(freeze(self.processes))
        self._process.wait()

    def sql(self, statement, url=None):
        """The rows, a line each."""
        command = [program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statement]
        done = subprocess.run([*command, url or self.url], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    @contextlib.contextmanager
    def configured(self, **settings):
        before = {name: self.sql(f"SHOW {name}")[0] for name in settings}
        try:
            self._configure(settings)
            yield
        finally:
            self._configure(before)

    def _configure(self, settings):
        for name, value in settings.items():
            self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")
        wait_until(lambda: self.sql(f"SHOW {name}") == [str(value)])

    def log(self):
        return (self._folder / "log").read_text()

    def new_url(self):
        """Of an empty schema."""
        self.sql(f"CREATE SCHEMA {(schema := f'store{next(self._schemas)}')}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

    def _is_ready(self):
        assert self._process.poll() is None, self.log()
        return subprocess.run([program("pg_isready"), "-qd", self.url]).returncode == 0


@contextlib.contextmanager
def running_postgres():
    with servers_folder() as folder:
        (server := Postgres(folder)).start()
        try:
            yield server
        finally:
            server.kill()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_url()
