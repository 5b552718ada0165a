"""From a mapping to a call. The keys and their types are read off the Python signature."""

import inspect
import json
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, get_args, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError

from perdure.actors.text import describe_error
from perdure.declarative.document import LocatedError, Node, unquoted
from perdure.eventstore.errors import PerdureError

Reader = Callable[[Node], Any]

# An attribute of each flow. A table by identity would miss the copies that planners make.
LINE = "_declared_on_line"

_KINDS = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "dict_type": "a mapping",
    "list_type": "a list",
    "tuple_type": "a list",
}


class Parameter(NamedTuple):
    type: Any
    required: bool = False


@cache
def parameters(target: Any) -> dict[str, Parameter]:
    """Those that can be passed by name."""
    if isinstance(target, type) and issubclass(target, BaseModel):
        fields = target.model_fields.items()
        return {key: Parameter(each.rebuild_annotation()) for key, each in fields}
    function = vars(target).get("__init__", target)
    if isinstance(function, type):
        return parameters(function.__mro__[1])
    hints = get_type_hints(function)
    found: dict[str, Parameter] = {}
    for key, each in list(inspect.signature(function).parameters.items())[1:]:
        if each.kind is each.VAR_KEYWORD:
            options = get_type_hints(get_args(hints[key])[0])
            found |= {name: Parameter(kind) for name, kind in options.items()}
        elif each.kind is not each.VAR_POSITIONAL:
            found[key] = Parameter(hints[key], each.default is each.empty)
    return found


def arguments(
    node: Node, target: Any, readers: Mapping[str, Reader], *own: str, given: str | None = None
) -> dict[str, Any]:
    """The keyword arguments for a class or a method.

    Args:
        readers: For the keys whose values are not plain data.
        own: Further keys, which the caller reads.
        given: A parameter that the caller fills.
    """
    known = {key: each for key, each in parameters(target).items() if key != given}
    found = node.mapping([*own, *known])
    for key in known:
        if known[key].required:
            node.required(key)
    return {
        key: readers[key](each) if key in readers else checked(each, known[key].type)
        for key, each in found.items()
        if key in known
    }


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def checked(node: Node, kind: Any) -> Any:
    try:
        # As JSON, since only then does strict mode take a list for a tuple.
        return _adapter(kind).validate_json(json.dumps(node.plain()), strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
    for step in problem["loc"]:
        if isinstance(node.value, list) and isinstance(step, int):
            node = node.entries()[step]
        elif isinstance(node.value, dict):
            node = node.value.get(step, node)
    if problem["type"] == "string_type":
        node.text()
    wanted = problem["msg"].replace("Input should be greater", "a number greater")
    kind = _KINDS.get(problem["type"]) or wanted.removeprefix("Input should be ")
    raise node.needs(kind, _spelling(node.value, problem["type"]))


def _spelling(value: Any, problem: str) -> str:
    """Advice for text that was meant as a number or a switch."""
    if not isinstance(value, str) or problem not in ("bool_type", "int_type", "float_type"):
        return ""
    if isinstance(unquoted(value), int | float):
        return "Write it without quotes."
    example = {"int_type": "10000", "float_type": "0.5"}.get(problem)
    return f"Write it like {example}, with no unit." if example else ""


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    """Gives what a constructor refuses the line of this node, or a nearer one."""
    try:
        yield
    except LocatedError:
        raise
    except Exception as error:
        problem = str(error) if isinstance(error, PerdureError) else describe_error(error)
        raise (_checking(error, node) or _mentioned(problem, node)).error(problem) from None


def _checking(error: Exception, node: Node) -> Node | None:
    """A workflow checks its parts only once it has them all. This finds the one that objected."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if line := getattr(frame.f_locals.get("self"), LINE, None):
            return replace(node, line=line)
    return None


def _mentioned(problem: str, node: Node) -> Node:
    """The one key that the message's first sentence names, or else the whole."""
    cause = re.sub(r"(?<!\w)'[^']*'", "", problem).partition(". ")[0]
    keys = node.value if isinstance(node.value, dict) else {}
    named: list[Node] = [keys[word] for word in set(re.findall(r"\w+", cause)) if word in keys]
    return named[0] if len(named) == 1 else node
