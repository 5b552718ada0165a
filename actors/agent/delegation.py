"""Tools whose calls a child session does."""

import hashlib
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn, Unpack

from perdure.actors.agent.tools import RAY_OPTIONS, Tool, ToolOptions
from perdure.actors.errors import ConfigurationError
from perdure.projections.family import Delegate

if TYPE_CHECKING:
    from perdure.actors.agent.agent import Agent

NAME_CHARS = 64
_OF_A_FUNCTION = {"parameters", "presets", "external", "timeout", "execution", "isolated", "paths"}


def call_agent(message: str, session_id: str | None = None) -> NoReturn:
    """Only the signature counts.

    Args:
        message: What to ask. The agent sees nothing else of this conversation.
        session_id: From an earlier result, to go on with that session. Omit it to start anew.
    """
    raise ConfigurationError("A session runs this tool. To call the agent yourself, use a Runtime.")


class AgentTool(Tool[..., Any]):
    def __init__(self, agent: "Agent", delegate: Delegate, **options: Unpack[ToolOptions]) -> None:
        if delegate.continuable and (unfit := options.keys() & {*_OF_A_FUNCTION, *RAY_OPTIONS}):
            raise ConfigurationError(
                f"An agent as a tool has no option {min(unfit)}. Set limits on that agent."
            )
        super().__init__(call_agent, **options)
        self._delegate = delegate
        self._agent: Agent | None = agent

    def __getstate__(self) -> dict[str, Any]:
        # The child has an actor of its own, whose modules the parent's need not have.
        return vars(self) | {"_agent": None}


def tool_name(prefix: str, name: str) -> str:
    """Names that differ in more than their case give different ones."""
    wanted = f"{prefix}{name.lower()}"
    plain = re.sub(r"[^a-z0-9_-]", "_", wanted)
    if plain == wanted.replace(" ", "_") and len(plain) <= NAME_CHARS:
        return plain
    suffix = f"_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return plain[: NAME_CHARS - len(suffix)] + suffix


def with_descendants(agents: Iterable["Agent"]) -> list["Agent"]:
    """These first, and then all that they call."""
    found = dict.fromkeys(agents)
    for agent in (queue := list(found)):
        for each in agent.tools:
            if isinstance(each, AgentTool) and each._agent and each._agent not in found:
                found[each._agent] = None
                queue.append(each._agent)
    return queue
