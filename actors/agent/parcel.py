"""Carrying an agent from the driver to its actor. This never touches the store."""

import contextlib
import inspect
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from perdure.actors.agent.definition import Definition
from perdure.actors.errors import ConfigurationError
from perdure.actors.settings import Needs
from perdure.actors.text import describe_error

_loading = threading.Event()


class _OpensRuntimeError(ConfigurationError):
    pass


class Parcel(NamedTuple):
    """A pickled definition, and the surroundings that its code expects."""

    name: str
    pickled: bytes
    import_path: list[str]
    folder: str
    environment: dict[str, str]
    needs: Needs

    def __repr__(self) -> str:
        return f"<Parcel {self.name}>"  # the fields hold keys


def pack(definition: Definition) -> Parcel:
    with _unfinished_modules_by_value():
        pickled = _pickled(definition)
    # Ray gives each worker variables of its own, which the driver's must not replace.
    environment = {name: value for name, value in os.environ.items() if name[:4] != "RAY_"}
    import_path = [str(Path(entry).absolute()) for entry in sys.path]
    needs = Needs(definition.agent.replicas, definition.agent._ray_options)
    return Parcel(definition.name, pickled, import_path, str(Path.cwd()), environment, needs)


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
            "locks and files in the agent's deps function, or in the function that uses them."
        ) from None
    return pickled


def unpack(parcel: Parcel, runtime_env: Mapping[str, Any] | None = None) -> Definition:
    """Tools then find the modules, relative paths and variables that they had in the driver."""
    own = runtime_env or parcel.needs.ray_options.get("runtime_env") or {}
    # What a tool or its agent asked Ray for comes first.
    paths = [*sys.path, *parcel.import_path] if own else [*parcel.import_path, *sys.path]
    sys.path[:] = dict.fromkeys(paths)
    assigned = {
        name: each for name, each in os.environ.items() if name.endswith("_VISIBLE_DEVICES")
    }
    os.environ.update(parcel.environment | assigned | own.get("env_vars", {}))
    if Path(parcel.folder).is_dir() and "working_dir" not in own:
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
    agent = definition.agent
    bundles = list(agent._bundle.all())
    parts: list[tuple[str, object]] = [
        *((f"its capability {each.name}", each.capability) for each in bundles[:0:-1]),
        *((f"its tool {each.name}", each) for each in agent.tools),
        *((f"its hook {each.name}", each) for bundle in bundles for each in bundle.hooks),
        *((f"its {name}", getattr(agent, name)) for name in ("instructions", "deps", "output")),
        ("its model", definition.models),
    ]
    for name, part in parts:
        try:
            cloudpickle.dumps(part)
        except Exception:
            return name
    return "its options"
