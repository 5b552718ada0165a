"""Tools: plain functions, described to the model by their signatures and docstrings."""

import inspect
import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name
from types import MethodType, SimpleNamespace
from typing import (
    Annotated,
    Any,
    Generic,
    ParamSpec,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

import docstring_parser
from pydantic import ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError

from perdure.actors.agent.model import ToolSchema
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import describe_error

P = ParamSpec("P")
R = TypeVar("R")

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what model providers accept


class Suspend(Exception):
    """Raise this in a tool to suspend the turn. The answer to `respond` becomes its result."""


@dataclass(frozen=True)
class ToolContext:
    """A tool parameter of this type is filled in by perdure and hidden from the model."""

    idempotency_key: str
    """The same on every attempt at this call, and on no other call."""
    call_id: str
    turn_id: str
    session_id: str
    user: str | None
    _report: Callable[[object], None] = field(repr=False)

    def progress(self, note: object) -> None:
        """Show a note on the tool's card. It reaches the log, and never the model."""
        self._report(note)


class Tool(Generic[P, R]):
    """A function that a model may call. Make one with `tool`. It can still be called directly."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        idempotent: bool = False,
        external: bool = False,
        isolated: bool = False,
    ) -> None:
        if isinstance(function, Tool):
            name = name or function.name
            description = function.schema.description if description is None else description
            idempotent |= function.idempotent
            external |= function.external
            isolated |= function.isolated
            function = function.function
        self.function: Callable[P, R] = function
        self.name: str = name or getattr(_without_presets(function)[0], "__name__", "")
        # An external tool runs nothing here, so nothing can happen twice.
        self.idempotent: bool = idempotent or external
        self.external: bool = external
        self.isolated: bool = isolated
        if not (callable(function) and isinstance(self.name, str) and _NAME.fullmatch(self.name)):
            raise ConfigurationError(
                f"{function!r} cannot be a tool: it takes a function whose name has 1 to 64 ASCII "
                "letters, digits, _ or -. Name it with tool(function, name=...)."
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError(
                f"The tool {self.name} is a generator. Return its result, and report progress "
                "through a ToolContext parameter."
            )
        try:
            self._inspect(description)
        except Exception as error:
            raise ConfigurationError(
                f"The tool {self.name} cannot be described to a model ({describe_error(error)}). "
                "Give it named parameters whose types pydantic can read from JSON."
            ) from None

    def _inspect(self, description: str | None) -> None:
        """Types are resolved only here: a script's globals do not travel with its functions."""
        described, presets = _without_presets(self.function)
        docstring = inspect.getdoc(described)
        described = inspect.unwrap(described)
        if not inspect.isroutine(described) and not inspect.isclass(described):
            described = inspect.unwrap(described.__call__)
            docstring = described.__doc__ or docstring
        summary, help = _read_docstring(docstring or "")
        self._parameters: list[str] = []
        self._context_parameters: list[str] = []
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if name in presets:
                continue  # It may be a key, and is not the model's to read or to change.
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{parameter} cannot be passed by name")
            hint = _hint(parameter, described)
            if ToolContext in (hint, *get_args(hint)):
                self._context_parameters.append(name)
                continue
            self._parameters.append(name)
            # Fields go by alias, so that a parameter may be called `json`, `copy` or `_id`.
            named = Field(alias=name, description=help.get(name))
            # The parameter's own `Field`, if it has one, comes later and so wins.
            bare, *own = get_args(hint) if get_origin(hint) is Annotated else (hint,)
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"field_{len(fields)}"] = (Annotated[bare, named, *own], default)
        self._arguments = create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
        parameters = self._arguments.model_json_schema(schema_generator=_SendableSchema)
        for schema in (parameters, *parameters["properties"].values()):
            schema.pop("title", None)
        description = summary if description is None else description
        self.schema: ToolSchema = ToolSchema(self.name, description, parameters)

    def bind(self, arguments: str, context: ToolContext) -> Callable[[], Any]:
        """The function with a model's arguments filled in. Raises `ValidationError`."""
        values = [value for _, value in self._arguments.model_validate_json(arguments)]
        named = dict(zip(self._parameters, values, strict=True))
        function: Callable[..., Any] = self.function
        return partial(function, **named, **dict.fromkeys(self._context_parameters, context))

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """A decorated method, taken from an object, is a tool without `self`."""
        if instance is None or not inspect.isfunction(self.function):
            return self
        return Tool(
            MethodType(self.function, instance),
            name=self.name,
            description=self.schema.description,
            idempotent=self.idempotent,
            external=self.external,
            isolated=self.isolated,
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The decorator hides the function from pickle, which would then copy its module's
        # globals, connections and locks included. A tool that can be imported goes by name.
        module = getattr(self.function, "__module__", "__main__")
        name = getattr(self.function, "__qualname__", "")
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is self:
            return resolve_name, (f"{module}:{name}",)
        return super().__reduce_ex__(protocol)


def _without_presets(function: Any) -> tuple[Any, set[str]]:
    """The function inside any `partial`, and the keywords that these fix."""
    presets: set[str] = set()
    while isinstance(function, partial):
        presets |= function.keywords.keys()
        function = function.func
    return function, presets


def _read_docstring(text: str) -> tuple[str, dict[str, str | None]]:
    """The description of a function, and of each parameter."""
    try:
        parsed = docstring_parser.parse(text)
    except Exception:  # prose that looks like markup is no reason to refuse a tool
        return inspect.cleandoc(text), {}
    help = {each.arg_name: each.description for each in parsed.params}
    return (parsed.description or "").strip(), help


def _hint(parameter: inspect.Parameter, owner: Any) -> Any:
    """One at a time, since the types of presets and results may exist only for type checkers."""
    if parameter.annotation is parameter.empty:
        return Any
    names = getattr(owner, "__globals__", None) or getattr(inspect.getmodule(owner), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    return get_type_hints(holder, names, include_extras=True)["hint"]


class _SendableSchema(GenerateJsonSchema):
    """Quietly leaves out a default that JSON cannot hold, such as infinity or a sentinel."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def encode_default(self, dft: Any) -> Any:
        encoded = super().encode_default(dft)
        try:
            json.dumps(encoded, allow_nan=False)
        except ValueError as error:
            raise PydanticSerializationError(str(error)) from None
        return encoded


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    external: bool = False,
    isolated: bool = False,
) -> Tool[P, R]: ...


@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    external: bool = False,
    isolated: bool = False,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...


def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function, sync or async, a tool.

    Args:
        function: Its signature gives the schema, and its docstring the descriptions.
        name: What the model calls it. By default, the function's name.
        description: What the model is told. By default, from the docstring.
        idempotent: Whether a call that was cut off may run again without anyone being asked.
        external: Never run the body: suspend the turn until `respond` gives the result.
        isolated: Run each call in a process of its own, so that a crash hurts no other call.
    """
    return partial(Tool, **options) if function is None else Tool(function, **options)
