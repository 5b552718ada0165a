"""One attempt at a model call: from the model's stream to fragments and a whole reply."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from perdure.actors import limits
from perdure.actors.agent import threads
from perdure.actors.agent.model import (
    AtLimit,
    Model,
    ModelError,
    ModelRequest,
    ThinkingChunk,
    ToolCallChunk,
)
from perdure.actors.arguments import json_rule, parse_arguments
from perdure.actors.effects import Fragment
from perdure.actors.text import as_text, brief, describe_error, error_detail, storable
from perdure.projections.messages import (
    FINISH_REASON,
    Block,
    Message,
    Text,
    Thinking,
    ToolUse,
    Usage,
)

_TEXT, _THINKING = Fragment(""), Fragment("", thinking=True)


@dataclass
class _Partial:
    kind: type[Block]
    shape: Fragment  # all of a fragment but its text
    fragments: list[str] = field(default_factory=list)
    provider_data: dict[str, Any] | None = None


async def stream_reply(
    model: Model,
    request: ModelRequest,
    id: str,
    emit: Callable[[Fragment, str], Awaitable[None] | None],
    seconds: float | None,
) -> Message:
    """Its blocks are in the order in which they began. No call comes of a stream that raises."""
    reply = _Reply(id)
    limit = asyncio.timeout(seconds)
    try:
        # Closing the stream is what closes the model's request.
        async with limit, aclosing(threads.iterate(model.stream, request)) as pieces:
            async for piece in pieces:
                if (grown := reply.add(piece)) and (told := emit(grown.shape, grown.fragments[-1])):
                    await told
    except TimeoutError:
        if not limit.expired():
            raise
        raise TimeoutError(f"The model gave no whole reply within {seconds:g} s.") from None
    return reply.whole()


def describe_failure(error: Exception) -> str:
    text = error_detail(error) if isinstance(error, ModelError) else describe_error(error)
    return brief(text)


class _Reply:
    def __init__(self, id: str) -> None:
        self._id = id
        self._blocks: list[_Partial] = []
        self._calls: dict[int, _Partial] = {}
        self._thoughts: dict[int, _Partial] = {}
        self._usage: Usage | None = None
        self._metadata: dict[str, str] = {}
        self._size = 0

    def add(self, piece: object) -> _Partial | None:
        """Returns the block that has a new fragment."""
        if isinstance(piece, str):
            if not piece:
                self._grow(1)
                return None
            if not self._blocks or self._blocks[-1].kind is not Text:
                self._blocks.append(_Partial(Text, _TEXT))
            return self._extend(self._blocks[-1], piece)
        if isinstance(piece, ThinkingChunk):
            thought = self._extend(self._block(self._thoughts, piece, Thinking), piece.text)
            return thought if piece.text else None
        if isinstance(piece, ToolCallChunk):
            call = self._block(self._calls, piece, ToolUse)
            # The ids are our own: providers repeat theirs, or leave them out.
            id = call.shape.call_id or f"call_{self._id}_{len(self._calls) - 1}"
            self._grow(len(piece.name))
            call.shape = Fragment("", id, storable(piece.name) or call.shape.name)
            if len(self._calls) > limits.CALLS_PER_REPLY:
                raise ValueError(f"The reply has more than {limits.CALLS_PER_REPLY} tool calls.")
            return self._extend(call, piece.arguments)
        if isinstance(piece, Usage):
            self._usage = Usage() + piece  # never a subclass, which the session cannot load
            return None
        if isinstance(piece, AtLimit):
            self._metadata[FINISH_REASON] = "length"
            return None
        raise TypeError(f"A model yields text, thinking, tool calls and Usage, not {piece!r:.80}.")

    def whole(self) -> Message:
        blocks = [_whole(each) for each in self._blocks]
        return Message(
            id=self._id,
            role="assistant",
            content=tuple(blocks),
            usage=self._usage,
            metadata=self._metadata,
        )

    def _block(
        self, known: dict[int, _Partial], piece: ThinkingChunk | ToolCallChunk, kind: type[Block]
    ) -> _Partial:
        if (block := known.get(piece.index)) is None:
            self._blocks.append(block := known.setdefault(piece.index, _Partial(kind, _THINKING)))
        if piece.provider_data is not None:
            block.provider_data = piece.provider_data
        return block

    def _extend(self, block: _Partial, text: str) -> _Partial:
        self._grow(len(text) or 1)
        block.fragments.append(storable(text))
        return block

    def _grow(self, characters: int) -> None:
        self._size += characters
        if self._size > limits.REPLY_CHARS:
            raise ValueError(f"The reply is longer than {limits.REPLY_CHARS:,} characters.")


def _whole(block: _Partial) -> Block:
    text = "".join(block.fragments)
    if block.kind is Text:
        return Text(text=text)
    data = None
    if block.provider_data and (data := parse_arguments(as_text(block.provider_data))) is None:
        raise ValueError(f"A model's provider_data must be {json_rule()}.")
    if block.kind is Thinking:
        return Thinking(thinking=text, provider_data=data)
    id, name = block.shape.call_id or "", block.shape.name
    if (arguments := parse_arguments(text)) is None:
        return ToolUse(id=id, name=name, content=text, provider_data=data)
    return ToolUse(id=id, name=name, input=arguments, provider_data=data)
