"""What a model is told of a tool, and what the tool then receives."""

import dataclasses
import datetime
import enum
import functools
import json
import math
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from perdure.actors.agent.model import ToolSchema
from perdure.actors.agent.signature import ToolContext
from perdure.actors.agent.tools import tool
from perdure.actors.errors import ConfigurationError
from tests.agent.calling import context


def properties(function):
    return tool(function, name="it").schema.parameters["properties"]


def run(function, /, **arguments):
    return tool(function, name="it")._bind(json.dumps(arguments), context())()


def google(city: str, days: int = 1):
    """The weather.

    Only for cities.

    Args:
        city: Where.
        days: How far ahead.

    Returns:
        A forecast.
    """


def numpy(city: str, days: int = 1):
    """The weather.

    Only for cities.

    Parameters
    ----------
    city : str
        Where.
    days : int
        How far ahead.
    """


def sphinx(city: str, days: int = 1):
    """The weather.

    Only for cities.

    :param city: Where.
    :param days: How far ahead.
    :returns: A forecast.
    """


@pytest.mark.parametrize("function", [google, numpy, sphinx])
def test_the_signature_gives_the_schema_and_the_docstring_the_descriptions(function):
    assert tool(function).schema == ToolSchema(
        function.__name__,
        "The weather.\n\nOnly for cities.",
        {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Where."},
                "days": {"type": "integer", "description": "How far ahead.", "default": 1},
            },
            "required": ["city"],
            "additionalProperties": False,
        },
    )


def test_a_function_needs_neither_types_nor_a_docstring():
    def echo(anything):
        return anything

    assert (tool(echo).schema.description, properties(echo)) == ("", {"anything": {}})
    assert run(echo, anything=[1, None]) == [1, None]


def test_a_docstring_that_no_style_fits_is_passed_on_as_it_is():
    def odd():
        """Draws a box.

        :: :
        """

    assert tool(odd).schema.description == "Draws a box.\n\n:: :"


def test_the_decorator_can_name_and_describe_and_leaves_the_function_callable():
    @tool(name="sum", description="Adds.", idempotent=True)
    def add(a: int, b: int):
        """Not this."""
        return a + b

    assert (add.schema.name, add.schema.description, add.idempotent) == ("sum", "Adds.", True)
    assert add(1, b=2) == 3


def test_a_plain_function_is_not_idempotent_and_an_external_one_is():
    assert not tool(google).idempotent
    assert tool(google, external=True).idempotent


def test_a_renamed_tool_keeps_its_other_options():
    first = tool(google, description="Mine.", external=True, isolated=True)

    renamed = tool(first, name="forecast")

    assert renamed.schema == dataclasses.replace(first.schema, name="forecast")
    assert (renamed.idempotent, renamed.external, renamed.isolated) == (True, True, True)


def test_a_field_works_as_a_default_and_in_annotated_and_wins_over_the_docstring():
    def search(
        query: Annotated[str, Field(min_length=2, description="Own.")],
        page: int = Field(gt=0),
        limit: int = Field(10, le=50, description="Own too."),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
    ):
        """Search.

        Args:
            query: From the docstring.
            page: From the docstring.
            limit: From the docstring.
        """
        return page, limit, tags

    assert properties(search) == {
        "query": {"type": "string", "minLength": 2, "description": "Own."},
        "page": {"type": "integer", "exclusiveMinimum": 0, "description": "From the docstring."},
        "limit": {"type": "integer", "maximum": 50, "default": 10, "description": "Own too."},
        "tags": {"type": "array", "items": {"type": "string"}},
    }
    assert tool(search).schema.parameters["required"] == ["query", "page"]
    assert run(search, query="ab", page=1) == (1, 10, [])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("default", [math.inf, [math.nan], object()], ids=["inf", "nan", "object"])
def test_a_default_that_json_cannot_hold_applies_but_is_not_shown(default):
    def search(within=default):
        return within

    json.dumps(properties(search), allow_nan=False)
    assert repr(run(search)) == repr(default)


class Unit(enum.Enum):
    CELSIUS = "C"
    FAHRENHEIT = "F"


class Place(BaseModel):
    title: str
    inside: "Place | None" = None


@dataclasses.dataclass
class Span:
    start: datetime.date
    days: int = 1


def test_arguments_arrive_as_the_types_that_the_signature_names():
    def forecast(unit: Unit, place: Place, span: Span, *, detail: Literal["low", "high"] = "low"):
        return unit, place, span, detail

    definitions = tool(forecast).schema.parameters["$defs"]
    assert definitions["Unit"]["enum"] == ["C", "F"]
    assert list(definitions["Place"]["properties"]) == ["title", "inside"]
    assert definitions["Span"]["required"] == ["start"]

    assert run(forecast, unit="C", place={"title": "Oslo"}, span={"start": "2030-01-02"}) == (
        Unit.CELSIUS,
        Place(title="Oslo"),
        Span(datetime.date(2030, 1, 2)),
        "low",
    )


@pytest.mark.filterwarnings("error")
def test_a_parameter_may_have_any_name():
    def odd(json, copy, schema, model_config, model_dump, _id, title, field_1, self, größe):
        return [json, copy, schema, model_config, model_dump, _id, title, field_1, self, größe]

    names = ["json", "copy", "schema", "model_config", "model_dump", "_id", "title", "field_1"]
    names += ["self", "größe"]

    assert list(properties(odd)) == names
    assert run(odd, **{name: name for name in names}) == names


@pytest.mark.parametrize("hint", [ToolContext, ToolContext | None, "ToolContext"], ids=str)
def test_the_context_is_filled_in_and_hidden(hint):
    def charge(amount: int, context: hint):
        return context.idempotency_key

    assert list(properties(charge)) == ["amount"]
    assert run(charge, amount=1) == "log:c1"


def test_what_a_partial_fixes_is_hidden_and_cannot_be_overridden():
    def query(database, text: str, api_key: str):
        """Ask the database."""
        return database, text, api_key

    fixed = tool(functools.partial(query, "main", api_key="secret"))

    assert (fixed.name, fixed.schema.description) == ("query", "Ask the database.")
    assert properties(fixed) == {"text": {"type": "string"}}
    assert run(fixed, text="hi") == ("main", "hi", "secret")
    assert run(fixed, text="hi", api_key="the model's") == ("main", "hi", "secret")


class Shop:
    """A shop."""

    def __init__(self, stock):
        self.stock = stock

    def __call__(self, unit: "Unit"):
        """Convert."""
        return unit

    def count(self, extra: int):
        """Count."""
        return self.stock + extra

    @tool(idempotent=True)
    def recount(self, extra: int):
        """Count."""
        return self.stock + extra


@pytest.mark.parametrize("method", ["count", "recount"])
def test_a_method_is_a_tool_of_its_object(method):
    bound = tool(getattr(Shop(stock=3), method))

    assert (bound.name, bound.schema.description) == (method, "Count.")
    assert bound.idempotent == (method == "recount")
    assert properties(bound) == {"extra": {"type": "integer"}}
    assert run(bound, extra=1) == 4


def test_a_callable_object_is_described_by_its_call_method():
    assert tool(Shop(0), name="convert").schema.description == "Convert."
    assert run(Shop(0), unit="C") is Unit.CELSIUS


def test_a_class_is_described_by_its_constructor():
    assert run(Span, start="2030-01-02") == Span(datetime.date(2030, 1, 2))


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Timed:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


@pytest.mark.parametrize("decorator", [logged, functools.cache, Timed])
def test_a_decorated_function_keeps_its_schema(decorator):
    assert tool(decorator(google)).schema == tool(google).schema


def star_arguments(*cities): ...
def star_keywords(**options): ...
def positional(city, /): ...
def opaque(shop: Shop): ...
def undefined(place: "Nowhere"): ...  # noqa: F821


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (star_arguments, r"star_arguments .*\*cities cannot be passed by name"),
        (star_keywords, r"star_keywords .*\*\*options cannot be passed by name"),
        (positional, "positional .*city cannot be passed by name"),
        (opaque, "(?s)opaque .*Shop.*types pydantic can read from JSON"),
        (undefined, "undefined .*'Nowhere' is not defined"),
        (generator, "generator is a generator.*ToolContext"),
        (async_generator, "async_generator is a generator"),
        (lambda: None, r"Name it with tool\(function, name=...\)"),
        (Shop(0), r"Name it with tool\(function, name=...\)"),
        ("weather", "'weather' cannot be a tool"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_what_cannot_be_a_tool_is_refused_with_the_reason(function, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        tool(function)


@pytest.mark.parametrize("name", ["two words", "größe", "x" * 65, "line\n", 5])
def test_a_name_that_providers_would_refuse_is_refused_at_once(name):
    with pytest.raises(ConfigurationError, match="1 to 64 ASCII"):
        tool(google, name=name)
