"""An agent's definition."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from perdure.actors.agent.model import Model
from perdure.actors.agent.tools import Tool
from perdure.actors.errors import ConfigurationError

_NAME = re.compile(r"\w([\w .-]{0,62}\w)?")


class Agent:
    """A model with instructions and tools. Defining one starts nothing.

    Args:
        name: Stored with each session. An agent of the same name takes them over.
        model: A `Model`, or a name such as `demo` or `openai:gpt-4.1-mini`.
        instructions: The system prompt. It is not stored, so a change applies to old sessions too.
        tools: Functions, plain or made with `tool`. A plain one counts as not idempotent.
        max_iterations: Model calls in a turn, after which one more, without tools, sums up.
    """

    def __init__(
        self,
        name: str,
        *,
        model: Model | str,
        instructions: str = "",
        tools: Iterable[Callable[..., Any]] = (),
        max_iterations: int = 10,
    ) -> None:
        if isinstance(tools, str) or not isinstance(tools, Iterable):
            raise ConfigurationError(f"The agent {name!r} needs its tools as a list of functions.")
        self.name = name
        self.model = model
        self.instructions = instructions
        self.tools = tuple(each if isinstance(each, Tool) else Tool(each) for each in tools)
        self.max_iterations = max_iterations
        if problem := self._problem():
            raise ConfigurationError(f"The agent {name!r} {problem}.")

    def _problem(self) -> str | None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            return "needs a name of 1 to 64 letters, digits or _, with space, . or - only inside"
        if not isinstance(self.model, str | Model) or isinstance(self.model, type):
            return "needs a model: a name such as 'demo', or an object with a stream() method"
        if not isinstance(self.instructions, str):
            return "needs its instructions as a string"
        if not isinstance(self.max_iterations, int) or self.max_iterations < 1:
            return "needs max_iterations of at least 1"
        for name, count in Counter(each.name for each in self.tools).items():
            if count > 1:
                return f"has {count} tools named {name}. Rename one with tool(function, name=...)"
        return None

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"
