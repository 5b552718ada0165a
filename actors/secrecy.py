"""Keeping keys and other settings out of messages and events. Servers quote what they refuse."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import quote, quote_plus

MASK = "***"

_SHORTEST = 4  # masking every "1" or "on" would garble a message and protect nothing
_SHORTEST_CREDENTIAL = 8
_CREDENTIAL = re.compile(
    r"auth(?!or(?!iz))|cookie|credential|key|pass|_pat$|secret|signature|token", re.IGNORECASE
)
_PASSWORD_IN_URL = re.compile(r"://[^/:@]*:([^/]+)@")
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.IGNORECASE)


class Secrets:
    def __init__(self, named_values: Iterable[tuple[str, str]]) -> None:
        given = list(named_values)
        given += [
            ("password", each) for _, value in given for each in _PASSWORD_IN_URL.findall(value)
        ]
        forms = [(name, form) for name, value in given for form in _forms(value)]
        self._all = _any_of(form for _, form in forms if len(form) >= _SHORTEST)
        self._credentials = _any_of(
            form
            for name, form in forms
            if _CREDENTIAL.search(name) and len(form) >= _SHORTEST_CREDENTIAL
        )

    def hide(self, text: str) -> str:
        return self._all.sub(MASK, text) if self._all else text

    def hide_credentials(self, text: str) -> str:
        """For results, in which a setting such as a folder's name has to stay as it is."""
        return self._credentials.sub(MASK, text) if self._credentials else text


def scrubbed(text: str, keys: Collection[str]) -> str:
    """A short key is often a placeholder such as "x", and must not eat other words' letters."""
    text = Secrets(("key", key) for key in keys).hide_credentials(text)
    short = _any_of(form for key in keys for form in _forms(key) if form)
    return re.sub(rf"(?<!\w)(?:{short.pattern})(?!\w)", MASK, text) if short else text


def _forms(value: str) -> Iterator[str]:
    for part in {value, _SCHEME.sub("", value), *map(str.strip, value.splitlines())}:
        yield from (part, json.dumps(part)[1:-1], repr(part)[1:-1])
        yield from (each(part, errors="replace") for each in (quote, quote_plus))


def _any_of(texts: Iterable[str]) -> re.Pattern[str] | None:
    longest_first = sorted(set(texts), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first))) if longest_first else None
