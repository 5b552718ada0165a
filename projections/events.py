"""Every event that a session's log can hold. This is a permanent format: see `docs/events.md`."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from perdure.eventstore.events import Data, Payload, Vocabulary
from perdure.projections import family
from perdure.projections.extensions import CUSTOM as CUSTOM
from perdure.projections.extensions import ContextCompacted as ContextCompacted
from perdure.projections.extensions import Custom as Custom
from perdure.projections.extensions import HookDecided as HookDecided
from perdure.projections.extensions import ModelConsulted as ModelConsulted
from perdure.projections.extensions import NoteShown as NoteShown
from perdure.projections.extensions import Span as Span
from perdure.projections.messages import Content, InputKind, Message, ToolUse, Usage
from perdure.projections.permissions import Rule

TurnStatus = Literal[
    "queued", "running", "suspended", "interrupted", "completed", "failed", "cancelled"
]
Purpose = Literal["REASONING", "SUMMARY"]
StopIntent = Literal["interrupt", "cancel"]
RequestKind = Literal["external_execution", "question", "confirmation", "unknown_outcome"]

CutOffCause = Literal[
    "unstarted",  # a person stopped the turn before the tool began
    "stopped",  # a person or a timeout stopped it, and the tool has ended
    "abandoned",  # a person or a timeout stopped it, but the tool runs on and may still report
    "undetermined",  # the tool itself cannot tell whether it took effect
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


def media_key(media_id: str) -> str:
    return f"media:{media_id}"


class SessionCreated(Payload):
    type = "session/created"
    agent: str
    user: str | None = None
    parent: family.Parent | None = None


class SessionForked(Payload):
    """The events before this one are a copy of another session's."""

    type = "session/forked"
    source: str
    source_log: str


class MediaStored(Payload):
    """The data behind every `stored` source with this id. A log holds it once."""

    type = "media/stored"
    id: str
    data: str
    """Base64."""


class Trace(Data):
    """The span under which a turn was submitted, in the words of W3C Trace Context."""

    parent: str = Field(pattern=r"^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$")
    state: str | None = None
    inner: bool | None = None
    """It is a parent session's, and nobody outside has decided whether it is sampled."""

    @property
    def trace_id(self) -> int:
        return int(self.parent[3:35], 16)

    @property
    def span_id(self) -> int:
        return int(self.parent[36:52], 16)

    @property
    def sampled(self) -> bool:
        return bool(int(self.parent[53:], 16) & 1)


class InputReceived(Payload):
    """Accepted, but not yet part of the conversation. A `message/user` makes it so."""

    type = "input/received"
    kind: InputKind
    message: Message | None = None
    output_schema: dict[str, Any] | None = None
    """What this turn's answer must fit."""
    trace: Trace | None = None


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
    trace: Trace | None = None
    """The turn's, repeated so that a run can be traced without the events before it."""


class RunRecovered(Payload):
    """The session was rebuilt by replay in the middle of this run."""

    type = "run/recovered"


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
    model: str | None = None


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
    reason: str | None = None
    """Why a reply calls no tool, unless that is `MODEL_STOP`."""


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
    retry_at: int | None = None
    """When, after a failure of the model. None after a death of the agent's process."""
    fallback: int | None = None
    """The fallback model that takes over, counting from 1."""


class ToolRequested(Payload):
    type = "tool/requested"
    call: ToolUse
    idempotent: bool
    sequential: bool | None = None
    """It runs alone, after the calls before it."""
    delegate: family.Delegate | None = None


class ToolDecided(Payload):
    """A verdict on whether a call may run."""

    type = "tool/decision"
    tool_call_id: str
    approved: bool
    reason: str | None = None
    arguments: dict[str, Any] | None = None
    """These replace the model's."""
    by: str | None = None
    """The rule, mode, hook or check that decided. None for a person."""
    rules: tuple[Rule, ...] | None = None
    """These hold for the rest of the session."""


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


class ToolAnswered(Payload):
    """The answer to a question that the tool asked while it ran."""

    type = "tool/answer"
    tool_call_id: str
    question: str
    answer: str


class ToolRetried(Payload):
    """An attempt at an idempotent call failed, and another follows."""

    type = "tool/retry"
    tool_call_id: str
    reason: str
    retry_at: int


class ToolCutOff(Payload):
    type = "tool/cutoff"
    tool_call_id: str
    cause: CutOffCause
    detail: str | None = None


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
    """Why it waits. For a `question`, the question."""
    expires_at: int | None = None
    """When an approval counts as denied, in milliseconds since the epoch."""
    answer_schema: dict[str, Any] | None = None
    """The JSON Schema that the tool hopes its question's answer will fit."""
    asked_by: tuple[str, ...] | None = None
    """The agents from this session's child down to the one that waits. None for its own."""

    @property
    def call_id(self) -> str:
        return self.call.id


class InteractionRequested(Payload):
    type = "interaction/requested"
    request_id: str
    kind: RequestKind
    call: ToolUse
    reason: str
    expires_at: int | None = None
    answer_schema: dict[str, Any] | None = None
    asked_by: tuple[str, ...] | None = None
    via: str | None = None
    """The call of this session's whose child asks."""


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
    MediaStored,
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
    RunRecovered,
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
    ToolAnswered,
    ToolRetried,
    ToolCutOff,
    ToolFinished,
    InteractionRequested,
    InteractionResolved,
    RecoveryApplied,
    HookDecided,
    ContextCompacted,
    ModelConsulted,
    NoteShown,
    Custom,
    family.ChildDispatched,
    family.ChildOrdered,
    family.ChildReported,
    family.ParentOrdered,
)

decode = Vocabulary(PAYLOADS).decode
