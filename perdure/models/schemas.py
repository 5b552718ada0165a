"""Tools' schemas, in forms that providers take. One that is refused fails the whole request.

Only what the model sees changes. Arguments are still checked against the tool's own schema.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from perdure.actors.agent.model import ToolSchema

Schema = dict[str, Any]

MOST_INLINED = 1000  # for one tool, since references to references multiply

_BRANCHES = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = (*_BRANCHES, "enum", "not")
_DEFINITIONS = ("$defs", "definitions")
# The keywords that hold schemas. Others, such as `default`, hold data that may look like one.
_NAMED = ("properties", "patternProperties", *_DEFINITIONS)
_UNNAMED = (*_BRANCHES, "items", "prefixItems", "additionalProperties", "not", "if", "then", "else")


def portable(tool: ToolSchema) -> ToolSchema:
    """With a plain object at the root, as OpenAI and Anthropic demand, and `items` in arrays."""
    schema = _with_items(tool.parameters)
    root = {key: each for key, each in schema.items() if key not in _NOT_AT_ROOT}
    root.setdefault("properties", {})
    if not (rules := {key: schema[key] for key in _NOT_AT_ROOT if key in schema}):
        return replace(tool, parameters=root)
    forms: dict[str, list[Any]] = {}
    for name, form in _branch_properties(schema, schema, set()):
        forms.setdefault(name, []).append(form)
    root["properties"] = {name: _any_of(each) for name, each in forms.items()} | root["properties"]
    note = f"The arguments must also match: {json.dumps(rules, ensure_ascii=False)}"
    return ToolSchema(tool.name, f"{tool.description}\n\n{note}".lstrip(), root)


def inlined(root: Schema) -> Schema:
    """With each reference replaced by its target, except where that would never end."""
    room, kept = MOST_INLINED, False

    def expand(schema: Schema, within: tuple[str, ...]) -> Schema:
        nonlocal room, kept
        own = _with_children(schema, lambda each: expand(each, within))
        if (reference := own.get("$ref")) is None:
            return own
        if reference in within or not room or (target := _target(root, reference)) is None:
            kept = True
            return own
        room -= 1
        del own["$ref"]
        return expand(target, (*within, reference)) | own

    body = expand({key: each for key, each in root.items() if key not in _DEFINITIONS}, ("#",))
    return body | {key: root[key] for key in _DEFINITIONS if kept and key in root}


def _with_items(schema: Schema) -> Schema:
    """OpenAI refuses an array without them, which is how pydantic writes a tuple."""
    schema = _with_children(schema, _with_items)
    kind, places = schema.get("type"), schema.get("prefixItems")
    if "items" not in schema and "array" in (kind if isinstance(kind, list) else [kind]):
        is_tuple = isinstance(places, list) and schema.get("maxItems") == len(places)
        schema["items"] = _any_of(places) if is_tuple and places else {}
    return schema


def _with_children(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    def changed(child: Any) -> Any:
        if isinstance(child, list):
            return list(map(changed, child))
        return change(child) if isinstance(child, dict) else child

    result = dict(schema)
    for key, value in schema.items():
        if key in _UNNAMED:
            result[key] = changed(value)
        elif key in _NAMED and isinstance(value, dict):
            result[key] = {name: changed(each) for name, each in value.items()}
    return result


def _branch_properties(root: Schema, schema: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    if isinstance(properties := schema.get("properties"), dict):
        yield from properties.items()
    yield from _branch_properties(root, _target(root, schema.get("$ref")), seen)
    for key in _BRANCHES:
        if isinstance(branches := schema.get(key), list):
            for branch in branches:
                yield from _branch_properties(root, branch, seen)


def _any_of(forms: list[Any]) -> Any:
    distinct = [each for at, each in enumerate(forms) if each not in forms[:at]]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _target(root: Schema, reference: object) -> Schema | None:
    if not (isinstance(reference, str) and reference.startswith("#/")):
        return None
    found: Any = root
    for step in unquote(reference).split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        found = found.get(name) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else None
