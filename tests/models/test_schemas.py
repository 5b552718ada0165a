"""Tools' schemas are sent in forms that providers take."""

import copy
import json
from enum import Enum

import pytest
from pydantic import BaseModel

from perdure import ToolSchema
from perdure.models import AnthropicModel, GeminiModel, OllamaModel, OpenAIModel
from tests.models.asking import CITY, sent

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


class Size(Enum):
    SMALL = "s"


class Parcel(BaseModel):
    size: Size


class Order(BaseModel):
    parcel: Parcel | None


class Folder(BaseModel):
    size: Size
    folders: list["Folder"]


class Disk(BaseModel):
    top: Folder


async def shown(server, kind, schema):
    """The description and the schema that the provider is sent."""
    tool = ToolSchema("act", "Acts.", copy.deepcopy(schema))
    [wire] = (await sent(server, kind("small"), tools=[tool]))["tools"]
    assert tool.parameters == schema
    wire = wire.get("function", wire)
    return wire["description"], wire.get("parameters") or wire["input_schema"]


@pytest.mark.parametrize("kind", [OpenAIModel, AnthropicModel])
async def test_alternatives_at_the_root_become_one_object(server, kind):
    by_link = {"properties": {"link": TEXT, "size": TEXT}, "required": ["link"]}
    by_id = {"properties": {"id": NUMBER, "size": NUMBER}, "allOf": [{"$ref": "#/$defs/ById"}]}
    rules = {"oneOf": [by_link, {"$ref": "#/$defs/ById"}], "not": {"required": ["link", "id"]}}
    root = CITY | {"$defs": {"ById": by_id}}

    description, schema = await shown(server, kind, root | rules)

    merged = {"link": TEXT, "size": {"anyOf": [TEXT, NUMBER]}, "id": NUMBER, "city": TEXT}
    assert schema == root | {"properties": merged}
    assert description == f"Acts.\n\nThe arguments must also match: {json.dumps(rules)}"


async def test_arrays_have_items_and_the_root_has_properties(server):
    class Trip(BaseModel):
        stops: list[tuple[float, float]]

    _, schema = await shown(server, OpenAIModel, Trip.model_json_schema())
    assert schema["properties"]["stops"]["items"]["items"] == NUMBER

    bare = {"type": ["array", "null"], "default": {"type": "array"}}
    _, schema = await shown(server, OpenAIModel, {"type": "object", "additionalProperties": bare})
    assert (schema["properties"], schema["additionalProperties"]) == ({}, bare | {"items": {}})


@pytest.mark.parametrize("kind", [GeminiModel, OllamaModel])
async def test_references_are_written_out(server, kind):
    _, schema = await shown(server, kind, Order.model_json_schema())
    assert schema["properties"]["parcel"]["anyOf"][0]["properties"]["size"]["enum"] == ["s"]
    assert "$" not in json.dumps(schema)

    _, schema = await shown(server, kind, Disk.model_json_schema())
    top = schema["properties"]["top"]["properties"]
    assert (top["size"]["enum"], top["folders"]["items"]) == (["s"], {"$ref": "#/$defs/Folder"})
    assert "Folder" in schema["$defs"]


async def test_references_that_multiply_are_not_all_written_out(server):
    levels = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    root = {"type": "object", "properties": {"deep": {"$ref": "#/$defs/0"}}, "$defs": levels}

    _, schema = await shown(server, OllamaModel, root)

    assert len(json.dumps(schema)) < 100_000
