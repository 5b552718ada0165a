"""Messages in the format of Anthropic's Messages API."""

from collections.abc import Iterable, Sequence
from typing import Any

from perdure.models.context import IMAGE_TYPES, placeholder
from perdure.projections.media import Base64Source, Image, UrlSource
from perdure.projections.messages import (
    Block,
    Message,
    Text,
    Thinking,
    ToolResult,
    ToolUse,
)

Wire = dict[str, Any]


def wire_messages(messages: Sequence[Message]) -> tuple[list[Wire], list[Wire]]:
    """The blocks of the system prompt, and the turns."""
    system: list[Wire] = []
    turns: list[Wire] = []
    for message in messages:
        blocks = _blocks(message.content)
        role = "assistant" if message.role == "assistant" else "user"
        if message.role == "system":
            system += _blocks([Text(text=message.text)])
        elif turns and turns[-1]["role"] == role:  # all results of a reply go in one turn
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return system, turns


def mark_for_cache(preamble: list[Wire], turns: list[Wire], last: Message) -> None:
    """Marks the end of what all sessions share, of this request, and of the one before it.

    A mark finds an entry only 20 blocks back, which a reply with many calls can exceed.
    """
    asked = [turn["content"] for turn in turns if turn["role"] == "user"]
    if asked and last.input_kind == "hint":  # the next request may lack it
        asked[-1] = asked[-1][:-1]
    for blocks in filter(None, [preamble, *asked[-2:]]):
        blocks[-1]["cache_control"] = {"type": "ephemeral"}


def opened_without_thinking(messages: Sequence[Message]) -> bool:
    """Whether calls are being answered, and the reply that began them holds no thinking."""
    first = None
    for message in reversed(messages):
        if message.role == "assistant":
            if not message.tool_calls:
                break
            first = message
    return first is not None and not isinstance(first.content[0], Thinking)


def _blocks(blocks: Iterable[Block]) -> list[Wire]:
    # Blank text is refused.
    return [_block(each) for each in blocks if not isinstance(each, Text) or each.text.strip()]


def _block(block: Block) -> Wire:
    match block:
        case Text():
            return {"type": "text", "text": block.text}
        case Thinking(provider_data={"redacted": data}):
            return {"type": "redacted_thinking", "data": data}
        case Thinking():
            signature = (block.provider_data or {}).get("signature", "")
            return {"type": "thinking", "thinking": block.thinking, "signature": signature}
        case ToolUse():
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        case ToolResult():
            return {
                "type": "tool_result",
                "tool_use_id": block.id,
                "content": _blocks(block.output) or [{"type": "text", "text": "(no output)"}],
                "is_error": block.state != "success",
            }
        case Image(source=UrlSource(url=url)):
            return {"type": "image", "source": {"type": "url", "url": url}}
        case Image(source=Base64Source(media_type=kind, data=data)) if kind in IMAGE_TYPES:
            return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
        case _:
            return {"type": "text", "text": placeholder(block)}
