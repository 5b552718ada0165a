"""What a session asks an agent's worker to do, and what the worker reports back."""

from typing import NamedTuple

from perdure.eventstore.events import Record
from perdure.eventstore.store import SessionKey
from perdure.projections.events import CutOffCause, Purpose, RequestKind
from perdure.projections.messages import ResultState, ToolUse, Usage
from perdure.projections.state import Dispatch


class Reason(NamedTuple):
    dispatch: Dispatch
    model_call_id: str
    purpose: Purpose


class RunTool(NamedTuple):
    dispatch: Dispatch
    call: ToolUse
    turn_id: str
    repeat: bool  # it may have run before, and only its being idempotent allows another run
    isolate: bool
    stop: bool
    abandoned: bool  # the log knows that it would not stop, and waits only for its result
    approved: bool = False


Effect = Reason | RunTool


class Fragment(NamedTuple):
    """More of the reply's text or, with `call_id`, of that call's arguments."""

    text: str
    call_id: str | None = None
    name: str = ""


class Streamed(NamedTuple):
    number: int  # among the dispatch's chunks, so that a repeat is recognised
    fragment: Fragment


class Requested(NamedTuple):
    call: ToolUse
    idempotent: bool
    needs_approval: bool = False


class Replied(NamedTuple):
    text: str
    calls: tuple[Requested, ...] = ()
    usage: Usage | None = None


class ModelFailed(NamedTuple):
    error: str


class Progressed(NamedTuple):
    number: int
    notes: tuple[str, ...]


class Returned(NamedTuple):
    state: ResultState
    text: str


class Suspended(NamedTuple):
    reason: str
    kind: RequestKind = "external_execution"


class CutOff(NamedTuple):
    cause: CutOffCause


News = Streamed | Replied | ModelFailed | Progressed | Returned | Suspended | CutOff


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
    messages: tuple[Record, ...] = ()
    messages_after: int | None = None  # if set, `messages` has all those after this seq


class Greeting(NamedTuple):
    worker: str  # new with each process
    max_iterations: int


class Workers(NamedTuple):
    """What is known of an agent's processes."""

    alive: frozenset[str]
    current: Greeting | None  # the one that takes new work, if any does
