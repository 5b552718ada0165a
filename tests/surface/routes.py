"""The HTTP API as lines of text: what in its OpenAPI document does not follow a version."""

import re

from perdure import Agent, AsyncRuntime
from perdure.server import create_app


def lines():
    document = create_app(AsyncRuntime([Agent("a", model="demo")])).openapi()
    for path, methods in sorted(document["paths"].items()):
        for method, operation in sorted(methods.items()):
            yield from _route(f"{method.upper()} {path}", operation)
    yield from sorted(
        {
            f"{_plain(name)}.{field}: {_value(each, field in schema.get('required', ()))}"
            for name, schema in document["components"]["schemas"].items()
            for field, each in schema.get("properties", {}).items()
        }
    )


def _route(route, operation):
    for status, response in sorted(operation["responses"].items()):
        if status.startswith("2"):
            for media, content in sorted(response.get("content", {"nothing": {}}).items()):
                yield f"{route} -> {status} {media} {_type(content.get('schema', {}))}"
    for each in sorted(operation.get("parameters", ()), key=lambda it: (it["in"], it["name"])):
        yield f"{route} {each['in']} {each['name']}: {_value(each['schema'], each.get('required'))}"
    body = operation.get("requestBody", {})
    for media, content in sorted(body.get("content", {}).items()):
        yield f"{route} body {media}: {_value(content['schema'], body.get('required'))}"


def _value(schema, required):
    facts = [_type(schema), *["required"] * bool(required)]
    if isinstance(default := schema.get("default"), str | int | float):
        facts.append(f"default {default!r}")
    facts += [f"{bound} {schema[bound]:g}" for bound in ("minimum", "maximum") if bound in schema]
    return ", ".join(facts)


def _type(schema):
    if "$ref" in schema:
        return _plain(schema["$ref"].rpartition("/")[2])
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return " | ".join(sorted({_type(each) for each in options}))
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return " | ".join(sorted(map(repr, values)))
    if "items" in schema:
        return f"[{_type(schema['items'])}]"
    return schema.get("type", "any")


def _plain(name):
    """Without what pydantic adds to tell two schemas of one name apart."""
    return re.sub(r"^.*__|-(Input|Output)$", "", name)
