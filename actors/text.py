"""Turning whatever users, models and tools produce into text that JSON and every store accept."""

from pydantic_core import to_json


def storable(text: str) -> str:
    """The text, with U+FFFD for each lone surrogate, which UTF-8 cannot hold."""
    if text.isascii():
        return text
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


def describe_error(error: BaseException) -> str:
    try:
        detail = str(error)
    except Exception:
        detail = ""
    name = type(error).__name__
    return storable(f"{name}: {detail}" if detail else name)
