"""What AgentRun mounts in a sandbox, and where the workspace may lie among that."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import PurePosixPath
from typing import Any

from perdure.actors.errors import ConfigurationError

MOST_OSS_MOUNTS = 5


@dataclass(frozen=True)
class NasMount:
    """If it holds the workspace, each sandbox mounts a folder of its own below `remote_path`."""

    server: str
    mount_dir: str
    remote_path: str = "/"
    tls: bool = False

    def __post_init__(self) -> None:
        _check_mount(self.mount_dir, self.tls, server=self.server)
        _check_path("remote_path", self.remote_path)


@dataclass(frozen=True)
class OssMount:
    """Every sandbox sees the same objects."""

    bucket: str
    endpoint: str
    mount_dir: str
    bucket_path: str = "/"
    read_only: bool = False

    def __post_init__(self) -> None:
        _check_mount(self.mount_dir, self.read_only, bucket=self.bucket, endpoint=self.endpoint)
        _check_path("bucket_path", self.bucket_path)


class Layout:
    def __init__(self, workspace: str, nas: Sequence[NasMount], oss: Sequence[OssMount]) -> None:
        for name, given, kind in (("nas", nas, NasMount), ("oss", oss, OssMount)):
            if not (isinstance(given, Sequence) and all(isinstance(x, kind) for x in given)):
                raise ConfigurationError(f"{name} takes a list of {kind.__name__} objects.")
        if len(oss) > MOST_OSS_MOUNTS:
            raise ConfigurationError(f"AgentRun takes at most {MOST_OSS_MOUNTS} OSS mounts.")
        _check_path("workspace", workspace)
        self.workspace, self._nas, self._oss = workspace.rstrip("/"), tuple(nas), tuple(oss)
        if not self.workspace:
            raise ConfigurationError("workspace must be a folder below /.")
        self.folders = [each.mount_dir for each in self._nas + self._oss]
        self.home = next((each for each in nas if _within(workspace, each.mount_dir)), None)
        """The mount that holds the workspace."""
        self._check_nesting()

    def _check_nesting(self) -> None:
        for inner, outer in permutations(self.folders, 2):
            if _within(inner, outer):
                raise ConfigurationError(f"The mounts {outer} and {inner} overlap. Move one.")
        for folder in self.folders:
            if _within(folder, self.workspace):
                raise ConfigurationError(
                    f"The workspace is or holds the mount {folder}, but a restore empties it, and "
                    "its state is kept beside it. Put it below a NAS mount's top, or elsewhere."
                )
            if _within(self.workspace, folder) and not self.home:
                raise ConfigurationError(
                    f"The workspace is on the OSS mount {folder}, which all sandboxes share. "
                    "Put it on NAS or on no mount."
                )

    def check_backup(self, snapshots: object) -> None:
        """A command could otherwise read every session's snapshots, or remove them."""
        bucket, prefix = getattr(snapshots, "bucket", None), getattr(snapshots, "prefix", "")
        for each in self._oss:
            paths = f"/{prefix.strip('/')}", each.bucket_path
            if each.bucket == bucket and (_within(*paths) or _within(*paths[::-1])):
                raise ConfigurationError(
                    f"The snapshots overlap what is mounted at {each.mount_dir}. Give them "
                    f"another bucket than {bucket}, or a prefix apart from {each.bucket_path}."
                )

    def request(self, sandbox_id: str) -> dict[str, Any]:
        nas = [
            {
                "serverAddr": each.server,
                "mountDir": each.mount_dir,
                "remotePath": (
                    posixpath.join(each.remote_path, sandbox_id)
                    if each == self.home
                    else each.remote_path
                ),
                "enableTLS": each.tls,
            }
            for each in self._nas
        ]
        oss = [
            {
                "bucketName": each.bucket,
                "bucketPath": each.bucket_path,
                "endpoint": each.endpoint,
                "mountDir": each.mount_dir,
                "readOnly": each.read_only,
            }
            for each in self._oss
        ]
        both = {"nasMountConfig": nas, "ossMountConfig": oss}
        return {name: {"mountPoints": points} for name, points in both.items() if points}


def _within(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)


def _check_path(name: str, path: str) -> None:
    plain = isinstance(path, str) and re.fullmatch(r"(/[^/\s\\\0]+)*/?", path)
    if not (plain and path) or {".", ".."} & {*path.split("/")}:
        raise ConfigurationError(
            f"{name} is an absolute path without spaces, '.' or '..', not {path!r:.80}."
        )


def _check_mount(folder: str, flag: bool, **texts: str) -> None:
    _check_path("mount_dir", folder)
    if not re.match(r"/(home|mnt|data)/.", folder):
        raise ConfigurationError(f"mount_dir lies under /home/, /mnt/ or /data/, unlike {folder}.")
    if not isinstance(flag, bool):
        raise ConfigurationError(f"tls and read_only are True or False, not {flag!r:.60}.")
    for name, text in texts.items():
        if not (isinstance(text, str) and text.strip()):
            raise ConfigurationError(f"The mount at {folder} needs its {name}.")
