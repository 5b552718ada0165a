"""A shell and files in isolation, whose state follows the session."""

from perdure.sandbox.box import SandboxError
from perdure.sandbox.guards import Guard
from perdure.sandbox.local import LocalSandbox
from perdure.sandbox.snapshots import FolderSnapshots, Snapshots

__all__ = ["FolderSnapshots", "Guard", "LocalSandbox", "SandboxError", "Snapshots"]
