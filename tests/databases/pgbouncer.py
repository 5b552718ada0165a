"""A real PgBouncer in front of the tests' PostgreSQL."""

import contextlib
import subprocess

from tests.databases.postgres import UNPRIVILEGED, program, servers_folder
from tests.server.serving import free_port
from tests.support import wait_until

CONFIG = """
[databases]
* = host=127.0.0.1 port={behind}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = {mode}
"""


@contextlib.contextmanager
def pgbouncer(postgres, mode):
    """Gives its port."""
    with servers_folder() as folder, (folder / "log").open("w") as log:
        port = free_port()
        (folder / "users").write_text('"perdure" ""')
        (folder / "config").write_text(CONFIG.format(behind=postgres.port, port=port, mode=mode))
        command = [program("pgbouncer"), "config"]
        with subprocess.Popen(command, cwd=folder, stderr=log, **UNPRIVILEGED) as process:
            try:
                wait_until(lambda: "process up" in (folder / "log").read_text() or process.poll())
                yield port
            finally:
                process.kill()
