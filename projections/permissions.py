"""A permission rule. Those that a person gives with a verdict are stored in the log."""

from typing import Literal, Self

from pydantic import ConfigDict

from perdure.eventstore.events import Data

Behavior = Literal["allow", "deny", "ask"]


class Rule(Data):
    """Names and values are matched as shell-style patterns, such as `git *`."""

    model_config = ConfigDict(extra="forbid")  # a misspelt field would match every call

    tool_name: str
    rule_content: dict[str, str] | None = None
    """A pattern for each argument that matters. None matches every call."""
    behavior: Behavior
    source: str | None = None
    """Where it comes from, for the log."""

    @classmethod
    def allow(cls, tool_name: str, /, **arguments: str) -> Self:
        return cls(tool_name=tool_name, rule_content=arguments or None, behavior="allow")

    @classmethod
    def deny(cls, tool_name: str, /, **arguments: str) -> Self:
        return cls(tool_name=tool_name, rule_content=arguments or None, behavior="deny")

    @classmethod
    def ask(cls, tool_name: str, /, **arguments: str) -> Self:
        return cls(tool_name=tool_name, rule_content=arguments or None, behavior="ask")

    def __str__(self) -> str:
        content = ", ".join(f"{name}={each!r}" for name, each in (self.rule_content or {}).items())
        text = f"{self.behavior} {self.tool_name}" + (f"({content})" if content else "")
        return f"{text} from {self.source}" if self.source else text
