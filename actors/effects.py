"""What a session asks an agent's worker to do, and what the worker reports back."""

from typing import Any, Literal, NamedTuple

from perdure.eventstore.events import Payload, Record
from perdure.eventstore.store import SessionKey
from perdure.projections.events import CutOffCause, Purpose, RequestKind, Trace
from perdure.projections.family import Delegate
from perdure.projections.messages import Message, Part, ResultState, ToolUse
from perdure.projections.permissions import Behavior, Rule
from perdure.projections.state import Backoff, CustomKind, Dispatch
from perdure.projections.turns import Outcome


class CallModel(NamedTuple):
    dispatch: Dispatch
    model_call_id: str
    purpose: Purpose
    turn_id: str = ""
    run_id: str | None = None
    # The turn so far:
    steps: int = 0
    tool_calls: int = 0
    repairs: int = 0
    tokens: int = 0
    backoff: Backoff = Backoff()
    output_schema: dict[str, Any] | None = None
    retrying: bool = False


class RunTool(NamedTuple):
    dispatch: Dispatch
    call: ToolUse
    turn_id: str
    repeat: bool  # it may have run before, and only its being idempotent allows another run
    isolate: bool
    stop: bool
    abandoned: bool  # the log knows that it would not stop, and waits only for its result
    approved: bool = False
    edited: bool = False
    failures: int = 0
    answers: tuple[tuple[str, str], ...] = ()


Effect = CallModel | RunTool


class Fragment(NamedTuple):
    """More of the reply's text, of its thinking or, with `call_id`, of that call's arguments."""

    text: str
    call_id: str | None = None
    name: str = ""
    thinking: bool = False


class Streamed(NamedTuple):
    number: int  # among the dispatch's chunks, so that a repeat is recognised
    fragment: Fragment


class Prepared(NamedTuple):
    """What hooks did before the model was called. Its one `hook/decision` counts as the chunk."""

    number: int
    events: tuple[Payload, ...]


class Ruling(NamedTuple):
    """Whether a call may run. With `error` it cannot, and nobody had to decide."""

    behavior: Behavior | Literal["error"]
    reason: str = ""
    by: str = ""
    expires_in: float | None = None


class Requested(NamedTuple):
    call: ToolUse
    idempotent: bool
    sequential: bool = False
    ruling: Ruling | None = None
    delegate: Delegate | None = None


class Replied(NamedTuple):
    message: Message
    calls: tuple[Requested, ...] = ()
    reason: str | None = None
    hint: str | None = None  # why the model has to try again
    events: tuple[Payload, ...] = ()


class ModelFailed(NamedTuple):
    error: str
    reason: str = "ERROR"


class Retry(NamedTuple):
    """The attempt failed, and another is due."""

    error: str
    after_seconds: float
    fallback: int | None = None


class Progressed(NamedTuple):
    number: int
    notes: tuple[str, ...]


class Asked(NamedTuple):
    number: int
    question: str
    schema: dict[str, Any] | None = None


class Returned(NamedTuple):
    state: ResultState
    text: str
    media: tuple[Part, ...] = ()
    events: tuple[Payload, ...] = ()


class Suspended(NamedTuple):
    reason: str
    kind: RequestKind = "external_execution"
    expires_in: float | None = None


class CutOff(NamedTuple):
    cause: CutOffCause
    detail: str | None = None


class ChildStands(NamedTuple):
    through: int  # the seq of the last order that it has had
    outcome: Outcome | None  # None while it runs


Chunk = Streamed | Prepared | Progressed | Asked
Ending = Replied | ModelFailed | Retry | Returned | Suspended | CutOff
News = Chunk | Ending | ChildStands


class Report(NamedTuple):
    dispatch_seq: int
    news: News


class Order(NamedTuple):
    """All that one session wants of one worker, as of event `head`.

    It states rather than instructs, so it is safe to deliver twice. It also acknowledges: the
    worker forgets chunks that a dispatch has counted, and effects that are no longer listed.
    """

    key: SessionKey
    user: str | None
    log_id: str
    epoch: int
    head: int
    effects: tuple[Effect, ...]
    rules: tuple[Rule, ...] = ()
    custom_kinds: tuple[CustomKind, ...] = ()
    trace: Trace | None = None
    compacted_at: int = 0
    records: tuple[Record, ...] = ()
    records_after: int | None = None  # if set, `records` has all that a worker folds after this seq


class Greeting(NamedTuple):
    worker: str  # new with each process
    max_iterations: int
    max_tool_calls: int | None = None
    models: tuple[str, ...] = ()  # the agent's own, then its fallbacks


class Workers(NamedTuple):
    """What is known of an agent's processes."""

    alive: frozenset[str]
    current: Greeting | None  # the one that takes new work, if any does
