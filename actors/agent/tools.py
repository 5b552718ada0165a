"""Tools: plain functions, and what may be assumed of calling them."""

import inspect
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import MethodType
from typing import (
    Any,
    Generic,
    ParamSpec,
    TypeVar,
    overload,
)

import cloudpickle

from perdure.actors.agent.model import ToolSchema
from perdure.actors.agent.signature import Signature, ToolContext, without_presets
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import describe_error

P = ParamSpec("P")
R = TypeVar("R")

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what model providers accept


class Suspend(Exception):
    """Raise this in a tool to suspend the turn. The answer to `respond` becomes its result."""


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
        approval: bool = False,
    ) -> None:
        if isinstance(function, Tool):
            name = name or function.name
            description = function.schema.description if description is None else description
            idempotent |= function.idempotent
            external |= function.external
            isolated |= function.isolated
            approval = approval or function.approval
            function = function.function
        self.function: Callable[P, R] = function
        self.name: str = name or getattr(without_presets(function)[0], "__name__", "")
        # An external tool runs nothing here, so nothing can happen twice.
        self.idempotent: bool = idempotent or external
        self.external: bool = external
        self.isolated: bool = isolated
        self.approval: bool = approval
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
            self._signature = Signature(function, self.name)
        except Exception as error:
            raise ConfigurationError(
                f"The tool {self.name} cannot be described to a model ({describe_error(error)}). "
                "Give it named parameters whose types pydantic can read from JSON."
            ) from None
        description = self._signature.description if description is None else description
        self.schema: ToolSchema = ToolSchema(self.name, description, self._signature.schema)

    def bind(self, arguments: str, context: ToolContext) -> Callable[[], Any]:
        """The function with a model's arguments filled in. Raises `ValidationError`."""
        function: Callable[..., Any] = self.function
        return partial(function, **self._signature.keywords(arguments, context))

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
            approval=self.approval,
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
        copied = ("__main__", *cloudpickle.list_registry_pickle_by_value())
        by_value = any(f"{module}.".startswith(f"{each}.") for each in copied)
        if not by_value and getattr(sys.modules.get(module), name, None) is self:
            return _imported, (module, name)
        return super().__reduce_ex__(protocol)


def _imported(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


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
    approval: bool = False,
) -> Tool[P, R]: ...


@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    external: bool = False,
    isolated: bool = False,
    approval: bool = False,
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
        approval: Suspend the turn before each call, until `respond` approves or denies it.
    """
    return partial(Tool, **options) if function is None else Tool(function, **options)
