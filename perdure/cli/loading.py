"""From the APP on a command line to its agents."""

import importlib
import importlib.util
import os
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import perdure
from perdure.actors.agent.agent import Agent
from perdure.actors.agent.delegation import with_descendants
from perdure.actors.agent.planning import Plan
from perdure.actors.errors import ConfigurationError, InputError
from perdure.actors.text import describe_error
from perdure.eventstore.errors import PerdureError

DEMO = "demo"

_SCRIPT_NAME = "__perdure_app__"  # not `__main__`, whose block is for running the file itself


def load_agents(app: str | None, model: str | None = None) -> list[Agent]:
    """APP's module-level agents in order, or the demo agent. `model` replaces their models.

    Call it outside any event loop, because APP's own code may start one.
    """
    if app is None:
        return [Agent(DEMO, model=DEMO if model is None else model)]
    found = (value for value in globals_of(app, "APP").values() if isinstance(value, Agent))
    if not (agents := list(dict.fromkeys(found))):
        raise ConfigurationError(
            f"{app} defines no agent. Assign one at module level, outside any function and "
            "any __main__ block: helper = Agent(...)."
        )
    if model is not None:
        for agent in with_descendants(agents):
            if not isinstance(agent.model, Plan):
                agent.model = model
    return agents


def pick_agent(agents: Sequence[Agent], name: str | None) -> Agent:
    for agent in agents:
        if name in (None, agent.name):
            return agent
    known = ", ".join(agent.name for agent in agents)
    raise InputError(f"There is no agent named {name!r}. Choose from: {known}.")


def globals_of(app: str, role: str) -> Mapping[str, Any]:
    """`role` is what the command's help calls it."""
    is_file = app.endswith(".py") or os.sep in app
    if is_file and not os.path.isfile(app):  # noqa: PTH113 (Path's raises for some bad names)
        raise ConfigurationError(
            f"There is no file {app}. {role} is a .py file or a module's name."
        )
    if not is_file and not all(part.isidentifier() for part in app.split(".")):
        raise _no_module(app, role)
    try:
        return _load_file(Path(app).resolve()) if is_file else _load_module(app, Path.cwd())
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if not is_file and missing and f"{app}.".startswith(f"{missing}."):
            raise _no_module(app, role) from None
        what = str(error) if isinstance(error, PerdureError) else describe_error(error)
        if isinstance(error, SyntaxError):
            what = f"{type(error).__name__}: {error.msg}"
        raise ConfigurationError(f"{_users_line(error) or app}: {what}") from None


def _no_module(app: str, role: str) -> ConfigurationError:
    return ConfigurationError(
        f"There is no module {app!r}. {role} is a .py file or a module's name."
    )


def _load_module(name: str, folder: Path) -> Mapping[str, Any]:
    # Workers are given this process's import path, so they find the module and its siblings too.
    sys.path.insert(0, str(folder))
    return vars(importlib.import_module(name))


def _load_file(path: Path) -> Mapping[str, Any]:
    """Imported where its name allows, since its tools may then use globals that do not pickle."""
    taken = _names_another_module(path)
    if path.suffix == ".py" and path.stem.isidentifier() and not taken:
        return _load_module(path.stem, path.parent)
    # An `email.py` at the front of the path would hide the real one from everybody.
    sys.path.insert(len(sys.path) if taken else 0, str(path.parent))
    # No module is left behind, so its functions travel by value, as a script's do.
    return runpy.run_path(str(path), run_name=_SCRIPT_NAME)


def _names_another_module(path: Path) -> bool:
    if not path.stem.isidentifier():
        return False
    if path.stem in sys.modules or (path.with_suffix("") / "__init__.py").exists():
        return True
    spec = importlib.util.find_spec(path.stem)
    return bool(spec and spec.origin and Path(spec.origin).resolve() != path)


def _users_line(error: BaseException) -> str | None:
    """The innermost place that is neither in Python, nor in an installed package, nor in ours."""
    places = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    ours = str(Path(perdure.__file__).parent)
    libraries = [ours, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))]
    for file, line in reversed(places):
        path = Path(file)
        if path.is_absolute() and not any(map(path.is_relative_to, libraries)):
            shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            return f"{shown}, line {line}"
    return None
