"""Agents, hubs and workflows from a YAML file. `docs/yaml.md` is the manual."""

import os

from perdure.actors.agent.agent import Agent

__all__ = ["load"]


def load(path: str | os.PathLike[str]) -> list[Agent]:
    """The agents that the file serves. A `Runtime` that is given them registers the others too.

    It imports the modules that the file names.

    Raises:
        ConfigurationError: With the file and the line.
    """
    # The command line uses `modules` for Python files too, which need no PyYAML.
    from perdure.declarative.building import served
    from perdure.declarative.document import read

    return served(read(os.fspath(path)))
