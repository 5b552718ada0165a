"""What tools, hooks and instructions know of the session that they run for."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from perdure.actors import limits
from perdure.actors.agent.custom import CustomEvent, Ledger
from perdure.actors.agent.model import Model
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import brief, storable
from perdure.eventstore.store import EventStore, SessionKey
from perdure.projections.events import MediaStored
from perdure.projections.extensions import Note, NoteEntry, NoteShown
from perdure.projections.messages import Message

Deps = TypeVar("Deps", default=Any)


class Services(Protocol):
    """What only the agent's own process has."""

    messages: Sequence[Message]
    store: EventStore
    key: SessionKey
    log_id: str

    async def generate(
        self, prompt: Sequence[Message], model: Model | None, purpose: str, ledger: Ledger
    ) -> str: ...

    async def media(self, id: str) -> str | None: ...


@dataclass(frozen=True)
class Context(Generic[Deps]):
    """`Context[Shop]` tells a type checker what `deps` is."""

    session_id: str
    turn_id: str
    user: str | None
    deps: Deps = field(repr=False)
    """What the agent's `deps` function built. All sessions share it."""
    _ledger: Ledger = field(repr=False)
    _services: Services | None = field(default=None, repr=False, kw_only=True)

    @property
    def messages(self) -> tuple[Message, ...]:
        """The working context, without the reply that is being made or acted on."""
        return tuple(self._served.messages)

    def state(self, capability: object) -> Any:
        """A capability's state in this session, given the capability, its class or its name."""
        if (name := name_of(capability)) not in self._ledger.committed:
            raise ConfigurationError(f"The agent has no capability {name!r} with a reducer.")
        return self._ledger.states[name]

    def emit(self, event: CustomEvent) -> None:
        """Record an event. It commits with this call's result, and is dropped if there is none."""
        self._ledger.emit(event)

    def show(
        self,
        text: str,
        entries: Iterable[NoteEntry] = (),
        *,
        topic: str | None = None,
        warning: bool = False,
    ) -> None:
        """Put a note for people into the conversation. It commits as an event does."""
        rows = tuple(NoteEntry(**{k: v and brief(v) for k, v in each}) for each in entries)
        if len(rows) > limits.PARTS:
            raise ValueError(f"A note has at most {limits.PARTS:,} entries.")
        note = Note(text=brief(text), topic=topic and brief(topic), entries=rows, warning=warning)
        self._ledger.add(NoteShown(note=note))

    async def generate(
        self, prompt: str, *, instructions: str = "", model: Model | None = None, purpose: str = ""
    ) -> str:
        """Ask a model, by default the agent's, outside the conversation. Its tokens count."""
        system = Message.user(instructions).model_copy(update={"role": "system"})
        messages = [system, Message.user(prompt)][not instructions :]
        return await self._served.generate(messages, model, brief(purpose), self._ledger)

    def keep(self, data: bytes) -> str:
        """Store data in the session's log, as an event is. Returns the id that `fetch` takes."""
        kept = sum(len(each.data) for each in self._ledger.events if isinstance(each, MediaStored))
        if kept * 3 // 4 + len(data) > limits.KEPT_BYTES_PER_CALL:
            raise ValueError(f"One call keeps at most {limits.KEPT_BYTES_PER_CALL:,} bytes.")
        id = hashlib.sha256(data).hexdigest()
        self._ledger.add(MediaStored(id=id, data=b64encode(data).decode()))
        return id

    async def fetch(self, id: str) -> bytes | None:
        """What an earlier call in this session kept, if any did."""
        data = await self._served.media(storable(id))
        return None if data is None else b64decode(data)

    @property
    def _served(self) -> Services:
        if self._services is None:
            raise ConfigurationError("An isolated tool has no messages, generate() or fetch().")
        return self._services


class Line(Protocol):
    """From a running tool to its session."""

    def progress(self, note: object) -> None: ...

    async def ask(self, question: str, schema: dict[str, Any] | None) -> str: ...

    def ask_sync(self, question: str, schema: dict[str, Any] | None) -> str: ...


@dataclass(frozen=True)
class ToolContext(Context[Deps]):
    """A tool parameter of this type is filled in by perdure and hidden from the model."""

    call_id: str
    idempotency_key: str
    """The same on every attempt at this call, and on no other call."""
    _line: Line = field(repr=False)

    def progress(self, note: object) -> None:
        """Show a note on the tool's card. It reaches the log, and never the model."""
        self._line.progress(note)

    async def ask(self, question: str, *, schema: dict[str, Any] | None = None) -> str:
        """Suspend the turn until `respond` answers. `schema` only guides whoever does.

        An idempotent tool ends here, and is run again with the answer. Any other one waits.
        """
        return await self._line.ask(question, schema)

    def ask_sync(self, question: str, *, schema: dict[str, Any] | None = None) -> str:
        """`ask`, for a tool that is not async."""
        return self._line.ask_sync(question, schema)


def name_of(capability: object) -> str:
    if isinstance(capability, str):
        return capability
    kind = capability if isinstance(capability, type) else type(capability)
    return getattr(capability, "name", "") or kind.__name__
