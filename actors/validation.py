"""Checks of the settings that anything is given when it is defined."""

import math
import os
import re
from importlib.metadata import version
from importlib.util import find_spec
from urllib.parse import urlsplit

from perdure.actors.errors import ConfigurationError


def is_installed(*packages: str, version_1_of: str | None = None) -> bool:
    """It imports none. A user's module or folder of the same name does not count.

    `version_1_of` names a distribution of which another library may have brought an older release.
    """
    try:
        specs = map(find_spec, packages)
        if not all(spec and spec.origin and spec.submodule_search_locations for spec in specs):
            return False
        return version_1_of is None or version(version_1_of).startswith("1.")
    except (ImportError, ValueError):  # the latter for a loaded module that has no spec
        return False


def require(what: str, extra: str, *packages: str, version_1_of: str | None = None) -> None:
    if not is_installed(*packages, version_1_of=version_1_of):
        raise ConfigurationError(f"{what} needs more packages. Run: pip install 'perdure[{extra}]'")


def whole(value: int, name: str, least: int, most: int | None = None) -> int:
    if type(value) is not int or value < least or (most is not None and value > most):
        bounds = f"{least:,}" if most is None else f"{least:,} to {most:,}"
        raise ConfigurationError(f"{name} is a whole number from {bounds}, not {value!r:.60}.")
    return value


def check_counts(least: int, **counts: int) -> None:
    for name, count in counts.items():
        whole(count, name, least)


def number(value: float, name: str, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        raise ConfigurationError(f"{name} is a number from {least} to {most}, not {value!r:.60}.")
    return value


def check_seconds(value: object, what: str) -> float | None:
    """None for never."""
    if value is None or value == math.inf:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e10:
        raise ConfigurationError(f"{what} is a number of seconds above 0, not {value!r:.60}.")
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


def is_http_url(value: object) -> bool:
    try:
        parts = urlsplit(value.strip() if isinstance(value, str) else "")
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def url(value: str, name: str, example: str) -> str:
    """The message leaves the value out, since it may hold a password."""
    if is_http_url(value):
        return value.strip().rstrip("/")
    raise ConfigurationError(f"{name} is not a valid address. Give one like {example}.")
