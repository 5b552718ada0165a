"""Every bound on size and repetition. `docs/limits.md` says what happens at each."""

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass, fields

from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import whole

DEEPEST_JSON = 128  # an event nests a value some more, and pydantic reads no deeper than 200


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The bounds that a runtime can be given."""

    message_chars: int = 10_000_000
    """Of one message, answer or reconciled result."""
    attachment_bytes: int = 32 * 2**20
    """Of all the media in one message or tool result."""
    tool_result_chars: int = 100_000
    json_depth: int = 64
    """Of tool arguments, structured output and custom events."""
    queue_length: int = 1000
    """A session's queued turns, and apart from them its waiting steers and injections."""
    queue_chars: int = 30_000_000
    """Of all the messages that wait in one session."""
    active_sessions: int = 10_000
    """Those in memory. Idle ones make room."""
    child_depth: int = 8
    """Of agents that call agents."""
    body_bytes: int = 16 * 2**20
    """Of one HTTP request. This holds 10 MiB of attachments, in base64."""
    streams: int = 10_000
    """Open on one server."""

    def __post_init__(self) -> None:
        for each in fields(self):
            whole(getattr(self, each.name), f"The limit {each.name}", 1)
        if self.json_depth > DEEPEST_JSON:
            raise ConfigurationError(f"json_depth can be {DEEPEST_JSON} at most. Lower it.")


_IN_FORCE = contextvars.ContextVar("limits", default=Limits())  # noqa: B039 (it is frozen)
in_force = _IN_FORCE.get
"""For the checks of text, media and JSON, which are made deep inside any command or effect."""


@contextlib.contextmanager
def applied(limits: Limits) -> Iterator[None]:
    token = _IN_FORCE.set(limits)
    try:
        yield
    finally:
        _IN_FORCE.reset(token)


ID_CHARS = 512
PARTS = 1000  # of one message
REPLY_CHARS = 10_000_000
CALLS_PER_REPLY = 256  # the rules' work grows with the square of this, in a shared actor
BRIEF_CHARS = 10_000  # of a progress note, a question, an error or a reason
UNSENT_PROGRESS_NOTES = 1000
SESSION_RULES = 1000
CUSTOM_EVENT_CHARS = 1_000_000
CUSTOM_EVENTS_PER_CALL = 1000
KEPT_BYTES_PER_CALL = 64 * 2**20
QUESTIONS_PER_CALL = 100
TOOL_THREADS = 1024
DEDICATED_ACTORS = 32
REPLICAS = 256  # of one agent; every session actor has a channel to each
LARGE_CHARS = 256_000  # a command or an event of this size is not left lying in memory
LARGE_COMMANDS = 4  # under way from one driver
GC_AFTER_ALLOCATIONS = 50_000  # in the processes that are ours

HOOK_SECONDS = 300  # also of instructions, dependencies and other code around a call
RETRY_AFTER_SECONDS = 3600
UNWIND_SECONDS = 0.2  # for a cancelled tool to end, before it counts as still running
CLOSE_SECONDS = 3

LOAD_ATTEMPTS = 3  # in a row, when importing an agent's modules kills its process
MODEL_ATTEMPTS = 10  # at one step, when the agent's process keeps dying under it
LOSSES_BEFORE_ISOLATION = 2
TOOL_CRASHES = 2  # of a process that ran only this call
TOOL_ATTEMPTS = 10  # at an idempotent call, however each was cut off
