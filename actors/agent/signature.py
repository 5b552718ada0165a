"""A function's signature and docstring, as a schema for the model and a check on its arguments."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError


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


class Signature:
    def __init__(self, function: Callable[..., Any], title: str) -> None:
        """Types are resolved only here: a script's globals do not travel with its functions."""
        described, presets = without_presets(function)
        docstring = inspect.getdoc(described)
        described = inspect.unwrap(described)
        if not inspect.isroutine(described) and not inspect.isclass(described):
            described = inspect.unwrap(described.__call__)
            docstring = described.__doc__ or docstring
        self.description, help = _read_docstring(docstring or "")
        self._parameters: list[str] = []
        self._context_parameters: list[str] = []
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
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
        self._arguments = create_model(title, __config__=ConfigDict(extra="forbid"), **fields)
        self.schema = self._arguments.model_json_schema(schema_generator=_SendableSchema)
        for schema in (self.schema, *self.schema["properties"].values()):
            schema.pop("title", None)

    def keywords(self, arguments: str, context: ToolContext) -> dict[str, Any]:
        """What to call the function with, given a model's JSON. Raises `ValidationError`."""
        values = [value for _, value in self._arguments.model_validate_json(arguments)]
        named = dict(zip(self._parameters, values, strict=True))
        return named | dict.fromkeys(self._context_parameters, context)


def without_presets(function: Any) -> tuple[Any, set[str]]:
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
