"""The working context, put in the order and shape that every provider accepts."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from perdure.actors.agent.model import ModelChunk, ThinkingChunk, ToolCallChunk
from perdure.projections.media import Audio, Image, Video
from perdure.projections.messages import Block, Message, Part, Text, Thinking, ToolResult, ToolUse

Medium = Image | Audio | Video
IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
"""Those that providers commonly take."""

# Two keys of `provider_data`, beside the adapter's own. The first names the model that gets the
# data back. The second marks a reply that was given without any earlier thinking.
_ORIGIN = "for"
_AFRESH = "afresh"

_CONTINUE = Message(id="continue", role="user", content=(Text(text="Continue."),))


def labelled(chunk: ModelChunk, origin: str, *, afresh: bool) -> ModelChunk:
    if not (isinstance(chunk, ThinkingChunk | ToolCallChunk) and chunk.provider_data):
        return chunk
    label = {_ORIGIN: origin, _AFRESH: True} if afresh else {_ORIGIN: origin}
    return replace(chunk, provider_data={**chunk.provider_data, **label})


def prepared(messages: Sequence[Message], origin: str) -> list[Message]:
    """What `origin` is sent: no other model's data, nothing empty, and the user first and last.

    The result grows only at its end as the context does, which caches and signatures rely on.
    """
    own = list(_with_own_data(messages, origin))
    # Signatures cover all that went before them, so thinking once left out has to stay out.
    start = max((at for at, each in enumerate(own) if _is_afresh(each)), default=0)
    return _in_turns([*map(without_thinking, own[:start]), *own[start:]])


def with_content(message: Message, blocks: Iterable[Block]) -> Message:
    return message.model_copy(update={"content": tuple(blocks)})


def without_thinking(message: Message) -> Message:
    """Also without the signatures on its calls."""
    return with_content(
        message,
        (
            block.model_copy(update={"provider_data": None}) if block.type == "tool_use" else block
            for block in message.content
            if block.type != "thinking"
        ),
    )


def without_media(message: Message, unwanted: Callable[[Medium], bool]) -> Message:
    def kept(block: Block) -> Block:
        if isinstance(block, ToolResult):
            return block.model_copy(update={"output": tuple(map(kept, block.output))})
        if isinstance(block, Medium) and unwanted(block):
            return Text(text=placeholder(block))
        return block

    return with_content(message, map(kept, message.content)) if message.media else message


def placeholder(medium: Medium) -> str:
    return f"[{medium.type} left out: this model could not be given it]"


def parts(message: Message) -> list[Part]:
    return [block for block in message.content if isinstance(block, Text | Medium)]


def with_call_ids(messages: Iterable[Message], id_of: Callable[[ToolUse], str]) -> list[Message]:
    """Renames each call, and its result with it."""
    ids: dict[str, str] = {}

    def renamed(block: Block) -> Block:
        if isinstance(block, ToolUse):
            ids[block.id] = id_of(block)
        if isinstance(block, ToolUse | ToolResult):
            return block.model_copy(update={"id": ids.get(block.id, block.id)})
        return block

    return [
        with_content(each, map(renamed, each.content)) if each.role != "user" else each
        for each in messages
    ]


def _with_own_data(messages: Sequence[Message], origin: str) -> Iterator[Message]:
    taken: set[str] = set()

    def own(block: Thinking | ToolUse) -> dict[str, Any]:
        data = block.provider_data or {}
        return data if data.get(_ORIGIN) == origin else {}

    def id_of(call: ToolUse) -> str:
        # Some models depend on the shape of their own ids, and some servers repeat them.
        id: str = own(call).get("id") or call.id
        id = call.id if id in taken else id
        taken.add(id)
        return id

    def sendable(block: Block) -> Iterator[Block]:
        if isinstance(block, ToolUse):
            # Servers parse the history's calls, and refuse a request that holds a broken one.
            mended = {"name": _valid(block.name), "content": None}
            yield block.model_copy(update={**mended, "provider_data": own(block) or None})
        elif isinstance(block, ToolResult):
            yield block.model_copy(update={"name": _valid(block.name)})
        elif not isinstance(block, Thinking) or own(block):
            yield block

    for message in with_call_ids(messages, id_of):
        yield with_content(message, (each for block in message.content for each in sendable(block)))


def _valid(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def _is_afresh(message: Message) -> bool:
    blocks = (each for each in message.content if isinstance(each, Thinking | ToolUse))
    return any(_AFRESH in (each.provider_data or ()) for each in blocks)


def _in_turns(messages: Sequence[Message]) -> list[Message]:
    """Chat templates want one system message, at the start, and then alternating roles."""
    turns: list[Message] = []
    for message in filter(_says_something, messages):
        last = turns[-1].role if turns else "system"
        if message.role == "system" and last != "system":
            message = message.model_copy(update={"role": "user"})
        if message.role == "assistant" and last in ("system", "assistant"):
            turns.append(_CONTINUE)
        if turns and message.role == last and last in ("system", "user"):
            turns[-1] = joined(turns[-1], message)
        else:
            turns.append(message)
    # A closing assistant message would be taken for the start of the reply, or refused.
    if not turns or turns[-1].role in ("system", "assistant"):
        turns.append(_CONTINUE)
    return turns


def _says_something(message: Message) -> bool:
    return bool(message.text.strip() or message.tool_calls or message.tool_results or message.media)


def joined(first: Message, second: Message) -> Message:
    head, tail = list(first.content), list(second.content)
    if isinstance(end := head[-1], Text) and isinstance(start := tail[0], Text):
        head[-1], tail = Text(text=f"{end.text}\n\n{start.text}"), tail[1:]
    return with_content(first, (*head, *tail))
