"""The command line that confines a process."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from perdure.sandbox.box import SandboxError

ROOT = "/workspace"
NOBODY = 65534
INSTALL = (
    "A local sandbox needs Linux with bubblewrap 0.8 or later and util-linux ('apt install "
    "bubblewrap'), and leave to create namespaces, which containers and Ubuntu's AppArmor may "
    "withhold. Nothing runs on the host instead."
)

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SETTINGS = ("alternatives", "ld.so.cache", "localtime", "ssl/certs", "ssl/openssl.cnf")
_NETWORK = ("resolv.conf", "hosts", "nsswitch.conf", "pki/tls/certs", "pki/ca-trust")
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}


class Confinement(NamedTuple):
    network: bool
    memory_bytes: int
    processes: int
    file_bytes: int
    environment: Mapping[str, str]
    read_only: Sequence[Path]

    def command(self, folder: Path, script: str, *, own: bool = False) -> list[str]:
        """With `own` the script is perdure's, and gets nothing that the user has granted."""
        if (program := shutil.which("bwrap")) is None:
            raise SandboxError(INSTALL)
        line = [program, "--die-with-parent", "--cap-drop", "ALL", "--hostname", "sandbox"]
        line += ["--unshare-ipc", "--unshare-pid", "--unshare-uts", "--unshare-cgroup-try"]
        line += [] if self.network and not own else ["--unshare-net"]
        line += self._mounts(folder)
        for name, value in _ENVIRONMENT.items():
            line += ["--setenv", name, value]
        # In a user namespace of its own making, a command would have every capability again.
        if os.geteuid():
            line += ["--unshare-user", "--disable-userns", "--uid", str(NOBODY)]
            line += ["--gid", str(NOBODY), "--"]
        else:
            # The kernel limits no processes of root's, and root owns the system's files. So it
            # becomes the folder's owner, in a namespace whose processes are counted by themselves.
            owner = folder.stat()
            line += [
                x for cap in ("SETUID", "SETGID", "SETPCAP") for x in ("--cap-add", f"CAP_{cap}")
            ]
            line += ["--", "/usr/bin/setpriv", f"--reuid={owner.st_uid}", f"--regid={owner.st_gid}"]
            line += ["--clear-groups", "--inh-caps=-all", "--bounding-set=-all"]
            line += ["/usr/bin/unshare", "--user"]  # unmapped, so it shows as nobody and makes none
        limits = [f"--data={self.memory_bytes}", f"--fsize={self.file_bytes}", "--core=0"]
        if not own:
            line += ["/usr/bin/prlimit", f"--nproc={self.processes}", *limits]
            # Last, or LD_LIBRARY_PATH could load the agent's code into what confines it.
            line += ["/usr/bin/env", "--", *map("=".join, self.environment.items())]
        return [*line, "/bin/bash", "-c", f"cd {ROOT} || exit; {script}"]

    def _mounts(self, folder: Path) -> list[str]:
        line = ["--proc", "/proc", "--dev", "/dev"]
        for path in ("/tmp", "/dev/shm"):
            line += ["--perms", "1777", "--size", str(self.memory_bytes // 2), "--tmpfs", path]
        settings = [f"/etc/{name}" for name in (*_SETTINGS, *(_NETWORK if self.network else ()))]
        for each in (*map(Path, (*_SYSTEM, *settings)), *self.read_only):
            # Left to itself, bubblewrap makes the folders above a mount for its own user alone.
            line += [x for above in each.parents[-2::-1] for x in ("--dir", str(above))]
            line += ["--ro-bind-try", str(each), str(each)]
        # Many programs look up their user, or localhost. The host's own lists stay hidden.
        for name in ("passwd", "group", *(() if self.network else ("hosts",))):
            line += ["--ro-bind", str(Path(__file__).with_name("etc") / name), f"/etc/{name}"]
        return [*line, "--bind", str(folder), ROOT, "--remount-ro", "/dev", "--remount-ro", "/"]
