"""A runtime for LLM agents whose conversations outlive any process."""

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.custom import CustomEvent, reducer
from perdure.actors.agent.model import (
    Model,
    ModelError,
    ModelRequest,
    ThinkingChunk,
    ToolCallChunk,
    ToolSchema,
)
from perdure.actors.agent.options import ExecutionConfig, GenerateOptions
from perdure.actors.agent.permissions import Permissions
from perdure.actors.agent.toolkit import ToolGroup, Toolkit, ToolsEquipped
from perdure.actors.agent.tools import OutcomeUnknown, Suspend, Tool, tool
from perdure.actors.errors import (
    AccessError,
    ConfigurationError,
    InputError,
    StateError,
    UnavailableError,
)
from perdure.actors.limits import Limits
from perdure.actors.telemetry.context import add_log_ids
from perdure.approvals import Approve, Deny
from perdure.blocking import Runtime, Session, Turn
from perdure.events import Event, Source
from perdure.eventstore.errors import PerdureError, StoreError, StoreOwnedError
from perdure.projections.events import Pending
from perdure.projections.extensions import Note, NoteEntry
from perdure.projections.items import Item
from perdure.projections.media import Audio, Image, Video
from perdure.projections.messages import Message, Text, Thinking, ToolResult, ToolUse, Usage
from perdure.projections.permissions import Rule
from perdure.projections.snapshot import Snapshot
from perdure.projections.turns import Outcome, TurnState, Waiting
from perdure.reading import SessionInfo
from perdure.runtime import AsyncRuntime
from perdure.session import AsyncSession
from perdure.turn import AsyncTurn, TurnFailedError, TurnTimeoutError

__all__ = [
    "AccessError",
    "Agent",
    "Approve",
    "AsyncRuntime",
    "AsyncSession",
    "AsyncTurn",
    "Audio",
    "Capability",
    "ConfigurationError",
    "Context",
    "CustomEvent",
    "Deny",
    "Event",
    "ExecutionConfig",
    "GenerateOptions",
    "Image",
    "InputError",
    "Item",
    "Limits",
    "Message",
    "Model",
    "ModelError",
    "ModelRequest",
    "Note",
    "NoteEntry",
    "Outcome",
    "OutcomeUnknown",
    "Pending",
    "PerdureError",
    "Permissions",
    "Rule",
    "Runtime",
    "Session",
    "SessionInfo",
    "Snapshot",
    "Source",
    "StateError",
    "StoreError",
    "StoreOwnedError",
    "Suspend",
    "Text",
    "Thinking",
    "ThinkingChunk",
    "Tool",
    "ToolCallChunk",
    "ToolContext",
    "ToolGroup",
    "ToolResult",
    "ToolSchema",
    "ToolUse",
    "Toolkit",
    "ToolsEquipped",
    "Turn",
    "TurnFailedError",
    "TurnState",
    "TurnTimeoutError",
    "UnavailableError",
    "Usage",
    "Video",
    "Waiting",
    "add_log_ids",
    "reducer",
    "tool",
]
