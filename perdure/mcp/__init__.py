"""The tools of MCP servers, as a capability. The SDK is imported only where a server is used."""

from perdure.mcp.capability import MCP
from perdure.mcp.questions import Elicitation

__all__ = ["MCP", "Elicitation"]
