"""Telling what the user and the agent said from what code added to the context."""

from collections.abc import Sequence
from itertools import zip_longest

from perdure.actors.text import excerpt
from perdure.projections.messages import RETRIEVED, Message

QUERY_CHARS = 2000
HISTORY_MESSAGES = 10
HISTORY_MESSAGE_CHARS = 500  # Bailian takes them in the URL


def said(messages: Sequence[Message]) -> list[Message]:
    """The user's messages and the agent's answers, without replies that were sent back."""
    return [
        message
        for message, following in zip_longest(messages, messages[1:])
        if message.role in ("user", "assistant")
        and not (
            RETRIEVED in message.metadata or message.tool_calls or message.input_kind == "hint"
        )
        and not (message.role == "assistant" and following and following.input_kind == "hint")
        and message.text.strip()
    ]


def query_in(new: Sequence[Message]) -> str:
    """Empty if the user has said nothing in words."""
    return "".join(excerpt(each.text, QUERY_CHARS) for each in said(new)[-1:])


def settled(messages: Sequence[Message]) -> Sequence[Message]:
    """Without the user's last ones, which a PreCall hook may just have redacted or removed."""
    ends = (at for at in range(len(messages), 0, -1) if messages[at - 1].role != "user")
    return messages[: next(ends, 0)]


def as_history(messages: Sequence[Message]) -> tuple[Message, ...]:
    latest = messages[-HISTORY_MESSAGES:]
    return tuple(each.with_text(excerpt(each.text, HISTORY_MESSAGE_CHARS)) for each in latest)
