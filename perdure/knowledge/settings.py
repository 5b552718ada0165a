"""Checks of what a knowledge base or a memory is given, made when it is defined."""

import os
import re
from importlib.util import find_spec
from urllib.parse import urlsplit

from perdure.actors.errors import ConfigurationError


def require(what: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise ConfigurationError(f"{what} needs more packages. Run: pip install 'perdure[{extra}]'")


def whole(value: int, name: str, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ConfigurationError(
            f"{name} is a whole number from {least} to {most:,}, not {value!r:.60}."
        )
    return value


def number(value: float, name: str, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        raise ConfigurationError(f"{name} is a number from {least} to {most}, not {value!r:.60}.")
    return value


def flag(value: bool, name: str) -> bool:
    if not isinstance(value, bool):
        raise ConfigurationError(f"{name} is True or False, not {value!r:.60}.")
    return value


def text(value: str, name: str) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise ConfigurationError(f"{name} is a string that is not blank, not {value!r:.60}.")
    return value


def choice(value: str, name: str, *options: str) -> str:
    if not (isinstance(value, str) and value.strip().lower() in options):
        listed = " or ".join(map(repr, options))
        raise ConfigurationError(f"{name} is {listed}, not {value!r:.60}.")
    return value.strip().lower()


def credential(given: str | None, variable: str) -> str:
    """Empty if there is none. An HTTP client's own complaint about one would quote it."""
    value = given or os.environ.get(variable, "")
    if not (isinstance(value, str) and re.fullmatch(r"[ -~]*", value.strip())):
        raise ConfigurationError(
            f"A key must be one line of ASCII text. Check {variable}, or the argument for it."
        )
    return value.strip()


def url(value: str, name: str, example: str) -> str:
    """The message leaves the value out, since it may hold a password."""
    try:
        parts = urlsplit(value.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return value.strip().rstrip("/")
    except (ValueError, AttributeError):
        pass
    raise ConfigurationError(f"{name} is not a valid address. Give one like {example}.")
