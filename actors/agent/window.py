"""Which of a long conversation's messages the model is sent."""

from itertools import takewhile

from perdure.projections.messages import Message


def window_of(messages: list[Message], count: int) -> list[Message]:
    """The last messages. Nothing that is said about a request displaces the request itself."""
    kept = _last_messages(messages, count)
    end = next((at for at in range(len(messages), 0, -1) if is_request(messages[at - 1])), 0)
    # It is several messages if a PreCall hook has added some.
    request = [*takewhile(is_request, reversed(messages[max(end - count, 0) : end]))][::-1]
    if not request or request[0] in kept:
        return kept
    rest = messages[end:]
    replies = [at for at, message in enumerate(rest) if message.role == "assistant"]
    start = len(rest) - count + len(request)
    latest = replies[-1] if replies else max(min(start, len(rest) - 1), 0)
    first = next((at for at in replies if at > start), latest)
    said = [each for each in rest[:first] if each.input_kind in ("steer", "inject")]
    return [*request, *said[-1:], *rest[first:]]


def is_request(message: Message) -> bool:
    return message.role == "user" and not message.input_kind


def _last_messages(messages: list[Message], count: int) -> list[Message]:
    """Up to the last `count`, starting with a user's and parting no call from its result.

    A turn that is longer than that keeps its latest user message, and at least its latest step.
    """
    if (start := len(messages) - count) <= 0:
        return messages
    users = [at for at, message in enumerate(messages) if message.role == "user"]
    if users and users[-1] >= start:
        return messages[next(at for at in users if at >= start) :]
    replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
    first = next((at for at in replies if at > start), replies[-1])
    return [messages[at] for at in users[-1:]] + messages[first:]
