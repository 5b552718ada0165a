"""Ending what a dead tool started, so that it cannot overlap the turn's recovery.

Ray kills a dead worker's process group. A child that left the group, as `timeout` and
`start_new_session=True` do, is known by a variable that it inherited.
"""

import contextlib
import os
from signal import Signals

import psutil

from perdure.eventstore import forks

_VARIABLE = "PERDURE_STARTED_BY"


def hide_sockets() -> None:
    """Call this before any user code has run, so that the open sockets are all Ray's or ours."""
    for connection in psutil.Process().net_connections("all"):
        with contextlib.suppress(OSError):
            forks.hide(connection.fd)


def mark_children(tag: str) -> None:
    os.environ[_VARIABLE] = tag


def mark_within(name: str) -> tuple[str, dict[str, str]]:
    """A tag under this process's own, and its variable, for a child that inherits no others."""
    tag = f"{os.environ.get(_VARIABLE, '')}/{name}/"
    return tag, {_VARIABLE: tag}


def kill_marked(tag: str, signal: Signals = Signals.SIGKILL) -> None:
    """Kill each process whose tag starts with this one. This blocks."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(_VARIABLE, "").startswith(tag):
                process.send_signal(signal)
