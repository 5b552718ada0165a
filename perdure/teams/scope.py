"""What a workflow's steps share, and the events that it is a fold of."""

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from itertools import takewhile
from operator import eq
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, JsonValue, ValidationError
from pydantic_core import to_jsonable_python

from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.custom import CustomEvent, reducer
from perdure.actors.errors import ConfigurationError, InputError
from perdure.actors.text import problems
from perdure.eventstore.events import Data
from perdure.teams.changes import Change, applied


class Invocation(Data):
    """A step that has finished."""

    step: str
    kind: Literal["agent", "function", "human"]
    input: JsonValue
    output: JsonValue


class Remark(Data):
    """A line of the conversation that a workflow's agents have."""

    speaker: str | None = None
    """An agent's name, or None for the user."""
    text: str


class _Value(Data):
    value: JsonValue
    type: str | None = None


class _Whole(Data):
    version: Literal[1] = 1
    state: dict[str, _Value] = Field(default_factory=dict)
    invocations: tuple[Invocation, ...] = ()
    context: tuple[Remark, ...] = ()


class Written(CustomEvent):
    type = "scope/written"
    key: str
    value: JsonValue
    kind: str | None = None


class Invoked(CustomEvent):
    type = "scope/invoked"
    invocation: Invocation


class Remarked(CustomEvent):
    type = "scope/remarked"
    remark: Remark
    at: int | None = None
    """Its place in the conversation. By default the end."""


class Observed(CustomEvent):
    """A member has had so many of the remarks."""

    type = "scope/observed"
    member: str
    count: int


class Restored(CustomEvent):
    type = "scope/restored"
    scope: _Whole


class Advanced(CustomEvent):
    """How a round changed where the open turn's planners stand."""

    type = "workflow/advanced"
    changes: tuple[Change, ...]


class Scope(MutableMapping[str, Any]):
    """A workflow's values by key. Reading gives a copy, and writing None deletes.

    Args:
        state: JSON values, or instances of `types`.
        types: The pydantic models that it may hold. They go by their names.
    """

    def __init__(
        self, state: Mapping[str, Any] | None = None, *, types: Iterable[type[BaseModel]] = ()
    ) -> None:
        self.invocations: list[Invocation] = []
        self.context: list[Remark] = []
        self._types = _by_name(types)
        self._values: dict[str, _Value] = {}
        self._observed: dict[str, int] = {}
        self._progress: Any = None
        self._emit: Callable[[CustomEvent], object] | None = None  # while a step is planned
        self.update(state or {})

    def __getitem__(self, key: str) -> Any:
        held = self._values[key]
        if held.type is None:
            return copy.deepcopy(held.value)
        if held.type not in self._types:
            raise ConfigurationError(
                f"The scope holds a {held.type} as {key!r}. Add that class to types=."
            )
        return self._types[held.type].model_validate_json(json.dumps(held.value))

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise InputError(f"A scope's keys are strings, not {key!r:.60}.")
        kind = type(value).__name__ if isinstance(value, BaseModel) else None
        if kind and self._types.get(kind) is not type(value):
            raise ConfigurationError(f"For the scope to hold a {kind}, add that class to types=.")
        self._record(Written(key=key, value=as_json(value), kind=kind))

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = None

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def to_json(self) -> str:
        return self._whole().model_dump_json()

    @classmethod
    def from_json(cls, text: str | bytes, *, types: Iterable[type[BaseModel]] = ()) -> Self:
        """Raises `InputError` for a value whose type is not among `types`. It imports nothing."""
        scope = cls(types=types)
        try:
            scope._apply(Restored(scope=_Whole.model_validate_json(text)))
            dict(scope)
        except ValidationError as error:
            raise InputError(f"That is not a scope's JSON ({problems(error)}).") from None
        except ConfigurationError as error:
            raise InputError(str(error)) from None
        return scope

    def _whole(self) -> _Whole:
        invocations, context = tuple(self.invocations), tuple(self.context)
        return _Whole(state=self._values, invocations=invocations, context=context)

    def _json(self, key: str) -> JsonValue:
        return self._values[key].value

    def _remark(self, speaker: str | None, text: str) -> None:
        """A broadcast may commit while a round is planned, and members' counts go by its order."""
        self._record(Remarked(remark=Remark(speaker=speaker, text=text), at=len(self.context)))

    def _record(self, event: CustomEvent) -> None:
        try:
            (self._emit or self._apply)(event)
        except ValueError as error:
            what = repr(event.key) if isinstance(event, Written) else "this round's results"
            raise InputError(
                f"The scope cannot keep {what}. {error} Have steps store what is large elsewhere, "
                "and pass on its name."
            ) from None

    def _apply(self, event: CustomEvent) -> Self:
        match event:
            case Written(key=key, value=None):
                self._values.pop(key, None)
            case Written(key=key, value=value, kind=kind):
                self._values[key] = _Value(value=value, type=kind)
            case Invoked(invocation=invocation):
                self.invocations.append(invocation)
            case Remarked(remark=remark, at=None):
                self.context.append(remark)
            case Remarked(remark=remark, at=int(at)):
                self.context.insert(at, remark)
                # Only one who joined meanwhile can be further on, and it gets nothing earlier.
                self._observed = {name: n + (n > at) for name, n in self._observed.items()}
            case Observed(member=member, count=count):
                self._observed[member] = max(count, self._observed.get(member, 0))
            case Advanced(changes=changes):
                for change in changes:
                    self._progress = applied(change, self._progress)
            case Restored(scope=whole):
                # Members keep their memory, so they are not told again what both have in common.
                same = len(list(takewhile(bool, map(eq, self.context, whole.context))))
                self._observed = {name: min(n, same) for name, n in self._observed.items()}
                self._values = dict(whole.state)
                self.invocations, self.context = list(whole.invocations), list(whole.context)
        return self

    def __deepcopy__(self, _: object) -> Self:
        """What it holds is never changed in place."""
        twin = copy.copy(self)
        twin.invocations, twin.context = list(self.invocations), list(self.context)
        twin._values, twin._observed = dict(self._values), dict(self._observed)
        return twin

    def __repr__(self) -> str:
        return f"Scope({ {key: held.value for key, held in self._values.items()}!r})"


class ScopeKeeper(Capability):
    name = "scope"

    def __init__(self, initial: Scope) -> None:
        super().__init__()
        self.initial_state = initial

    @reducer(Written)
    @reducer(Invoked)
    @reducer(Remarked)
    @reducer(Observed)
    @reducer(Advanced)
    @reducer(Restored)
    def fold(self, scope: Scope, event: CustomEvent) -> Scope:
        return scope._apply(event)


def as_json(value: object) -> JsonValue:
    def refuse(odd: object) -> None:
        raise InputError(f"A {type(odd).__name__} has no JSON form, so a scope cannot hold it.")

    plain: JsonValue = to_jsonable_python(value, inf_nan_mode="null", fallback=refuse)
    return plain


def _by_name(types: Iterable[type[BaseModel]]) -> dict[str, type[BaseModel]]:
    named: dict[str, type[BaseModel]] = {}
    for each in types:
        if not (isinstance(each, type) and issubclass(each, BaseModel)):
            raise ConfigurationError(f"A scope's types are pydantic models, not {each!r:.60}.")
        if named.setdefault(each.__name__, each) is not each:
            raise ConfigurationError(f"Two of a scope's types are named {each.__name__}.")
    return named
