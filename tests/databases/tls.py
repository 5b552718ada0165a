"""A certificate for the tests' servers."""

import contextlib
import subprocess

from tests.databases.postgres import UNPRIVILEGED, program, servers_folder


@contextlib.contextmanager
def certificate():
    """The paths of one that is its own authority and names only 127.0.0.1, and of its key."""
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=tests"
    options += " -addext subjectAltName=IP:127.0.0.1 -out certificate -keyout key"
    with servers_folder() as folder:
        command = [program("openssl"), *options.split()]
        subprocess.run(command, cwd=folder, capture_output=True, check=True, **UNPRIVILEGED)
        yield folder / "certificate", folder / "key"
