"""Messages and their content blocks."""

from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import Field
from pydantic_core import to_json

from perdure.eventstore.events import Data, new_id
from perdure.projections.media import Audio, Image, Video

Role = Literal["system", "user", "assistant", "tool"]
ResultState = Literal["success", "error", "denied", "cancelled", "unknown"]
InputKind = Literal["submit", "steer", "inject", "hint"]

INPUT_KIND = "chat_input_kind"
"""The metadata key that marks a steered or injected message, or a hint from the agent's code."""

FINISH_REASON = "finish_reason"
"""The metadata key that says `length` if a reply reached the model's limit of tokens."""

RETRIEVED = "_retrieved"
"""The metadata key of a message that holds retrieved text, which nobody has said."""

STRUCTURED_OUTPUT = "_structured_output"
"""The metadata key of a reply's validated value."""


class Usage(Data):
    """Tokens, as the model's provider counted them."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = Field(default=0, exclude_if=not_)
    """The part of the input that came from the provider's cache."""
    cache_write_tokens: int = Field(default=0, exclude_if=not_)
    """The part of the input that went into it."""
    reasoning_tokens: int = Field(default=0, exclude_if=not_)
    """The part of the output that was thinking."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        names = Usage.model_fields
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in names})


class Text(Data):
    type: Literal["text"] = "text"
    text: str


class Thinking(Data):
    """A model's reasoning. It is no part of a message's `text`."""

    type: Literal["thinking"] = "thinking"
    thinking: str
    provider_data: dict[str, Any] | None = Field(default=None, exclude_if=not_)
    """What the provider wants back with it, such as a signature."""


Part = Annotated[Text | Image | Audio | Video, Field(discriminator="type")]
"""A block that a person can send, and a tool can return."""


class ToolUse(Data):
    """A call that the model asks for."""

    type: Literal["tool_use"] = "tool_use"
    id: str
    name: str
    input: dict[str, Any] = Field(default_factory=dict)
    content: str | None = None
    """The raw argument text: present while it streams, and if it is not a JSON object."""
    provider_data: dict[str, Any] | None = Field(default=None, exclude_if=not_)

    @property
    def input_json(self) -> str:
        """The arguments as text, whether or not they are complete and valid."""
        return to_json(self.input).decode() if self.content is None else self.content


class ToolResult(Data):
    type: Literal["tool_result"] = "tool_result"
    id: str
    name: str
    output: tuple[Part, ...]
    state: ResultState

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.output if block.type == "text")


Block = Annotated[
    Text | Thinking | Image | Audio | Video | ToolUse | ToolResult, Field(discriminator="type")
]


_WITH_TEXT = (Text, ToolResult)
_MEDIA = (Image, Audio, Video)


class Content(Data):
    """Views of a sequence of blocks."""

    content: tuple[Block, ...]

    @property
    def text(self) -> str:
        """The text, or the output of a tool."""
        return "".join([each.text for each in self.content if isinstance(each, _WITH_TEXT)])

    @property
    def thinking(self) -> str:
        return "".join([block.thinking for block in self.content if block.type == "thinking"])

    @property
    def media(self) -> list[Image | Audio | Video]:
        """The images, audio and video, those in a tool's output included."""
        outputs = [part for result in self.tool_results for part in result.output]
        return [each for each in (*self.content, *outputs) if isinstance(each, _MEDIA)]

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
    metadata: dict[str, Any] = Field(default_factory=dict, exclude_if=not_)
    timestamp: int = 0
    """Milliseconds since the epoch."""
    usage: Usage | None = None

    @property
    def input_kind(self) -> InputKind | None:
        """`steer`, `inject`, or `hint` from the agent's code. None for any other message."""
        return self.metadata.get(INPUT_KIND)

    @classmethod
    def user(cls, *content: str | Part) -> Self:
        """A new message in the user's role, for a hook to add."""
        parts = tuple(Text(text=each) if isinstance(each, str) else each for each in content)
        return cls(id=new_id(), role="user", content=parts)

    def with_text(self, text: str) -> Self:
        """A copy that says this instead. Its other blocks are kept."""
        if self.role == "tool":
            result = self.tool_results[0]
            output = (Text(text=text), *(each for each in result.output if each.type != "text"))
            return self.model_copy(
                update={"content": (result.model_copy(update={"output": output}),)}
            )
        others = [block for block in self.content if block.type != "text"]
        # Providers want thinking first.
        at = next((n for n, each in enumerate(others) if each.type != "thinking"), len(others))
        return self.model_copy(update={"content": (*others[:at], Text(text=text), *others[at:])})
