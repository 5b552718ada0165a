"""Keeping the values in a server's settings out of messages, events and logging."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from urllib.parse import quote, quote_plus

from perdure.actors.telemetry.context import add_log_ids

MASK = "***"

_SHORTEST = 4  # masking every "1" or "on" would garble a message and protect nothing
_SHORTEST_CREDENTIAL = 8
_CREDENTIAL = re.compile(
    r"auth(?!or(?!iz))|cookie|credential|key|pass|_pat$|secret|signature|token", re.IGNORECASE
)
_PASSWORD_IN_URL = re.compile(r"://[^/:@]*:([^/]+)@")
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.IGNORECASE)
_TRANSPORTS = ("mcp.client.sse", "mcp.client.stdio", "mcp.client.streamable_http")
_LOGGERS = (
    *_TRANSPORTS,
    "client",  # the SDK's session
    "mcp.shared.jsonrpc_dispatcher",
    "httpx2",
    "httpcore2.connection",
    "httpcore2.http11",
    "httpcore2.proxy",
)

logger = logging.getLogger("perdure.mcp")
logger.addFilter(add_log_ids)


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


_in_use: ContextVar[Secrets | None] = ContextVar("perdure_mcp_secrets", default=None)


def screen_logging(secrets: Secrets) -> None:
    """Covers this task and those that it starts. Others' use of the same loggers is left alone."""
    _in_use.set(secrets)
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_screen)


def _screen(record: logging.LogRecord) -> bool:
    if (secrets := _in_use.get()) is None:
        return True
    text = record.getMessage()
    if record.exc_info and (kind := record.exc_info[0]):
        # Its message may quote a part of a secret, which could not be recognised.
        text = f"{text} ({kind.__name__})"
    record.msg, record.args, record.exc_info = secrets.hide(text), (), None
    if record.name in _TRANSPORTS and record.levelno >= logging.WARNING:
        logger.info("%s", record.msg)  # the call or the turn reports it, with the server's name
        return False
    return True


def _forms(value: str) -> Iterator[str]:
    for part in {value, _SCHEME.sub("", value), *map(str.strip, value.splitlines())}:
        yield from (part, json.dumps(part)[1:-1], repr(part)[1:-1])
        yield from (each(part, errors="replace") for each in (quote, quote_plus))


def _any_of(texts: Iterable[str]) -> re.Pattern[str] | None:
    longest_first = sorted(set(texts), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first))) if longest_first else None
