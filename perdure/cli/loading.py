"""From the APP on a command line to its agents."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from perdure.actors.agent.agent import Agent, pick_agent
from perdure.actors.agent.delegation import with_descendants
from perdure.actors.agent.planning import Plan
from perdure.actors.errors import ConfigurationError
from perdure.declarative import load
from perdure.declarative.modules import failure, is_missing, load_file, load_module

DEMO = "demo"

_YAML = (".yaml", ".yml")


def load_agents(app: str | None, model: str | None = None) -> list[Agent]:
    """APP's agents in order, or the demo agent. `model` replaces their models.

    Call it outside any event loop, because APP's own code may start one.
    """
    if app is None:
        return [Agent(DEMO, model=DEMO if model is None else model)]
    agents = load(app) if app.lower().endswith(_YAML) else _agents_in_python(app)
    if model is not None:
        for agent in with_descendants(agents):
            if not isinstance(agent.model, Plan):
                agent.model = model
    return agents


def _agents_in_python(app: str) -> list[Agent]:
    found = (value for value in globals_of(app, "APP").values() if isinstance(value, Agent))
    if not (agents := list(dict.fromkeys(found))):
        raise ConfigurationError(
            f"{app} defines no agent. Assign one at module level, outside any function and "
            "any __main__ block: helper = Agent(...)."
        )
    return agents


def chosen(agents: list[Agent], names: Sequence[str]) -> list[Agent]:
    """Those that `--agent` names, in its order, or else all. The first is the default."""
    if names:
        return [pick_agent(agents, name) for name in dict.fromkeys(names)]
    # Python has a sub-agent defined before its caller.
    if callers := [each for each in agents[1:] if agents[0] in with_descendants([each])]:
        first, caller = agents[0].name, callers[-1].name
        print(
            f"{first} is the default agent. For its caller, pass --agent {caller}", file=sys.stderr
        )
    return agents


def globals_of(app: str, role: str) -> Mapping[str, Any]:
    """`role` is what the command's help calls it."""
    is_file = app.endswith(".py") or os.sep in app
    if is_file and not os.path.isfile(app):  # noqa: PTH113 (Path's raises for some bad names)
        raise ConfigurationError(f"There is no file {app}. {_forms(role)}")
    if not is_file and not all(part.isidentifier() for part in app.split(".")):
        raise _no_module(app, role)
    try:
        return load_file(Path(app).resolve()) if is_file else load_module(app, Path.cwd())
    except (Exception, SystemExit) as error:
        if not is_file and is_missing(app, error):
            raise _no_module(app, role) from None
        raise ConfigurationError(failure(error, app)) from None


def _no_module(app: str, role: str) -> ConfigurationError:
    return ConfigurationError(f"There is no module {app!r}. {_forms(role)}")


def _forms(role: str) -> str:
    files = "a .py or .yaml file," if role == "APP" else "a .py file"
    return f"{role} is {files} or a module's name."
