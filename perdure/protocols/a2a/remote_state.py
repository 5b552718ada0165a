"""What a session knows of its remote context and task."""

from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel

from perdure.actors.agent.custom import CustomEvent

Phase = Literal["unsent", "working", "asking", "completed", "ended"]


class Problem(BaseModel):
    """Why the turn is to fail."""

    reason: str
    text: str


class RemoteError(Exception):
    """Its text holds no header's value."""

    def __init__(self, reason: str, text: str) -> None:
        super().__init__(reason, text)
        self.problem = Problem(reason=reason, text=text)


class RefusedError(RemoteError):
    """The server has no use for what a message says, so sending it again would not help."""


class Status(BaseModel):
    """Tells one of a task's statuses from another. A server may leave out either part."""

    message_id: str = ""
    time: int = 0

    def is_still(self, earlier: "Status | None") -> bool:
        if earlier is None or earlier == Status():
            return False
        # On taking an answer, a server may move its question to the history.
        return self.time == earlier.time and self.message_id in ("", earlier.message_id)


class Sighting(NamedTuple):
    """A task as the server showed it. A message in its place counts as a completed one."""

    state: str  # a TaskState's name in lower case, without its prefix
    text: str
    context_id: str
    task_id: str
    status: Status
    heard: frozenset[str] = frozenset()  # the ids of the messages in its history


class Standing(CustomEvent):
    """Each one replaces the one before."""

    type = "a2a/standing"

    log_id: str = ""
    turn_id: str = ""
    context_id: str = ""
    task_id: str = ""
    phase: Phase = "completed"
    message_id: str = ""
    """Committed before the message is sent, so that every attempt carries the same."""
    after: str = ""
    through: str = ""
    """The task was opened with what the session was told between these two messages."""
    text: str = ""
    """The question while `asking`, the answer while `unsent`, and the reply once `completed`."""
    question: Status | None = None
    """The status that asked the task's latest question."""
    withdrawn: bool = False
    """A stop asked the server to cancel the task."""
    leftover: str = ""
    """A task of an earlier turn that may still be open."""
    problem: Problem | None = None

    @property
    def open_task(self) -> str:
        return "" if self.phase in ("completed", "ended") else self.task_id

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def seeing(self, seen: Sighting) -> Self:
        known = self.but(
            context_id=seen.context_id or self.context_id, task_id=seen.task_id, text=""
        )
        why = f": {seen.text}" if seen.text else "."
        match seen.state:
            case "completed":
                return known.but(phase="completed", text=seen.text)
            case "input_required":
                question = seen.text.strip() or "The remote agent needs more input."
                return known.but(phase="asking", text=question, question=seen.status)
            case "auth_required":
                text = f"waits to be authorized, and can be resumed after that{why}"
                problem = Problem(reason="REMOTE_AUTH_REQUIRED", text=text)
                return known.but(phase="working", problem=problem)
            case "canceled" if self.withdrawn:
                return known.but(phase="ended")
            case "canceled" | "failed" | "rejected":
                text = f"reports the task as {seen.state}{why}"
                problem = Problem(reason=f"REMOTE_{seen.state.upper()}", text=text)
                return known.but(phase="ended", problem=problem)
        return known.but(phase="working")
