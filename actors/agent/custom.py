"""Custom events, and the per-session state that reducers make of them."""

import copy
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

from pydantic import BaseModel
from pydantic_core import from_json

from perdure.actors import limits
from perdure.actors.agent.options import check_sync
from perdure.actors.arguments import is_within
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import describe_error
from perdure.eventstore.events import Payload
from perdure.projections.events import Custom
from perdure.projections.state import CustomKind

F = TypeVar("F", bound=Callable[..., Any])
REDUCES = "_perdure_reduces"


class CustomEvent(BaseModel):
    """A fact that a tool or a hook records. Subclass it with a `type` and pydantic fields."""

    type: ClassVar[str]
    """Its permanent name, such as `notes/added`."""
    version: ClassVar[int] = 1
    """Raise it when the fields change, and keep a class and a reducer for the old one."""
    required: ClassVar[bool] = True
    """Whether a session that holds one must not go on without a reducer for it."""


def reducer(event: type[CustomEvent]) -> Callable[[F], F]:
    """Mark a capability's method `(self, state, event) -> state`. It must be pure and quick."""
    _check_class(event)

    def mark(method: F) -> F:
        check_sync(method, "A reducer")
        setattr(method, REDUCES, (*getattr(method, REDUCES, ()), event))
        return method

    return mark


class Reducer(NamedTuple):
    owner: str
    event: type[CustomEvent]
    function: Callable[[Any, Any], Any]


class Reducers:
    """All of one agent's, with the state that each capability starts from."""

    def __init__(self, initial: Mapping[str, Any], reducers: Iterable[Reducer]) -> None:
        self._initial = initial
        self._by_kind: dict[tuple[str, int], list[Reducer]] = {}
        for each in reducers:
            self._by_kind.setdefault((each.event.type, each.event.version), []).append(each)

    def initial(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self._initial))

    def apply(self, states: dict[str, Any], stored: Custom) -> None:
        for owner, event, function in self._by_kind.get((stored.name, stored.data_version), ()):
            try:
                read = event.model_validate_json(json.dumps(stored.data), by_name=True)
                state = function(states[owner], read)
            except Exception as error:
                raise ConfigurationError(
                    f"{owner} cannot apply a {stored.name!r} event ({describe_error(error)})."
                ) from None
            if state is None and states[owner] is not None:
                raise ConfigurationError(f"{owner}'s reducer for {stored.name!r} returns no state.")
            states[owner] = state

    def check_known(self, kinds: Iterable[CustomKind]) -> None:
        for name, version, required in kinds:
            if required and (name, version) not in self._by_kind:
                raise ConfigurationError(
                    f"No capability of this agent has a reducer for the event {name!r}, version "
                    f"{version}, which is required. Add the capability that has, and then resume."
                )


class Ledger:
    """The state as one call sees it: what is committed, and what the call itself has emitted."""

    def __init__(self, reducers: Reducers, committed: Mapping[str, Any]) -> None:
        self.committed = dict(committed)
        self.events: list[Payload] = []
        self._reducers = reducers
        self._states: dict[str, Any] | None = None

    @property
    def states(self) -> dict[str, Any]:
        if self._states is None:
            # A copy, so that neither a reader nor an attempt that fails can change the session's.
            self._states = copy.deepcopy(self.committed)
        return self._states

    def emit(self, event: CustomEvent) -> None:
        stored = as_stored(event)
        self._reducers.check_known([CustomKind(event.type, event.version, event.required)])
        self.add(stored)

    def add(self, event: Payload) -> None:
        if len(self.events) >= limits.CUSTOM_EVENTS_PER_CALL:
            raise ValueError(f"One call emits at most {limits.CUSTOM_EVENTS_PER_CALL:,} events.")
        if isinstance(event, Custom):
            self._reducers.apply(self.states, event)
        self.events.append(event)

    def take(self) -> tuple[Payload, ...]:
        """The events that are now to be committed."""
        taken, self.events = tuple(self.events), []
        return taken


def as_stored(event: CustomEvent) -> Custom:
    _check_class(type(event))
    text = event.model_dump_json(by_alias=True)
    if len(text) > limits.CUSTOM_EVENT_CHARS or not is_within(data := from_json(text)):
        raise ValueError(
            f"An event holds at most {limits.CUSTOM_EVENT_CHARS:,} characters of JSON, "
            f"nested at most {limits.in_force().json_depth} deep."
        )
    return Custom(name=event.type, data_version=event.version, required=event.required, data=data)


def _check_class(event: object) -> None:
    name = getattr(event, "type", None)
    if not (
        isinstance(event, type)
        and issubclass(event, CustomEvent)
        and isinstance(name, str)
        and re.fullmatch(r"[A-Za-z0-9_./-]{1,64}", name)
    ):
        raise ConfigurationError(
            f"{event!r:.80} must be a subclass of CustomEvent with a `type` of 1 to 64 letters, "
            "digits, _ . / or -, such as type = 'notes/added'."
        )
