"""What every benchmark needs of the machine: a folder, its processes' costs, and its name."""

import contextlib
import os
import platform
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_FOREIGN_SETTINGS = ("OTEL_", "PERDURE_", "RAY_ADDRESS", "LANGSMITH_", "LANGCHAIN_", "DBOS")


def drop_foreign_settings() -> None:
    """Or a shell's variables could turn tracing on, or send the load to somebody's cluster."""
    for name in [name for name in os.environ if name.startswith(_FOREIGN_SETTINGS)]:
        del os.environ[name]


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    # Not the system's temporary folder, which may be in memory, where a sync costs nothing.
    with TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        yield Path(folder).resolve()


def tree_total(pid: int, reading: str, *fields: str) -> float:
    """The sum of some fields of a psutil reading, over a process and its descendants."""
    root, total = psutil.Process(pid), 0.0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            values = getattr(process, reading)()
            total += sum(getattr(values, field) for field in fields)
    return total


def describe(*packages: str) -> dict[str, str]:
    found = {"cores": str(CORES), "processor": _processor(), "Python": platform.python_version()}
    for package in packages:
        with contextlib.suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
