"""Carrying an agent from the driver to its actor. This never touches the store."""

import contextlib
import inspect
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from perdure.actors.agent.model import Model
from perdure.actors.agent.tools import Tool
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import describe_error

_loading = threading.Event()


class _OpensRuntimeError(ConfigurationError):
    pass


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
    with _unfinished_modules_by_value():
        pickled = _pickled(definition)
    # Ray gives each worker variables of its own, which the driver's must not replace.
    environment = {name: value for name, value in os.environ.items() if name[:4] != "RAY_"}
    import_path = [str(Path(entry).absolute()) for entry in sys.path]
    return Parcel(definition.name, pickled, import_path, str(Path.cwd()), environment)


@contextlib.contextmanager
def _unfinished_modules_by_value() -> Iterator[None]:
    """A module that opens the runtime while it is imported travels as a script does.

    By name, pickle would wait for that import to end, and the actor would open a runtime too.
    """
    registered = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as restore:
        for name, module in sys.modules.copy().items():
            spec: Any = inspect.getattr_static(module, "__spec__", None)  # wakes no lazy module
            if (
                getattr(spec, "_initializing", False)
                and spec.name == name
                and name not in registered
            ):
                cloudpickle.register_pickle_by_value(module)
                restore.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _pickled(definition: Definition) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(definition)
    except Exception as error:
        raise ConfigurationError(
            f"The agent {definition.name!r} cannot be sent to Ray, because of "
            f"{_unpicklable_part(definition)} ({describe_error(error)}). Create connections, "
            "locks and files inside the function that uses them, or in a module that it imports."
        ) from None
    return pickled


def unpack(parcel: Parcel) -> Definition:
    """Tools then find the modules, relative paths and variables that they had in the driver."""
    sys.path[:] = dict.fromkeys([*parcel.import_path, *sys.path])
    os.environ.update(parcel.environment)
    if Path(parcel.folder).is_dir():
        os.chdir(parcel.folder)
    _loading.set()
    try:
        definition: Definition = pickle.loads(parcel.pickled)
    except _OpensRuntimeError as error:
        frames = traceback.extract_tb(error.__traceback__)
        file = next((each.filename for each in frames[::-1] if each.name == "<module>"), "a module")
        raise ConfigurationError(
            f"The agent {parcel.name!r} needs {file}, which opens a Runtime whenever it is "
            "imported. Open it under `if __name__ == '__main__':` or in a function, or move the "
            "agent's tools and model to a module of their own."
        ) from None
    except (Exception, SystemExit) as error:
        raise ConfigurationError(
            f"The agent {parcel.name!r} cannot be loaded in a Ray worker "
            f"({describe_error(error)}). The modules that it uses must be importable there."
        ) from None
    finally:
        _loading.clear()
    return definition


def refuse_while_loading() -> None:
    """A runtime opened now would register the agent again, whose new actor would do the same."""
    if _loading.is_set():
        raise _OpensRuntimeError("A Runtime cannot be opened while an agent is being loaded.")


def dies_loading(agent: str) -> ConfigurationError:
    return ConfigurationError(
        f"The process of agent {agent!r} keeps dying while it imports the agent's modules. "
        "Fix that, and open a Runtime with the agent again."
    )


def _unpicklable_part(definition: Definition) -> str:
    for name, each in definition.tools.items():
        try:
            cloudpickle.dumps(each)
        except Exception:
            return f"its tool {name}"
    return "its model"
