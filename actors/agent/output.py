"""Structured output: a type, as a tool that the model answers with and a check on its answer."""

import json
import re
from collections.abc import Callable
from datetime import datetime, time, timedelta
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from perdure.actors.agent.model import ToolSchema
from perdure.actors.arguments import is_within, json_rule, parse_arguments
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import describe_error, excerpt, problems

OUTPUT_TOOL = "generate_response"
REMINDER = f"Give your final answer by calling {OUTPUT_TOOL}."

_FENCE = re.compile(r"\A```\w*\s(.*)```\Z", re.DOTALL)


class Output:
    def __init__(self, schema: dict[str, Any], check: Callable[[str], object]) -> None:
        self.schema = schema
        self._check = check
        definitions = {name: each for name, each in schema.items() if name == "$defs"}
        root = {name: each for name, each in schema.items() if name != "$defs"}
        if list(root) == ["$ref"]:  # a recursive model
            root = definitions["$defs"][root["$ref"].rpartition("/")[2]]
        # A tool's arguments are an object, so any other value travels inside one.
        self._wrapped = root.get("type") != "object"
        if self._wrapped:
            root = {"type": "object", "properties": {"value": root}, "required": ["value"]}
        self.tool = ToolSchema(OUTPUT_TOOL, "Give the final answer.", root | definitions)

    @classmethod
    def of_type(cls, kind: Any) -> "Output":
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = from_json(to_json(adapter.json_schema(), inf_nan_mode="null"))
        except Exception as error:
            raise ConfigurationError(
                f"{kind!r:.80} cannot be an output ({describe_error(error):.200}). "
                "Use a pydantic model, or another type that pydantic reads from JSON."
            ) from None
        return cls(schema, adapter.validate_json)

    @classmethod
    def of_schema(cls, schema: dict[str, Any]) -> "Output":
        """For a type that only the caller has."""
        import jsonschema  # slow to import, and few agents need it
        import referencing

        formats = jsonschema.FormatChecker()
        for name, kind in {"date-time": datetime, "time": time, "duration": timedelta}.items():
            formats.checks(name, ValidationError)(_format_check(kind))
        # With a registry of its own, it fetches no reference from the network.
        validator = jsonschema.Draft202012Validator(
            schema, format_checker=formats, registry=referencing.Registry()
        )

        def check(text: str) -> None:
            if error := jsonschema.exceptions.best_match(validator.iter_errors(json.loads(text))):
                raise ValueError(f"{error.json_path}: {error.message}")

        return cls(schema, check)

    def from_arguments(self, raw: str) -> str:
        """The value's JSON. Raises `ValueError`, whose message is for the model."""
        if (arguments := parse_arguments(raw)) is None:
            raise ValueError(f"The arguments must be {json_rule()}.")
        if self._wrapped and "value" not in arguments:
            raise ValueError("The answer belongs in the argument `value`.")
        return self.from_text(to_json(arguments["value"] if self._wrapped else arguments).decode())

    def from_text(self, text: str) -> str:
        """The same, for a model that wrote the value as its reply."""
        try:
            value = from_json(_FENCE.sub(r"\1", text.strip()), allow_inf_nan=False)
        except ValueError:
            raise ValueError("That is not in the form that is needed.") from None
        if not is_within(value):
            raise ValueError("The answer is nested too deeply.")
        try:
            self._check(text := to_json(value, inf_nan_mode="null").decode())
        except ValueError as error:
            found = problems(error) if isinstance(error, ValidationError) else str(error)
            raise ValueError(f"The answer is not valid: {excerpt(found, 2000)}.") from None
        return text


def _format_check(kind: type) -> Callable[[object], bool]:
    def check(value: object) -> bool:
        return not isinstance(value, str) or TypeAdapter(kind).validate_strings(value) is not None

    return check
