"""Refusing bad arguments in the caller's process, before anything is sent or stored."""

import os
from collections.abc import Sequence

from perdure.actors import limits
from perdure.actors.errors import ConfigurationError, InputError
from perdure.actors.media import chars_of, detach
from perdure.actors.settings import ONE_OFF
from perdure.actors.text import as_text, storable
from perdure.eventstore.codec import Codec
from perdure.eventstore.opening import DEFAULT_STORE, MEMORY
from perdure.projections.events import MediaStored
from perdure.projections.media import Audio, Image, StoredSource, Video
from perdure.projections.messages import Part, Text

Input = str | Part | Sequence[str | Part]
STORE_VARIABLE = "PERDURE_STORE"


def checked_store(store: object, codec: object) -> str:
    """Its path or URL. For None, the one that the environment names, or else the default."""
    if not isinstance(store, str | os.PathLike | None):
        raise ConfigurationError(f"store is a file's path or a URL such as {MEMORY}.")
    if not isinstance(codec, Codec | None):
        raise ConfigurationError("codec is a Codec, such as Encryption(key).")
    return os.environ.get(STORE_VARIABLE) or DEFAULT_STORE if store is None else os.fspath(store)


def checked_id(value: object, what: str) -> str:
    if not isinstance(value, str) or not value.strip() or len(value) > limits.ID_CHARS:
        raise InputError(
            f"A {what} must be a string of 1 to {limits.ID_CHARS} characters and not blank; "
            f"got {value!r:.60}."
        )
    # Replacing such characters would make two ids one.
    if "\0" in value or storable(value) != value:
        raise InputError(f"A {what} cannot hold NUL or a lone surrogate; got {value!r:.60}.")
    return storable(value)


def checked_session_id(value: object) -> str:
    if (id := checked_id(value, "session id")).startswith(ONE_OFF):
        raise InputError(
            f"Session ids that start with {ONE_OFF!r} are reserved for one-off calls, and are "
            "erased at each start. Choose another id."
        )
    return id


def checked_text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"The {what} must be a string, not {type(value).__name__}.")
    if not value.strip():
        raise InputError(f"The {what} is blank. Write something in it.")
    return _within_limit(storable(value), what)


def checked_message(value: object) -> tuple[tuple[Part, ...], tuple[MediaStored, ...]]:
    """A message's blocks as they are stored, and the data behind them."""
    if isinstance(value, str):
        return (Text(text=checked_text(value, "message")),), ()
    parts: list[Part] = []
    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, str | Text):
            text = each if isinstance(each, str) else each.text
            parts += [Text(text=storable(text))] if text.strip() else []
        elif not isinstance(each, Image | Audio | Video):
            raise InputError(
                "The message must be a string, or a list of strings and Image, Audio or Video "
                f"blocks, not {type(each).__name__}."
            )
        elif isinstance(each.source, StoredSource):
            raise InputError("Send the data of a stored block, which session.media(id) gives.")
        else:
            parts.append(each)
    if not parts or len(parts) > limits.PARTS:
        raise InputError(f"A message has 1 to {limits.PARTS:,} parts that are not blank.")
    _check_size(chars_of(parts), "message")
    return detach(parts)


def checked_result(value: object, what: str) -> str:
    """Something that stands in for a tool's return value, and is converted like one."""
    return _within_limit(as_text(value), what)


def checked_count(value: object, what: str, least: int, most: int = 2**62) -> int:
    if type(value) is not int or not least <= value <= most:
        bounds = f"at least {least}" if most == 2**62 else f"from {least} to {most:,}"
        raise InputError(f"{what} must be a whole number, {bounds}; got {value!r:.60}.")
    return value


def checked_timeout(value: object) -> float | None:
    if value is not None and not (isinstance(value, int | float) and value >= 0):
        raise InputError(f"A timeout is a number of seconds from 0, or None; got {value!r:.60}.")
    return value


def _within_limit(text: str, what: str) -> str:
    _check_size(len(text), what)
    return text


def _check_size(chars: int, what: str) -> None:
    if chars > (most := limits.in_force().message_chars):
        raise InputError(
            f"The {what} has {chars:,} characters, and the limit is {most:,} (message_chars). "
            "Send it in parts, or let a tool read it."
        )
