"""The back end on Alibaba Cloud's AgentRun. Its clients are imported where a sandbox is used."""

from perdure.sandbox.agentrun.capability import AgentRunSandbox
from perdure.sandbox.agentrun.mounts import NasMount, OssMount

__all__ = ["AgentRunSandbox", "NasMount", "OssMount"]
