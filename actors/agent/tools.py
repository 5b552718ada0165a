"""Tools: plain functions, described to the model by their signatures and docstrings."""

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pkgutil import resolve_name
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
from pydantic import BaseModel, ConfigDict, Field, create_model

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
        self.function = function
        self.name: str = name or getattr(function, "__name__", "")
        # An external tool runs nothing here, so nothing can happen twice.
        self.idempotent = idempotent or external
        self.external = external
        self.isolated = isolated
        if not callable(function) or not _NAME.fullmatch(self.name):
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
        """Types are resolved here, because a script's globals do not travel with its functions."""
        described: Any = self.function
        while isinstance(described, partial):
            described = described.func
        docstring = docstring_parser.parse(inspect.getdoc(described) or "")
        self._help = {each.arg_name: each.description for each in docstring.params}
        routine = described if inspect.isroutine(described) else type(described).__call__
        hints = get_type_hints(routine, include_extras=True)
        self._parameters: dict[str, tuple[Any, Any]] = {}
        self._context_parameters: list[str] = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            hint = hints.get(name, Any)
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{parameter} cannot be passed by name")
            if ToolContext in (hint, *get_args(hint)):
                self._context_parameters.append(name)
            else:
                required = parameter.default is parameter.empty
                self._parameters[name] = (hint, ... if required else parameter.default)
        parameters = self._arguments.model_json_schema()
        for schema in (parameters, *parameters["properties"].values()):
            schema.pop("title", None)
        if description is None:
            description = (docstring.description or "").strip()
        self.schema = ToolSchema(self.name, description, parameters)

    @cached_property
    def _arguments(self) -> type[BaseModel]:
        # Fields go by alias, so that a parameter may be called `json`, `copy` or `_id`.
        fields: dict[str, Any] = {}
        for index, (name, (hint, default)) in enumerate(self._parameters.items()):
            # The parameter's own `Field`, if it has one, comes later and so wins.
            bare, *own = get_args(hint) if get_origin(hint) is Annotated else (hint,)
            named = Field(alias=name, description=self._help.get(name))
            fields[f"field_{index}"] = (Annotated[bare, named, *own], default)
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)

    def bind(self, arguments: str, context: ToolContext) -> Callable[[], Any]:
        """The function with a model's arguments filled in. Raises `ValidationError`."""
        values = [value for _, value in self._arguments.model_validate_json(arguments)]
        named = dict(zip(self._parameters, values, strict=True))
        function: Callable[..., Any] = self.function
        return partial(function, **named, **dict.fromkeys(self._context_parameters, context))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_arguments"}

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The decorator hides the function from pickle, which would then copy its module's
        # globals, connections and locks included. A tool that can be imported goes by name.
        module = getattr(self.function, "__module__", "__main__")
        name = getattr(self.function, "__qualname__", "")
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is self:
            return resolve_name, (f"{module}:{name}",)
        return super().__reduce_ex__(protocol)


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
