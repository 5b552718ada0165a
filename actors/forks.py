"""Keeping a worker's sockets from the children that its tools fork, as `multiprocessing` does.

Ray and the channels learn of a death from a closed socket. A child that held a copy would hide it.
"""

import contextlib
import os
from pathlib import Path

import psutil

_hidden: dict[int, os.stat_result] = {}


def hide(descriptor: int) -> None:
    if not _hidden:
        os.register_at_fork(after_in_child=_let_go)
    _hidden[descriptor] = os.fstat(descriptor)


def hide_open_sockets() -> None:
    """Call this before any user code has run, so that they are all Ray's or ours."""
    for connection in psutil.Process().net_connections("all"):
        with contextlib.suppress(OSError):
            hide(connection.fd)


def _let_go() -> None:
    # Replaced rather than closed, so that no file of the child's gets a number that is still used.
    with Path(os.devnull).open() as nothing:
        for descriptor, socket in _hidden.items():
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), socket):
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
