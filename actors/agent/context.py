"""What tools, hooks and instructions know of the session that they run for."""

from dataclasses import dataclass, field
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from perdure.actors.agent.custom import CustomEvent, Ledger
from perdure.actors.errors import ConfigurationError

Deps = TypeVar("Deps", default=Any)


@dataclass(frozen=True)
class Context(Generic[Deps]):
    """`Context[Shop]` tells a type checker what `deps` is."""

    session_id: str
    turn_id: str
    user: str | None
    deps: Deps = field(repr=False)
    """What the agent's `deps` function built. All sessions share it."""
    _ledger: Ledger = field(repr=False)

    def state(self, capability: object) -> Any:
        """A capability's state in this session, given the capability, its class or its name."""
        if (name := name_of(capability)) not in self._ledger.committed:
            raise ConfigurationError(f"The agent has no capability {name!r} with a reducer.")
        return self._ledger.states[name]

    def emit(self, event: CustomEvent) -> None:
        """Record an event. It commits with this call's result, and is dropped if there is none."""
        self._ledger.emit(event)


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
