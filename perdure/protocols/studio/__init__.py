"""Showing sessions in AgentScope Studio, and taking input from it. See `docs/studio.md`."""

from perdure.protocols.studio.api import AsyncStudio
from perdure.protocols.studio.blocking import Studio
from perdure.protocols.studio.user import UserInput

__all__ = ["AsyncStudio", "Studio", "UserInput"]
