"""The Agent2Agent protocol. `docs/a2a.md` is the manual. The SDK is imported on first use."""

from perdure.protocols.a2a.remote import RemoteAgent
from perdure.protocols.a2a.server import A2AServer

__all__ = ["A2AServer", "RemoteAgent"]
