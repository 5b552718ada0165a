"""What the routes take and give. Requests are in snake_case, and responses in camelCase."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, TypeAdapter
from pydantic_core import from_json, to_json

from perdure.actors import limits
from perdure.events import Source
from perdure.eventstore.events import Data, Record
from perdure.projections.changes import Change, Changes
from perdure.projections.events import CUSTOM, MediaStored, TurnStatus, decode
from perdure.projections.messages import Part
from perdure.projections.permissions import Rule
from perdure.projections.snapshot import Page, Snapshot
from perdure.projections.turns import TurnState
from perdure.server.retries import Retry, RetryChange, retry_changes

_FRAME_DATA = frozenset(
    {"message", "requestId", "kind", "call", "status", "reason", "modelCallId", "toolCallId"}
    | {"expiresAt", "answerSchema", "retryAt", "fallback", "askedBy", "via"}
)
_TEXT = TypeAdapter(str)
_BLOCKS: TypeAdapter[list[Part]] = TypeAdapter(
    Annotated[list[Part], Field(max_length=limits.PARTS)]
)


def _text_or_blocks(value: object) -> str | list[Part]:
    """A plain union would also complain of the form that the caller did not mean."""
    return (_BLOCKS if isinstance(value, list) else _TEXT).validate_python(value)


_Message = Annotated[
    str | list[Part], PlainValidator(_text_or_blocks, json_schema_input_type=str | list[Part])
]


class _Body(BaseModel):
    # A misspelt request_id would otherwise make a retry a second message.
    model_config = ConfigDict(extra="forbid", strict=True)


class Submission(_Body):
    request_id: str = Field(description="The same id and message give the same turn.")
    message: _Message


class Input(_Body):
    message: _Message
    request_id: str | None = Field(None, description="Makes it safe to send again.")


class Answer(_Body):
    request_id: str = Field(description="The pending request's `requestId`.")
    output: Any = Field(description="Text, or any JSON value.")


class Approval(_Body):
    request_id: str = Field(description="The pending request's `requestId`.")
    approved: bool
    reason: str | None = None
    arguments: dict[str, Any] | None = Field(None, description="In place of the model's.")
    rules: list[Rule] | None = Field(None, description="They hold for the rest of the session.")


class Reconciliation(_Body):
    """Exactly one of `result`, `error` and `rerun`."""

    call_id: str
    result: Any = Field(None, description="The call did run, and this is what it came to.")
    error: str | None = Field(None, description="It failed, and the model is told this.")
    rerun: bool = Field(False, description="Run it again, with the same idempotency key.")
    reason: str | None = Field(None, description="How you know, for the log.")


class Interruption(_Body):
    run_id: str | None = Field(None, description="Refuse if another run is going on.")


class Cancellation(_Body):
    turn_id: str | None = Field(
        None, description="An open or queued turn. By default the open one."
    )


class Branch(_Body):
    new_id: str
    at: str | None = Field(None, description="A finished turn. By default all that is finished.")


class Problem(Data):
    error: str


class Health(Data):
    status: str = "ok"


class Task(Data):
    """Where a turn stands."""

    command_id: str = Field(description="A turn has one task, so this is the turn's id.")
    turn_id: str
    run_id: str | None
    status: TurnStatus
    error: str | None

    @classmethod
    def of(cls, turn: TurnState) -> Self:
        return cls(command_id=turn.turn_id, **dict(turn))


class Accepted(Data):
    input_id: str = Field(description="The message's id.")
    turn_id: str | None


class Requested(Data):
    requested: bool = Field(description="False if there was nothing to stop.")


class SessionName(Data):
    session_id: str


class Summary(Data):
    id: str
    title: str
    status: str
    events: int
    updated_at: int


class Sessions(Data):
    sessions: list[str]
    summaries: list[Summary]
    next: str | None = Field(description="Pass it as `after` for the next page.")
    agent: str
    agents: list[str]
    model: str


class Envelope(Data):
    """An event as it is stored, except that `media/stored` comes without its data."""

    schema_version: int
    event_id: str
    seq: int
    occurred_at: int
    type: str
    execution_run_id: str | None
    turn_id: str | None
    required: bool = Field(description="Replay must understand it.")
    payload_json: str

    @classmethod
    def of(cls, log_id: str, record: Record) -> Self:
        payload = record.data
        if record.type == MediaStored.type:
            # A page of these could run to gigabytes.
            payload = to_json({"id": from_json(payload)["id"]}).decode()
        return cls(
            schema_version=record.version,
            event_id=f"{log_id}:{record.seq}",
            seq=record.seq,
            occurred_at=record.at,
            type=record.type,
            execution_run_id=record.run_id,
            turn_id=record.turn_id,
            required=not record.type.startswith(CUSTOM) or from_json(payload)["required"],
            payload_json=payload,
        )


class Frame(Data):
    """An event in brief."""

    seq: int
    event_id: str = Field(description="Also a cursor.")
    type: str
    turn_id: str | None
    run_id: str | None
    data: dict[str, Any]

    @classmethod
    def of(cls, log_id: str, record: Record, **more: Any) -> Self:
        payload = from_json(record.data)
        return cls(
            seq=record.seq,
            event_id=f"{log_id}:{record.seq}",
            type=record.type,
            turn_id=record.turn_id,
            run_id=record.run_id,
            data={name: value for name, value in payload.items() if name in _FRAME_DATA},
            **more,
        )


class StreamFrame(Frame):
    changes: list[Change | RetryChange] = Field(
        description="Applied in order, they keep a snapshot current."
    )

    @classmethod
    def folding(cls, log_id: str, record: Record, fold: Changes, **more: Any) -> Self:
        entry = decode(record)
        changes = [*fold.apply(entry), *retry_changes(entry)]
        return cls.of(log_id, record, changes=changes, **more)


class NestedFrame(StreamFrame):
    """With `depth`, `type` or `path`. Its `seq` and `changes` are those of its own session."""

    source: Source | None = Field(description="Null for the root's own events.")
    address: str | None = Field(description="Of the descendant, as the routes take it.")


class History(Page):
    cursor: str
    seq: int


class SessionSnapshot(Snapshot):
    """A session as of one committed event."""

    seq: int = 0
    pending: tuple[Frame, ...] = ()  # type: ignore[assignment]
    trace: tuple[Frame, ...] = Field((), description="The latest events.")
    checkpoint_seq: int = 0
    historical_messages: int = 0
    working_messages: int = Field(0, description="How many the model would be sent.")
    uncertain_tools: tuple[str, ...] = Field((), description="The calls to reconcile.")
    retries: tuple[Retry, ...] = Field((), description="The calls that wait to be tried again.")
    execution_error: str | None = None
    tasks: tuple[Task, ...] = ()
    workflow: bool = Field(False, description="Whether it has a scope.")


class ChildSnapshot(SessionSnapshot):
    agent: str
    call_seq: int = Field(description="Items before this are of the child's earlier calls.")


class OpenStep(Data):
    step: str
    within: tuple[str, ...] = Field(description="The planners around it, outermost first.")
    call_id: str
    status: str = Field(description="`requested`, `running`, `suspended` or `interrupted`.")


class WorkflowState(Data):
    seq: int
    scope: dict[str, Any] = Field(description="As `Scope.from_json` takes it.")
    finished: int = Field(description="How many invocations there are in all.")
    steps: tuple[OpenStep, ...]
