"""What can be asked of a session, and what it answers."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from perdure.actors import limits
from perdure.actors.media import chars_of
from perdure.eventstore.events import Record
from perdure.eventstore.store import SessionKey
from perdure.projections.events import Custom, MediaStored, Pending, Trace
from perdure.projections.family import Parent
from perdure.projections.messages import InputKind, Part
from perdure.projections.permissions import Rule
from perdure.projections.turns import Outcome, TurnState


class Say(NamedTuple):
    kind: InputKind
    content: tuple[Part, ...] | None
    media: tuple[MediaStored, ...] = ()  # the data that `content` refers to
    output_schema: dict[str, Any] | None = None
    trace: Trace | None = None
    turn_id: str | None = None  # the only one that a steer is for


class Interrupt(NamedTuple):
    run_id: str | None = None


class Cancel(NamedTuple):
    turn_id: str | None = None


class Resume(NamedTuple):
    turn_id: str | None = None


class Verdict(NamedTuple):
    approved: bool
    reason: str | None = None
    arguments: dict[str, Any] | None = None
    rules: tuple[Rule, ...] = ()


class Respond(NamedTuple):
    """A question takes the answer, and an approval the verdict. True and False are both."""

    request_id: str
    answer: str | None
    verdict: Verdict | None = None


class Reconcile(NamedTuple):
    call_id: str
    decision: Literal["result", "error", "rerun"]
    text: str = ""
    reason: str | None = None


class Fork(NamedTuple):
    """Sent to the new session: become a copy of `source` through event `through`."""

    source: SessionKey
    source_log: str
    through: int


class Emit(NamedTuple):
    event: Custom


Command = Say | Interrupt | Cancel | Resume | Respond | Reconcile | Fork | Emit


def is_large(command: Command) -> bool:
    match command:
        case Say():
            chars = chars_of(command.content or ()) + sum(len(each.data) for each in command.media)
        case Respond(answer=str(text)) | Reconcile(text=text):
            chars = len(text)
        case _:
            chars = 0
    return chars > limits.LARGE_CHARS


class Request(NamedTuple):
    id: str  # indexed with the command's first event, so that sending it again is harmless
    command: Command
    user: str | None = None
    parent: Parent | None = None  # if that is who sends it
    about: str | None = None  # for an order, the id of the request that began its turn


TOOL_AWAITED = "TOOL_AWAITED"
"""The reason that a parent is given for a child at rest with a tool that may yet report."""

Standing = tuple[str, frozenset[str], bool]


def standing(status: str, pending: Iterable[Pending], awaits_tool: bool) -> Standing:
    return status, frozenset(each.request_id for each in pending), awaits_tool


class ChildOrder(NamedTuple):
    """All that a parent wants of a child for one call. It is safe to deliver twice."""

    parent: Parent
    messages: tuple[Request, ...]
    commands: tuple[Request, ...]
    known: Standing | None  # if the parent takes the child to be at rest, and wants only news
    if_new: str | None  # the refusal, if it goes on with a session that has to exist


class Activated:
    """An activation's first input."""


class Receipt(NamedTuple):
    """A command is durable, beginning with event `seq`."""

    log_id: str
    seq: int
    turn_id: str | None
    turn: TurnState | None = None  # where that stands now, unless it is long over


class Update(NamedTuple):
    """A watcher's view of the log as of `head`."""

    log_id: str
    head: int
    records: tuple[Record, ...]  # those it lacks; none if it is too far behind and must read them
    outcome: Outcome | None
