"""Starts the embedded Ray's Python processes by forking one that has already imported everything.

A new process spends two seconds on imports, and holds a copy of them. A forked one starts in a
tenth of that and shares them.

Ray runs this file in place of its own launcher: `python forking.py SCRIPT ARGUMENTS`. So it
imports little, and nothing of perdure's.
"""

import marshal
import os
import socket
import sys

SOCKET_VARIABLE = "PERDURE_FORK_SERVER"
RAYS_LAUNCHER_VARIABLE = "PERDURE_RAYS_LAUNCHER"
STAY = "--stay"
"""Before the script, it has the launcher live as long as the fork: Ray watches its helpers so."""

_STDIO = (0, 1, 2)


def serve(listener: socket.socket) -> None:
    """Fork for each launcher that connects. This process must have no other thread."""
    import signal

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps them
    while True:
        launcher, _ = listener.accept()
        if os.fork() == 0:
            break
        launcher.close()
    listener.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _become(launcher)


def _become(launcher: socket.socket) -> None:
    import runpy

    os.setpgid(0, 0)  # Ray ends a dead worker's children through its process group
    for theirs, ours in zip(socket.recv_fds(launcher, 1, len(_STDIO))[1], _STDIO, strict=True):
        os.dup2(theirs, ours)
        os.close(theirs)
    with launcher.makefile("rb") as request:
        sys.argv, environment = marshal.loads(request.read())
    os.environ.clear()
    os.environ.update(environment)
    runpy.run_path(sys.argv[0], run_name="__main__")


def _launch(command: list[str], *, stay: bool) -> None:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ[SOCKET_VARIABLE])
        socket.send_fds(server, [b"."], _STDIO)
        server.sendall(marshal.dumps((command, dict(os.environ))))
        server.shutdown(socket.SHUT_WR)
        if stay:
            server.recv(1)


if __name__ == "__main__":
    arguments = sys.argv[1:]
    if arguments[0] == STAY:
        _launch(arguments[1:], stay=True)
    # Such a worker may need another interpreter, or variables that are set before any import.
    elif any(each.startswith("--serialized-runtime-env-context") for each in arguments):
        os.execv(sys.executable, [sys.executable, os.environ[RAYS_LAUNCHER_VARIABLE], *arguments])
    else:
        # Ray adds the interpreter's own options before the script, and one for its launcher.
        script = next(at for at, each in enumerate(arguments) if not each.startswith("-"))
        _launch([each for each in arguments[script:] if each != "--language=PYTHON"], stay=False)
