"""Carrying an agent from the driver to its actor. This never touches the store."""

import os
import pickle
import sys
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from perdure.actors.agent.model import Model
from perdure.actors.agent.tools import Tool
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import describe_error


class Definition(NamedTuple):
    """An `Agent` whose model has been resolved."""

    name: str
    model: Model
    instructions: str
    tools: dict[str, Tool[..., Any]]
    max_iterations: int


class Parcel(NamedTuple):
    """A pickled definition, and the surroundings that its code expects."""

    name: str
    pickled: bytes
    import_path: list[str]
    folder: str
    environment: dict[str, str]

    def __repr__(self) -> str:
        return f"<Parcel {self.name}>"  # the fields hold keys


def pack(definition: Definition) -> Parcel:
    try:
        pickled = cloudpickle.dumps(definition)
    except Exception as error:
        raise ConfigurationError(
            f"The agent {definition.name!r} cannot be sent to Ray, because of "
            f"{_unpicklable_part(definition)} ({describe_error(error)}). Create connections, "
            "locks and files inside the function that uses them, or in a module that it imports."
        ) from None
    # Ray gives each worker variables of its own, which the driver's must not replace.
    environment = {name: value for name, value in os.environ.items() if name[:4] != "RAY_"}
    import_path = [str(Path(entry).absolute()) for entry in sys.path]
    return Parcel(definition.name, pickled, import_path, str(Path.cwd()), environment)


def unpack(parcel: Parcel) -> Definition:
    """Tools then find the modules, relative paths and variables that they had in the driver."""
    sys.path[:] = dict.fromkeys([*parcel.import_path, *sys.path])
    os.environ.update(parcel.environment)
    if Path(parcel.folder).is_dir():
        os.chdir(parcel.folder)
    try:
        definition: Definition = pickle.loads(parcel.pickled)
    except (Exception, SystemExit) as error:
        raise ConfigurationError(
            f"The agent {parcel.name!r} cannot be loaded in a Ray worker "
            f"({describe_error(error)}). The modules that it uses must be importable there."
        ) from None
    return definition


def _unpicklable_part(definition: Definition) -> str:
    for name, each in definition.tools.items():
        try:
            cloudpickle.dumps(each)
        except Exception:
            return f"its tool {name}"
    return "its model"
