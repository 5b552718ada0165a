"""A real Ray of several nodes on loopback, with the health checks that `cluster.yaml` ships."""

import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import psutil

from perdure.actors.cluster import head
from perdure.eventstore.locks import FileLock
from tests.runtime.observe import actors
from tests.support import freeze, is_running, sigkill, tree, wait_until

ROOT = Path(__file__).parents[2]
SHIPPED = dict(re.findall(r"(RAY_\w+)=(\d+)", (ROOT / "cluster.yaml").read_text()))
SMALLEST_OBJECT_STORE = 80 * 2**20


def environment():
    """For nodes and drivers. It keeps Ray on loopback."""
    return os.environ | head.SWITCHES | SHIPPED


class Node:
    def __init__(self, **options):
        self._folder = tempfile.TemporaryDirectory(prefix="perdure-node-")
        self._lease = FileLock(Path(self._folder.name, head.LEASE))
        self._lease.lock(shared=True)
        self._process = subprocess.Popen(
            head.command(self._folder.name, object_store_memory=SMALLEST_OBJECT_STORE, **options),
            env=environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self.address = self._process.stdout.readline().strip()

    @property
    def alive(self):
        return self._process.poll() is None

    def processes(self):
        return tree(self._process.pid) if self.alive else []

    def actors(self, kind=""):
        return actors(kind, self._process.pid) if self.alive else []

    def kill(self):
        sigkill(freeze(self.processes))
        self._process.wait()

    @contextlib.contextmanager
    def frozen(self):
        victims = freeze(self.processes)
        try:
            yield
        finally:
            for process in victims:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.resume()

    def wait_until_gone(self):
        """A node that Ray has given up ends by itself."""
        processes = self.processes()
        wait_until(lambda: not (self.alive or any(map(is_running, processes))))

    def close(self):
        self.kill()
        self._process.stdout.close()
        self._lease.close()
        self._folder.cleanup()


class Cluster:
    """As in `cluster.yaml`, its head runs no actor."""

    def __init__(self, workers=2, **options):
        self._options = {"num_cpus": 2, **options}
        self._nodes = []
        try:
            self.head = self._start(**self._options | {"num_cpus": 0})
            self.address = self.head.address
            for _ in range(workers):  # together, they would choose the same names for their sockets
                self.add()
        except BaseException:
            self.close()
            raise

    @property
    def workers(self):
        return [node for node in self._nodes[1:] if node.alive]

    def add(self, **options):
        return self._start(gcs_address=self.address, **self._options | options)

    def actors(self, kind):
        return [actor for node in self.workers for actor in node.actors(kind)]

    def node_of(self, pid):
        return next(node for node in self.workers if pid in [each.pid for each in node.processes()])

    def close(self):
        while self._nodes:
            self._nodes.pop().close()

    def _start(self, **options):
        self._nodes.append(node := Node(**options))
        assert node.address, "the node did not start"
        return node
