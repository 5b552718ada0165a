"""Turning whatever users, models and tools produce into text that JSON and every store accept."""

from pydantic import ValidationError
from pydantic_core import to_json

from perdure.actors.limits import BRIEF_CHARS


def storable(text: str) -> str:
    """The text, with U+FFFD for each lone surrogate, which UTF-8 cannot hold."""
    if text.isascii():
        return str.__str__(text)  # a plain copy of a subclass, which other processes may not have
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_text(value: object) -> str:
    """A string as it is; anything else as JSON, or as its `repr` where JSON has no form for it."""
    if isinstance(value, str):
        return storable(value)
    try:
        return to_json(value, bytes_mode="base64", inf_nan_mode="strings", fallback=repr).decode()
    except (ValueError, RecursionError):
        return storable(repr(value))


def excerpt(text: str, limit: int) -> str:
    """At most about `limit` characters: the start and the end, with the gap marked."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def brief(text: str) -> str:
    """For what people read beside a conversation."""
    return excerpt(storable(text), BRIEF_CHARS)


def problems(error: ValidationError) -> str:
    """What is wrong and where, without the values, which may be large or secret."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"]]))
        for each in error.errors()[:20]
    )


def error_detail(error: BaseException) -> str:
    """The exception's message, or nothing if its `__str__` is broken."""
    try:
        return storable(str(error))
    except BaseException:
        return ""


def describe_error(error: BaseException) -> str:
    name, detail = type(error).__name__, error_detail(error)
    if isinstance(error, BaseExceptionGroup):  # its own message only counts its members
        detail = "; ".join(map(describe_error, error.exceptions))
    return f"{name}: {detail}" if detail else name
