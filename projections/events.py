"""Every event that a session's log can hold. This is a permanent format: see `docs/events.md`."""

from typing import Any, ClassVar, Literal

from perdure.eventstore.events import Data, Payload, Vocabulary
from perdure.projections.messages import Content, InputKind, Message, ToolUse, Usage

TurnStatus = Literal[
    "queued", "running", "suspended", "interrupted", "completed", "failed", "cancelled"
]
Purpose = Literal["REASONING", "SUMMARY"]
StopIntent = Literal["interrupt", "cancel"]
RequestKind = Literal["external_execution", "confirmation", "unknown_outcome"]

CutOffCause = Literal[
    "stopped",  # a person stopped the turn, and the tool has ended
    "abandoned",  # a person stopped the turn, but the tool runs on and may still report
    "lost",  # the agent's process died, perhaps through no fault of this call
    "crashed",  # a process that ran nothing but this call died
    "redeclared",  # it was due to run again, but its tool is no longer idempotent
]


def request_key(request_id: str) -> str:
    """The key of the first event that a command produced."""
    return f"request:{request_id}"


def turn_key(turn_id: str) -> str:
    """The key of the events that finish a turn."""
    return f"turn:{turn_id}"


class SessionCreated(Payload):
    type = "session/created"
    agent: str
    user: str | None = None


class SessionForked(Payload):
    """The events before this one are a copy of another session's."""

    type = "session/forked"
    source: str
    source_log: str


class InputReceived(Payload):
    """Accepted, but not yet part of the conversation. A `message/user` makes it so."""

    type = "input/received"
    kind: InputKind
    message: Message | None = None


class UserMessage(Payload):
    type = "message/user"
    message: Message


class TurnStarted(Payload):
    type = "turn/start"


class TurnResumed(Payload):
    type = "turn/resumed"


class TurnStopped(Payload):
    """The turn's outcome so far, so that an old one can be looked up without a replay."""

    status: ClassVar[TurnStatus]
    reason: str
    reply_seq: int | None = None
    """The turn's latest `message/assistant`."""
    usage: Usage | None = None
    error: str | None = None


class TurnCompleted(TurnStopped):
    type = "turn/completed"
    status = "completed"


class TurnSuspended(TurnStopped):
    type = "turn/suspended"
    status = "suspended"


class TurnInterrupted(TurnStopped):
    type = "turn/interrupted"
    status = "interrupted"


class TurnFailed(TurnStopped):
    type = "turn/failed"
    status = "failed"


class TurnCancelled(TurnStopped):
    type = "turn/cancelled"
    status = "cancelled"


class RunStarted(Payload):
    type = "run/start"


class StopRequested(Payload):
    type = "run/stop_requested"
    intent: StopIntent


class RunEnded(Payload):
    type = "run/end"
    status: TurnStatus


class ModelDispatched(Payload):
    type = "model/dispatch"
    model_call_id: str
    purpose: Purpose
    worker: str
    """The one process that may perform it. When that process is gone, so is the call."""


class Chunk(Content):
    """More of one block, so that an event opens at most one item and pages split cleanly."""

    id: str


class ModelChunk(Payload):
    type = "model/chunk"
    model_call_id: str
    chunk: Chunk


class AssistantMessage(Payload):
    """The whole reply of the model call whose id is the message's."""

    type = "message/assistant"
    message: Message


class ModelEnded(Payload):
    """The call ended without a reply. Its chunks stay visible, but reach no model."""

    type = "model/end"
    model_call_id: str
    status: Literal["interrupted", "failed"]


class ModelRetried(Payload):
    """The call is void, chunks and all. Another takes its place."""

    type = "model/retry"
    model_call_id: str
    reason: str


class ToolRequested(Payload):
    type = "tool/requested"
    call: ToolUse
    idempotent: bool


class ToolDecided(Payload):
    """A person's verdict on a call that needs approval."""

    type = "tool/decision"
    tool_call_id: str
    approved: bool
    reason: str | None = None
    arguments: dict[str, Any] | None = None
    """These replace the model's."""


class ToolDispatched(Payload):
    """From here on the tool may have run."""

    type = "tool/dispatch"
    tool_call_id: str
    name: str
    arguments: dict[str, Any]
    worker: str


class ToolChunk(Payload):
    type = "tool/chunk"
    tool_call_id: str
    chunk: tuple[str, ...]
    """Progress notes, in order."""


class ToolCutOff(Payload):
    type = "tool/cutoff"
    tool_call_id: str
    cause: CutOffCause


class ToolFinished(Payload):
    type = "tool/result"
    tool_call_id: str
    message: Message
    reconciled: bool | None = None


class Pending(Data):
    """Something that only a person, or the caller's own code, can settle."""

    request_id: str
    kind: RequestKind
    """`unknown_outcome` takes `reconcile`, and the others take `respond`."""
    call: ToolUse
    reason: str

    @property
    def call_id(self) -> str:
        return self.call.id


class InteractionRequested(Payload):
    type = "interaction/requested"
    request_id: str
    kind: RequestKind
    call: ToolUse
    reason: str


class InteractionResolved(Payload):
    type = "interaction/resolved"
    request_id: str


class RecoveryApplied(Payload):
    """A person settled an unknown outcome."""

    type = "recovery/applied"
    tool_call_id: str
    decision: Literal["result", "error", "rerun"]
    reason: str | None = None


PAYLOADS: tuple[type[Payload], ...] = (
    SessionCreated,
    SessionForked,
    InputReceived,
    UserMessage,
    TurnStarted,
    TurnResumed,
    TurnCompleted,
    TurnSuspended,
    TurnInterrupted,
    TurnFailed,
    TurnCancelled,
    RunStarted,
    StopRequested,
    RunEnded,
    ModelDispatched,
    ModelChunk,
    AssistantMessage,
    ModelEnded,
    ModelRetried,
    ToolRequested,
    ToolDecided,
    ToolDispatched,
    ToolChunk,
    ToolCutOff,
    ToolFinished,
    InteractionRequested,
    InteractionResolved,
    RecoveryApplied,
)

decode = Vocabulary(PAYLOADS).decode
