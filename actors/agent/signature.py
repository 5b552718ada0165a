"""A function's signature and docstring, as a schema for the model and a check on its arguments."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError

from perdure.actors.agent.context import Context, ToolContext


class Signature:
    def __init__(
        self, function: Callable[..., Any], title: str, presets: Mapping[str, Any]
    ) -> None:
        """Types are resolved only here: a script's globals do not travel with its functions."""
        described, self._hidden = without_presets(function)
        self._presets = dict(presets)
        self._hidden |= presets.keys()
        inspect.signature(function).bind_partial(**presets)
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
            if name in self._hidden:
                continue  # It may be a key, and is not the model's to read or to change.
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{parameter} cannot be passed by name")
            hint = _hint(parameter, described)
            if any(_is_context(each) for each in (hint, *get_args(hint))):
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

    def arguments(self, raw: str) -> dict[str, Any]:
        """A model's JSON, validated and with the defaults. Raises `ValidationError`."""
        if self._hidden:
            raw = json.dumps({k: v for k, v in json.loads(raw).items() if k not in self._hidden})
        values = [value for _, value in self._arguments.model_validate_json(raw)]
        return dict(zip(self._parameters, values, strict=True))

    def bind(
        self, function: Callable[..., Any], raw: str, context: ToolContext
    ) -> Callable[[], Any]:
        contexts = dict.fromkeys(self._context_parameters, context)
        return partial(function, **self.arguments(raw) | contexts | self._presets)


class GivenSignature:
    """A schema from elsewhere. The function checks the arguments itself."""

    description = ""

    def __init__(self, schema: dict[str, Any], presets: Mapping[str, Any]) -> None:
        self._presets = dict(presets)
        self.schema: dict[str, Any] = {"type": "object", **json.loads(json.dumps(schema))}
        properties = self.schema.get("properties", {}).items()
        self.schema["properties"] = {name: each for name, each in properties if name not in presets}
        if "required" in self.schema:
            self.schema["required"] = [n for n in self.schema["required"] if n not in presets]

    def arguments(self, raw: str) -> dict[str, Any]:
        """With the schema's defaults, which rules must see though the function applies them."""
        defaults = {
            name: each["default"]
            for name, each in self.schema["properties"].items()
            if isinstance(each, dict) and "default" in each
        }
        return defaults | {k: v for k, v in json.loads(raw).items() if k not in self._presets}

    def bind(
        self, function: Callable[..., Any], raw: str, context: ToolContext
    ) -> Callable[[], Any]:
        return partial(function, json.loads(raw) | self._presets, context)


def without_presets(function: Any) -> tuple[Any, set[str]]:
    """The function inside any `partial`, and the keywords that these fix."""
    presets: set[str] = set()
    while isinstance(function, partial):
        presets |= function.keywords.keys()
        function = function.func
    return function, presets


def _is_context(hint: Any) -> bool:
    return (get_origin(hint) or hint) in (Context, ToolContext)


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
