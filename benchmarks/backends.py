"""What the systems run on: a new, empty store for each run, and any server that it needs."""

import contextlib
import itertools
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from benchmarks.machine import scratch
from benchmarks.workload import sqlite_size
from tests.databases.postgres import Postgres, running_postgres
from tests.server.serving import free_port
from tests.support import wait_until


class Backend(NamedTuple):
    address: str
    size: Callable[[], int]
    variables: Mapping[str, str] = {}
    exported: Callable[[], int] | None = None  # the bytes of telemetry so far


class Backends(contextlib.ExitStack):
    """Every run on PostgreSQL has a database of its own, on one server."""

    def __init__(self) -> None:
        super().__init__()
        self._server: Postgres | None = None
        self._databases = itertools.count()

    def new(self, kind: str) -> AbstractContextManager[Backend]:
        kinds = {"sqlite": sqlite, "traced": traced, "temporal": temporal, "postgres": self._new}
        return kinds[kind]()

    @contextlib.contextmanager
    def _new(self) -> Iterator[Backend]:
        server = self._server = self._server or self.enter_context(running_postgres())
        name = f"bench{next(self._databases)}"
        server.sql(f"CREATE DATABASE {name}")
        size = f"SELECT pg_database_size('{name}')"
        yield Backend(f"{server.url.rpartition('/')[0]}/{name}", lambda: int(*server.sql(size)))
        # Or its vacuuming would fall into another system's time.
        server.sql(f"DROP DATABASE {name} WITH (FORCE)")


@contextlib.contextmanager
def sqlite() -> Iterator[Backend]:
    with scratch() as folder:
        yield Backend(str(folder / "store.db"), partial(sqlite_size, folder / "store.db"))


@contextlib.contextmanager
def traced() -> Iterator[Backend]:
    """SQLite, and a receiver of OTLP that only counts bytes. No system runs in this process."""
    sizes: list[int] = []

    class Receiver(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            sizes.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with sqlite() as backend, ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        try:
            yield backend._replace(variables=variables, exported=lambda: sum(sizes))
        finally:
            server.shutdown()


@contextlib.contextmanager
def temporal() -> Iterator[Backend]:
    """Temporal's development server. Left to itself it would use neither WAL nor full syncs."""
    port = free_port()
    options = f"""
        --headless --ip 127.0.0.1 --port {port} --log-level never
        --disable-config-file --disable-config-env
        --sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=FULL
        --dynamic-config-value frontend.enableServerVersionCheck=false
    """.split()
    with sqlite() as file:
        command = ["temporal", "server", "start-dev", "--db-filename", file.address, *options]
        variables = {**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as server:
            try:
                wait_until(partial(_listens, server, port))
                yield file._replace(address=f"127.0.0.1:{port}")
            finally:
                server.kill()


def _listens(server: subprocess.Popen[bytes], port: int) -> bool:
    if server.poll() is not None:
        raise RuntimeError(f"This ended before it listened: {server.args}")
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
