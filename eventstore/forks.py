"""Keeping locks and sockets from forked children, such as those of `multiprocessing`.

A dropped lock or a closed socket is how others learn of a death. A child's copy would hide it.
"""

import contextlib
import os
from pathlib import Path

_hidden: dict[int, os.stat_result] = {}


def hide(descriptor: int) -> None:
    if not _hidden:
        os.register_at_fork(after_in_child=_let_go)
    _hidden[descriptor] = os.fstat(descriptor)


def _let_go() -> None:
    # Replaced rather than closed, so that no file of the child's gets a number that is still used.
    with Path(os.devnull).open() as nothing:
        for descriptor, file in _hidden.items():
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), file):
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
