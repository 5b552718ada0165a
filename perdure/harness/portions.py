"""For compaction and memory: showing a model a conversation in portions, and failing visibly."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from perdure.actors import limits
from perdure.actors.agent.context import Context
from perdure.actors.agent.model import ModelError, is_overflow
from perdure.actors.text import describe_error, excerpt
from perdure.harness.documents import tokens_in
from perdure.projections.messages import Message

PORTION_TOKENS = 24_000
LEAST_TOKENS = 200
TOOL_CHARS = 4000  # of a call's arguments, and of its result
MEDIA_TOKENS = 1500
SECONDS = limits.HOOK_SECONDS - 30

logger = logging.getLogger("perdure")


def is_summary(first: Message) -> bool:
    """No other hint can be a context's first message."""
    return first.input_kind == "hint"


def size_of(message: Message) -> int:
    texts = [message.text, message.thinking, *(call.input_json for call in message.tool_calls)]
    return 4 + sum(map(tokens_in, texts)) + MEDIA_TOKENS * len(message.media)


@asynccontextmanager
async def optional(context: Context, otherwise: str) -> AsyncIterator[None]:
    """Work without which the turn can go on, and which a later step takes up again."""
    try:
        async with asyncio.timeout(SECONDS):
            yield
    except Exception as error:
        logger.warning("%s: %s", otherwise, describe_error(error))
        context.show(f"{otherwise}. {describe_error(error)}", warning=True)


async def in_portions(
    messages: Sequence[Message], ask: Callable[[str, Message, int], Awaitable[None]]
) -> None:
    """Gives `ask` each portion's text, last message and room, which shrinks on an overflow."""
    room, start = PORTION_TOKENS, 0
    while start < len(messages):
        lines: list[str] = []
        used = 0
        for message in messages[start:]:
            size = tokens_in(line := _as_line(message, room))
            if lines and used + size > room:
                break
            lines.append(line)
            used += size
        try:
            await ask("\n".join(lines), messages[start + len(lines) - 1], room)
            start += len(lines)
        except ModelError as error:
            room = less_room(error, room, used)


def less_room(error: ModelError, room: int, used: int) -> int:
    """The tokens to try next. Raises the error if fewer cannot help."""
    if not is_overflow(error) or room <= LEAST_TOKENS:
        raise error
    return max(min(room, used) // 2, LEAST_TOKENS)


def _as_line(message: Message, room: int) -> str:
    """As JSON, so that no text can pass for another speaker's. A character may be a whole token."""
    brief = min(room, TOOL_CHARS)
    calls = "; ".join(
        f"{call.name} {excerpt(call.input_json, brief)}" for call in message.tool_calls
    )
    line = {
        "role": message.role,
        "text": excerpt(message.text, brief if message.role == "tool" else room),
        "calls": excerpt(calls, room),
        "media": [each.type for each in message.media],
    }
    return json.dumps({key: value for key, value in line.items() if value}, ensure_ascii=False)
