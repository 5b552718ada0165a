"""Conditions that need no Python."""

import contextlib
import json
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from perdure.actors.agent.planning import PlanError
from perdure.actors.text import as_text
from perdure.declarative.calling import checked
from perdure.declarative.document import Node
from perdure.teams.scope import Scope

_ORDERS = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}
_OPERANDS: dict[str, Any] = {
    "equals": JsonValue,
    "not_equals": JsonValue,
    "one_of": list[JsonValue],
    "contains": JsonValue,
    **dict.fromkeys(_ORDERS, float),
    "exists": bool,
}


@dataclass(frozen=True)
class Comparison:
    path: tuple[str, ...]
    """A key of the scope, and then fields of its value. Empty for what was last said."""
    test: str
    operand: Any
    place: str
    ignore_case: bool = False

    @classmethod
    def read(cls, node: Node) -> "Comparison":
        found = node.mapping(["key", "ignore_case", *_OPERANDS])
        path = found["key"].text().split(".") if "key" in found else []
        test = node.kind(_OPERANDS)
        if found[test].value is None:
            raise found[test].needs("a value. For a key without one, write `exists: false`")
        operand = checked(found[test], _OPERANDS[test])
        ignore_case = "ignore_case" in found and checked(found["ignore_case"], bool)
        return cls(tuple(path), test, operand, f"{node.file}, line {node.line}", ignore_case)

    def __call__(self, scope: Scope, iteration: int = 0) -> bool:
        value: Any = None
        if not self.path:
            value = scope.context[-1].text if scope.context else None
        elif self.path[0] in scope:
            value = scope._json(self.path[0])
        for field in self.path[1:]:
            if value is not None and not (isinstance(value, dict) and field in value):
                raise self._unfit(f"has no field {field!r}")
            value = value[field] if isinstance(value, dict) else None
        if self.test == "exists":
            return bool((value is not None) == self.operand)
        return value is not None and self._holds(value)

    def _holds(self, value: Any) -> bool:
        if self.test in _ORDERS:
            if type(number := _like(self.operand, value)) not in (int, float):
                raise self._unfit(f"is {value!r:.60}, and no number")
            return bool(_ORDERS[self.test](number, self.operand))
        if self.test == "contains":
            if isinstance(value, list):
                return any(self._same(self.operand, each) for each in value)
            if not isinstance(value, str | dict):
                raise self._unfit(f"is {value!r:.60}, which contains nothing")
            part = as_text(self._cased(self.operand, self.operand))
            if isinstance(value, dict):
                return part in [self._cased(self.operand, key) for key in value]
            return part in self._cased(self.operand, value)
        choices = self.operand if self.test == "one_of" else [self.operand]
        if isinstance(value, bool) and all(isinstance(each, str) for each in choices):
            # `equals: yes` is text here, and would be false for ever without a word.
            raise self._unfit("is true or false, and no text")
        return any(self._same(each, value) for each in choices) != (self.test == "not_equals")

    def _same(self, operand: Any, value: Any) -> bool:
        operand, value = self._cased(operand, operand), self._cased(operand, value)
        return bool(_like(operand, value) == operand)

    def _cased(self, operand: Any, value: Any) -> Any:
        """A file's `TRUE` and `true` are one value, so their case cannot count."""
        loose = self.ignore_case or isinstance(operand, bool)
        return value.casefold() if loose and isinstance(value, str) else value

    def _unfit(self, problem: str) -> PlanError:
        subject = ".".join(self.path) or "what was last said"
        return PlanError(
            "STEP_FAILED",
            f"{self.place}: The condition reads {subject}, but its value {problem}. "
            "Correct the condition, or give the step that writes it an `output` type.",
        )


def _like(operand: Any, value: Any) -> Any:
    """Agents and people answer in text, even with a number, and often end it with a newline."""
    if not isinstance(value, str):
        return value
    if isinstance(operand, str):
        return value if value == operand else value.strip()
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(value)
    return value


@dataclass(frozen=True)
class Routes:
    """An edge that leads to the first target whose condition holds."""

    routes: tuple[tuple[Callable[[Scope], object] | None, str], ...]

    def __call__(self, scope: Scope) -> str | None:
        return next((name for holds, name in self.routes if holds is None or holds(scope)), None)
