"""Agents that Markdown files declare."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Bundle, Capability
from perdure.actors.agent.delegation import tool_name
from perdure.actors.errors import ConfigurationError, InputError
from perdure.actors.text import problems
from perdure.harness import front_matter

MOST = 32  # each is a process


class _Declaration(BaseModel):
    description: str = Field(min_length=1)
    model: str = "inherit"
    tools: str | list[str] | None = None
    max_iterations: int = Field(10, validation_alias=AliasChoices("max_iterations", "maxiters"))


def declared(paths: Sequence[Path], parent: Agent, parts: Sequence[Capability]) -> Capability:
    """The parent's tools for calling them. `parts` have the tools that they may be given."""
    if len(paths) > MOST:
        raise ConfigurationError(f"{paths[0].parent} declares more than {MOST} sub-agents.")
    tools = []
    for path in paths:
        try:
            child = _agent(path, parent, parts)
        except ValidationError as error:
            raise ConfigurationError(f"{path} has wrong front matter: {problems(error)}.") from None
        except (ConfigurationError, InputError) as error:
            raise ConfigurationError(f"{path} cannot be a sub-agent. {error}") from None
        tools.append(child.as_tool(name=tool_name("call_", path.stem)))
    return Capability("subagents", tools=tools)


def _agent(path: Path, parent: Agent, parts: Sequence[Capability]) -> Agent:
    fields, body = front_matter.read(path)
    given = _Declaration.model_validate({str(key).lower(): each for key, each in fields.items()})
    offered = {each.name: each for part in parts for each in Bundle(part).tools}
    names = list(offered) if given.tools is None else list(_names(given.tools))
    if strays := [name for name in names if name not in offered]:
        raise ConfigurationError(f"It has no tool {strays[0]}. There are: {', '.join(offered)}.")
    inherits = given.model.strip().lower() == "inherit"
    return Agent(
        f"{parent.name}.{path.stem.lower()}",
        model=parent.model if inherits else given.model,
        fallback=parent.fallback if inherits else (),
        options=parent.options if inherits else None,
        instructions=body.strip(),
        description=given.description,
        tools=[offered[name] for name in dict.fromkeys(names)],
        permissions=parent.permissions,
        max_iterations=given.max_iterations,
    )


def _names(tools: str | list[str]) -> Iterator[str]:
    listed = tools.replace(",", " ").split() if isinstance(tools, str) else tools
    return (name.lower() for name in listed)
