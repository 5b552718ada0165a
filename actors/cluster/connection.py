"""This process's one connection to Ray, which all of its runtimes share."""

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import psutil

from perdure.actors.cluster import head
from perdure.actors.cluster.worker_logs import OutputFilter
from perdure.actors.errors import ConfigurationError, UnavailableError
from perdure.actors.text import describe_error
from perdure.eventstore.locks import FileLock

HEAD_EXIT_SECONDS = 15


class Embedded(NamedTuple):
    """How another process on this machine joins an embedded Ray."""

    address: str
    folder: str
    pid: int

    def check_alive(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE:
                return
        raise UnavailableError(
            "The embedded Ray has died. What was acknowledged is safe: close this process's "
            "Runtimes, and open a new one to go on."
        )


class Cluster(NamedTuple):
    name: str  # of Ray's session, which no other cluster shares
    node_id: str
    embedded: Embedded | None
    outlives_drivers: bool


class _Shared:
    """Ray allows a process one connection, so this state cannot be anything but global."""

    lock = threading.Lock()
    users = 0
    embedded: Embedded | None = None
    teardown = contextlib.ExitStack()


def is_chosen(address: str | None) -> bool:
    """Whether `connect` would use a Ray that the user chose or that this process already has."""
    return _is_initialized() or _named(address) is not None


def connect(address: str | None = None, join: Embedded | None = None) -> Cluster:
    """Use the Ray that is initialised, or named, or to be joined; else start one. This blocks."""
    with _Shared.lock:
        if not _is_initialized():
            with contextlib.ExitStack() as teardown:
                if address := _named(address):
                    _init(address, teardown)
                else:
                    _Shared.embedded = _init_embedded(join, teardown)
                _Shared.teardown = teardown.pop_all()
        elif _Shared.embedded:
            _Shared.embedded.check_alive()
        cluster = _describe()
        _Shared.users += 1
        return cluster


def disconnect() -> None:
    """Undo one `connect`. The last one undoes what the first did, which may be nothing."""
    with _Shared.lock:
        _Shared.users -= 1
        if _Shared.users == 0:
            _Shared.embedded = None
            _Shared.teardown.close()


def survey() -> tuple[int, set[str]]:
    """How many nodes are alive, and the namespaces that have actors."""
    import ray

    actors: Any = ray.util.list_named_actors(all_namespaces=True)
    head: Any = ray._private.state.state
    return len(head.total_resources_per_node()), {each["namespace"] for each in actors}


def _is_initialized() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def _named(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def _describe() -> Cluster:
    import ray

    node: Any = ray._private.worker._global_node
    if node is None:
        raise _no_ray_client()
    outlives_drivers = _Shared.embedded is None and not node.head
    node_id = ray.get_runtime_context().get_node_id()
    return Cluster(node.session_name, node_id, _Shared.embedded, outlives_drivers)


def _no_ray_client() -> ConfigurationError:
    return ConfigurationError(
        "perdure does not run over Ray Client (ray://). "
        "Run the driver on a node of the cluster, with address='auto'."
    )


def _init(address: str, teardown: contextlib.ExitStack) -> None:
    import ray

    if "://" in address:
        raise _no_ray_client()
    teardown.callback(ray.shutdown)
    try:
        ray.init(address, logging_level=logging.ERROR)
    except Exception as error:
        raise UnavailableError(
            f"Cannot connect to Ray at {address} ({describe_error(error)}). "
            "Check address= and RAY_ADDRESS; with neither, perdure starts its own Ray."
        ) from None


def _init_embedded(join: Embedded | None, teardown: contextlib.ExitStack) -> Embedded:
    with _switched_environment():
        embedded = _join_head(join, teardown) if join else _start_head(teardown)
        teardown.enter_context(mock.patch("ray._private.worker.print_to_stdstream", OutputFilter()))
        # Ray read this switch when it was imported, which may have been long ago.
        with mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
            _init(embedded.address, teardown)
    return embedded


@contextlib.contextmanager
def _switched_environment() -> Iterator[None]:
    earlier = {name: os.environ.get(name) for name in head.SWITCHES}
    os.environ.update(head.SWITCHES)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _start_head(teardown: contextlib.ExitStack) -> Embedded:
    folder = Path(tempfile.mkdtemp(prefix="perdure-ray-"))
    lease = FileLock(folder / head.LEASE)
    lease.lock(shared=True)
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        process = subprocess.Popen(
            head.command(folder),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,  # Ctrl-C in the terminal is for the driver alone
        )
        teardown.callback(_leave, lease, process.pid)
        threading.Thread(target=process.wait, daemon=True).start()
        import ray  # noqa: F401 (it loads while the head starts)

        assert process.stdout is not None
        with process.stdout:
            address = process.stdout.readline().strip()
        if not address:
            errors.seek(0)
            cause = (errors.read().strip().splitlines() or ["it gave no reason"])[-1]
            raise UnavailableError(f"The embedded Ray did not start: {cause}")
    return Embedded(address, str(folder), process.pid)


def _join_head(embedded: Embedded, teardown: contextlib.ExitStack) -> Embedded:
    with contextlib.suppress(OSError):
        lease = FileLock(Path(embedded.folder, head.LEASE))
        teardown.callback(_leave, lease, embedded.pid)
        if lease.try_lock(shared=True):
            return embedded
    raise UnavailableError(
        "The store's runtime cannot be joined: it is shutting down, or belongs to another user or "
        "container. Try again, or pass take_over=True (--take-over)."
    )


def _leave(lease: FileLock, head_pid: int) -> None:
    # Either we get the lease to ourselves, or the head got it the moment we let go.
    last = lease.try_lock() or not lease.try_lock(shared=True)
    lease.close()
    if last:
        with contextlib.suppress(psutil.Error):
            psutil.Process(head_pid).wait(HEAD_EXIT_SECONDS)
