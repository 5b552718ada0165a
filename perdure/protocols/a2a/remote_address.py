"""Where a remote agent is and what to show it, in a form that can travel to an actor."""

import copy
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import urlsplit

from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import is_http_url

if TYPE_CHECKING:
    from a2a.types import AgentCard

Card: TypeAlias = "str | AgentCard | Mapping[str, Any]"
Resolver: TypeAlias = "Callable[[], Card | Awaitable[Card]]"

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")


@dataclass(frozen=True)
class Address:
    card: "str | dict[str, Any] | Resolver"
    headers: dict[str, str] = field(repr=False)


def plain_card(card: object) -> str | dict[str, Any]:
    """A URL, or a card's JSON."""
    if isinstance(card, str):
        return _checked_url(card)
    if isinstance(card, Mapping):
        return copy.deepcopy(dict(card))
    from a2a.types import AgentCard
    from google.protobuf.json_format import MessageToDict

    if not isinstance(card, AgentCard):
        raise ConfigurationError(
            "A remote agent is given as a URL, an AgentCard, a card's JSON, or a function that "
            f"returns one of them, and not as {type(card).__name__}."
        )
    return dict(MessageToDict(card))


def checked_headers(headers: object) -> dict[str, str]:
    # No message quotes a header: a token may be on either side of it.
    if not isinstance(headers, Mapping) or not all(
        isinstance(text, str) and pattern.fullmatch(text)
        for pair in headers.items()
        for pattern, text in zip((_HEADER_NAME, _HEADER_VALUE), pair, strict=True)
    ):
        raise ConfigurationError(
            "headers maps names to values, each one line of ASCII with no space at its ends."
        )
    return dict(headers)


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.hostname}:{parts.port or (80, 443)[parts.scheme == 'https']}"


def _checked_url(url: str) -> str:
    if not is_http_url(url):
        raise ConfigurationError("A remote agent's URL is like https://host:port/path.")
    parts = urlsplit(url := url.strip())
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ConfigurationError(
            "A remote agent's URL has no user, query or fragment. Put a token in headers=."
        )
    return url
