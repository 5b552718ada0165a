"""A server's questions, put to the person in a session or to the user's function."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from pydantic_core import from_json

from perdure.actors.agent import threads
from perdure.actors.agent.context import ToolContext
from perdure.actors.text import as_text

_YES_OR_NO = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}


@dataclass(frozen=True)
class Elicitation:
    """A form to fill in, or an address to visit."""

    server: str
    message: str
    schema: dict[str, Any] | None = None
    """A form's JSON Schema: an object with flat fields."""
    url: str | None = None

    @property
    def _fields(self) -> dict[str, Any]:
        return (self.schema or {}).get("properties") or {}


Answer = Mapping[str, Any] | bool | None
"""A form's values, or True, to accept. False declines, and None cancels."""
Answerer = Callable[[Elicitation, ToolContext], Answer | Awaitable[Answer]]


async def ask_function(function: Answerer, asked: Elicitation, context: ToolContext) -> Answer:
    answer = await threads.call(function, asked, context)
    if answer is None or answer is False:
        return answer
    if not (answer is True or isinstance(answer, Mapping)):
        raise TypeError("An elicit function returns a dict, True, False or None.")
    return _completed({} if answer is True else answer, asked)


async def ask_person(asked: Elicitation, context: ToolContext) -> Answer:
    """Asks again until the answer fits, since the server would only fail the call."""
    question = _wording(asked)
    complaint = ""
    while True:
        text = await context.ask(complaint + question, schema=asked.schema)
        try:
            return _read(text.strip(), asked)
        except ValueError as error:
            complaint = f"{error}\n"


def _wording(asked: Elicitation) -> str:
    """The page and the terminal show text only, so the text says what to answer."""
    lines = [f"The MCP server {asked.server!r} asks: {asked.message}"]
    if asked.url:
        lines.append(f"It wants you to open {asked.url}")
    for name, field in asked._fields.items():
        required = name in (asked.schema or {}).get("required", ()) and "default" not in field
        about = f": {field['description']}" if field.get("description") else ""
        lines.append(f"- {name} ({_kind(field)}{'' if required else ', optional'}){about}")
    wanted = {0: '"yes"', 1: "its value"}.get(len(asked._fields), "a JSON object of these")
    return "\n".join([*lines, f'Answer with {wanted}, "decline" or "cancel".'])


def _kind(field: dict[str, Any]) -> str:
    if isinstance(items := field.get("items"), dict):
        return f"a JSON list, each {_kind(items)}"
    options = [each for each in field.get("oneOf") or field.get("anyOf") or () if "const" in each]
    values = field.get("enum") or [each["const"] for each in options]
    titles = field.get("enumNames") or [each.get("title") for each in options]
    choices = [
        f"{as_text(value)} for {title}" if title else as_text(value)
        for value, title in zip_longest(values, titles[: len(values)])
    ]
    return f"one of: {'; '.join(choices)}" if choices else str(field.get("type"))


def _read(text: str, asked: Elicitation) -> Answer:
    word, fields = text.lower(), asked._fields
    if word in ("decline", "cancel"):
        return False if word == "decline" else None
    value: Any = text
    with contextlib.suppress(ValueError):
        value = from_json(text, allow_inf_nan=False)
    if isinstance(value, dict):
        return _completed(value, asked)
    if len(fields) == 1:
        [(name, field)] = fields.items()
        if field.get("type") == "boolean":
            return _completed({name: _YES_OR_NO.get(word, value)}, asked)
        if value is True or (_YES_OR_NO.get(word) and field.get("type") != "string"):
            return _completed({}, asked)  # consent, which is no value for the field
        if value is not False:
            return _completed({name: text if field.get("type") == "string" else value}, asked)
    if word not in _YES_OR_NO:
        raise ValueError("That answer was not understood.")
    return _completed({}, asked) if _YES_OR_NO[word] else False


def _completed(values: Mapping[str, Any], asked: Elicitation) -> dict[str, Any]:
    """With the defaults. Raises `ValueError`."""
    import jsonschema
    import referencing

    fields = asked._fields
    if unknown := values.keys() - fields.keys():
        raise ValueError(f"The answer does not fit: there is no field {min(unknown)!r}.")
    given = {name: field.get("default") for name, field in fields.items()} | dict(values)
    complete = {name: value for name, value in given.items() if value is not None}
    # With a registry of its own, the validator fetches no address that the schema names.
    validator = jsonschema.Draft202012Validator(asked.schema or {}, registry=referencing.Registry())
    for error in validator.iter_errors(complete):
        where = "".join(f"{each}: " for each in error.path)
        raise ValueError(f"The answer does not fit: {where}{error.message}.")
    return complete
