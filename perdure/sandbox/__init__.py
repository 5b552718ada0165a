"""A shell and files in isolation, whose state follows the session."""

from perdure.sandbox.agentrun import AgentRunSandbox, NasMount, OssMount
from perdure.sandbox.box import SandboxError
from perdure.sandbox.docker import DockerSandbox
from perdure.sandbox.guards import Guard
from perdure.sandbox.local import LocalSandbox
from perdure.sandbox.redis import RedisGuard, RedisSnapshots
from perdure.sandbox.s3 import S3Snapshots
from perdure.sandbox.snapshots import FolderSnapshots, SnapshotStore

__all__ = [
    "AgentRunSandbox",
    "DockerSandbox",
    "FolderSnapshots",
    "Guard",
    "LocalSandbox",
    "NasMount",
    "OssMount",
    "RedisGuard",
    "RedisSnapshots",
    "S3Snapshots",
    "SandboxError",
    "SnapshotStore",
]
