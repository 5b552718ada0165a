"""Tools in a module whose annotations are all strings."""

from __future__ import annotations

import functools
from datetime import date
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from perdure.actors.agent.signature import ToolContext
from perdure.actors.agent.tools import tool
from perdure.actors.effects import Returned
from tests.agent.calling import call

if TYPE_CHECKING:
    from sqlite3 import Connection, Row


def book(day: date, seats: Annotated[int, Field(gt=0)], context: ToolContext) -> str:
    return f"{seats} in {day.year} for {context.user}"


async def test_annotations_are_resolved_in_the_functions_module():
    properties = tool(book).schema.parameters["properties"]

    assert properties == {
        "day": {"type": "string", "format": "date"},
        "seats": {"type": "integer", "exclusiveMinimum": 0},
    }
    assert await call(book, day="2030-01-02", seats=2) == Returned("success", "2 in 2030 for alice")


def test_so_they_are_under_a_decorator_from_another_module():
    assert tool(functools.cache(book)).schema == tool(book).schema


def test_types_that_the_model_never_sees_need_not_exist_at_run_time():
    def rows(day: date, connection: Connection) -> list[Row]: ...

    fixed = tool(functools.partial(rows, connection=None))

    assert list(fixed.schema.parameters["properties"]) == ["day"]
