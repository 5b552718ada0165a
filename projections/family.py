"""The events by which a session has a child session do one of its calls. Part of the format."""

from typing import Any, Literal

from perdure.eventstore.events import Data, Payload
from perdure.eventstore.store import SessionKey
from perdure.projections.permissions import Rule

CHILD = "perdure:child:"
"""The start of a child session's id. Its parent's log id follows, and then a handle."""

CHILD_REASON = "child_reason"
"""The metadata key of a result that a child gave. It holds the reason of the child's outcome."""

ChildStatus = Literal["running", "suspended", "interrupted"]
Intent = Literal["interrupt", "resume", "cancel", "respond", "reconcile"]


def child_id(parent_log: str, handle: str) -> str:
    return f"{CHILD}{parent_log}:{handle}"


def parent_log_of(child: str) -> str:
    return child.removeprefix(CHILD).rpartition(":")[0]


def order_id(parent_log: str, seq: int) -> str:
    """The request id under which a parent's event reaches the child, once."""
    return f"{parent_log}:{seq}"


class Parent(Data):
    agent: str
    session_id: str
    log_id: str
    depth: int
    """The child's. A session without a parent has 0."""

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.agent, self.session_id)


class Delegate(Data):
    """Who does a call, in place of a tool."""

    agent: str
    member: str | None = None
    """The handle of the one session that takes all such calls."""
    continuable: bool | None = None
    """The result names the child's handle, and the argument `session_id` takes one."""
    output_schema: dict[str, Any] | None = None


class ToChild(Payload):
    """It is delivered until the child has answered, and the child obeys it once."""

    tool_call_id: str
    agent: str
    session_id: str

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.agent, self.session_id)


class ChildDispatched(ToChild):
    """The call's arguments say what the child is told."""

    type = "child/dispatch"
    name: str


class ChildOrdered(ToChild):
    """A command is passed on. The last fields are those of an answer."""

    type = "child/order"
    intent: Intent
    request_id: str | None = None
    text: str | None = None
    decision: Literal["approved", "denied", "result", "error", "rerun"] | None = None
    reason: str | None = None
    arguments: dict[str, Any] | None = None
    rules: tuple[Rule, ...] | None = None


class ChildReported(Payload):
    """The child has had every order so far, and stands thus."""

    type = "child/status"
    tool_call_id: str
    status: ChildStatus
    awaits_tool: bool | None = None
    """It is at rest, but a tool of its own or of a descendant may yet report."""


class ParentOrdered(Payload):
    """Even an order that changes nothing is recorded, so that a late copy changes nothing too."""

    type = "parent/order"
    intent: Intent
