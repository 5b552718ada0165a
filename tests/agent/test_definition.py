"""Defining an agent, and carrying it to another process."""

import importlib
import os
import pickle
import sys
import threading

import pytest

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.parcel import pack, unpack
from perdure.actors.agent.tools import tool
from perdure.actors.errors import ConfigurationError
from tests.agent.calling import context, define

LOCK = threading.Lock()


@tool(idempotent=True)
def guarded(amount: int):
    with LOCK:
        return amount


class Silent:
    async def stream(self, request):
        yield ""


@pytest.fixture
def surroundings(monkeypatch, tmp_path):
    """Undoes what `unpack` does to this process."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["a", "Help desk 2.0", "助手", "x" * 64])
def test_a_name_may_be_in_any_script(name):
    assert Agent(name, model="demo").name == name


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        *[({"name": bad}, "needs a name") for bad in ("", " a", "a/b", "a\n", "x" * 65, None)],
        ({"model": None}, "needs a model"),
        ({"model": Silent}, "needs a model"),
        ({"model": print}, "needs a model"),
        ({"instructions": ["Be brief."]}, "instructions as a string"),
        ({"max_iterations": 0}, "max_iterations of at least 1"),
        ({"max_iterations": 2.5}, "max_iterations of at least 1"),
        ({"tools": [guarded, guarded.function]}, "2 tools named guarded"),
        ({"tools": guarded}, "tools as a list"),
        ({"tools": "guarded"}, "tools as a list"),
        ({"tools": None}, "tools as a list"),
        ({"tools": [None]}, "None cannot be a tool"),
    ],
)
def test_a_wrong_definition_is_refused_at_once(options, complaint):
    with pytest.raises(ConfigurationError, match=complaint) as raised:
        Agent(**{"name": "helper", "model": "demo"} | options)

    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_the_advice_for_two_tools_of_one_name_works():
    agent = Agent("helper", model=Silent(), tools=[guarded, tool(guarded, name="other")])

    assert [each.name for each in agent.tools] == ["guarded", "other"]


def test_an_importable_tool_travels_by_name_and_leaves_its_globals_behind(surroundings):
    assert unpack(pack(define(guarded))).agent.tools[0] is guarded


def test_a_closure_travels_with_its_options(surroundings):
    rate = 3

    @tool(idempotent=True, isolated=True)
    def convert(amount: int):
        return amount * rate

    arrived = unpack(pack(define(convert))).agent.tools[0]

    assert (arrived.schema, arrived.idempotent, arrived.isolated) == (convert.schema, True, True)
    assert arrived._bind('{"amount": 2}', context())() == 6


def test_a_scripts_tool_works_in_a_process_that_lacks_the_script(scripts):
    scripts.run("""
        from __future__ import annotations
        import dataclasses, enum, pathlib, typing
        import cloudpickle, pydantic
        from perdure.actors.agent.tools import tool

        class Unit(enum.Enum):
            CELSIUS = "C"

        @dataclasses.dataclass
        class Query:
            unit: Unit
            tags: list[typing.Literal["rain"]] = dataclasses.field(default_factory=list)

        class Place(pydantic.BaseModel):
            inside: Place | None = None

        @tool
        def forecast(query: Query, place: Place, days: int = pydantic.Field(2, gt=0)):
            return query.unit is Unit.CELSIUS, query.tags, isinstance(place.inside, Place), days

        pathlib.Path("tool").write_bytes(cloudpickle.dumps(forecast))
    """)

    output = scripts.run("""
        import pathlib, pickle
        forecast = pickle.loads(pathlib.Path("tool").read_bytes())
        print(forecast._bind('{"query": {"unit": "C"}, "place": {"inside": {}}}', None)())
    """)

    assert output == "(True, [], True, 2)\n"


def test_the_part_that_cannot_travel_is_named():
    lock, model = threading.Lock(), Silent()
    model.connection = lock

    def locked():
        return lock

    with pytest.raises(ConfigurationError, match=r"'helper' .* its tool locked .*pickle"):
        pack(define(guarded, locked))
    with pytest.raises(ConfigurationError, match=r"'helper' .* its model .*pickle"):
        pack(define(guarded, model=model))


def test_a_module_that_the_worker_lacks_is_named(surroundings, monkeypatch):
    parcel = pack(define(guarded))
    monkeypatch.setitem(sys.modules, __name__, None)

    with pytest.raises(ConfigurationError, match=f"'helper' cannot be loaded .*{__name__}"):
        unpack(parcel)


def test_tools_find_the_drivers_surroundings_but_keep_the_workers_ray(surroundings, tmp_path):
    sys.path.insert(0, "plugins")
    os.environ.update(SHOP_KEY="secret", RAY_JOB_ID="the driver's")
    parcel = pack(define())
    del sys.path[0], os.environ["SHOP_KEY"]
    os.environ["RAY_JOB_ID"] = "the worker's"
    os.chdir(tmp_path.parent)

    unpack(parcel)

    assert (os.environ["SHOP_KEY"], os.environ["RAY_JOB_ID"]) == ("secret", "the worker's")
    assert sys.path[0] == str(tmp_path / "plugins")
    assert tmp_path.samefile(".")
    assert "secret" not in repr(parcel)


def test_a_tool_goes_by_name_from_any_module_that_can_be_imported(tmp_path, monkeypatch):
    (tmp_path / "my-tools.py").write_text("from perdure import tool\n@tool\ndef ping(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    ping = importlib.import_module("my-tools").ping

    assert pickle.loads(pickle.dumps(ping)) is ping
