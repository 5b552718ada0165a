"""Messages and their content blocks."""

from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import to_json

from perdure.eventstore.events import Data

Role = Literal["system", "user", "assistant", "tool"]
ResultState = Literal["success", "error", "denied", "cancelled", "unknown"]
InputKind = Literal["submit", "steer", "inject"]

INPUT_KIND = "chat_input_kind"
"""The metadata key that marks a steered or injected message."""


class Usage(Data):
    """Tokens, as the model's provider counted them."""

    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
        )


class Text(Data):
    type: Literal["text"] = "text"
    text: str


class ToolUse(Data):
    """A call that the model asks for."""

    type: Literal["tool_use"] = "tool_use"
    id: str
    name: str
    input: dict[str, Any] = Field(default_factory=dict)
    content: str | None = None
    """The raw argument text: present while it streams, and if it is not a JSON object."""

    @property
    def arguments(self) -> str:
        """The arguments as text, whether or not they are complete and valid."""
        return to_json(self.input).decode() if self.content is None else self.content


class ToolResult(Data):
    type: Literal["tool_result"] = "tool_result"
    id: str
    name: str
    output: tuple[Text, ...]
    state: ResultState

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.output)


Block = Annotated[Text | ToolUse | ToolResult, Field(discriminator="type")]


class Content(Data):
    """Views of a sequence of blocks."""

    content: tuple[Block, ...]

    @property
    def text(self) -> str:
        """The text, or the output of a tool."""
        return "".join([block.text for block in self.content if block.type != "tool_use"])

    @property
    def tool_calls(self) -> list[ToolUse]:
        return [block for block in self.content if block.type == "tool_use"]

    @property
    def tool_results(self) -> list[ToolResult]:
        return [block for block in self.content if block.type == "tool_result"]


class Message(Content):
    id: str
    role: Role
    name: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict, exclude_if=lambda value: not value)
    timestamp: int = 0
    """Milliseconds since the epoch."""
    usage: Usage | None = None
