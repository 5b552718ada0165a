"""Where a server is and how to talk to it. No message shows a value, since any may be a key."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from perdure.actors.errors import ConfigurationError
from perdure.actors.secrecy import Secrets
from perdure.actors.validation import is_http_url
from perdure.mcp.questions import Answerer

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_TOKEN_IN_PATH_CHARS = 16


@dataclass(frozen=True, repr=False)
class Command:
    program: str
    args: list[str]
    env: dict[str, str]
    cwd: str | None

    def named_values(self) -> Iterator[tuple[str, str]]:
        yield from self.env.items()


@dataclass(frozen=True, repr=False)
class Address:
    url: str
    headers: dict[str, str]
    sse: bool

    def named_values(self) -> Iterator[tuple[str, str]]:
        parts = urlsplit(self.url)
        yield from self.headers.items()
        yield from parse_qsl(parts.query)
        yield from (("", each.partition("=")[2] or each) for each in parts.query.split("&"))
        yield from (
            ("", each) for each in parts.path.split("/") if len(each) >= _TOKEN_IN_PATH_CHARS
        )
        if parts.username or parts.password:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            yield "password", unquote(parts.password or parts.username or "")
            yield "password", b64encode(login.encode()).decode()


@dataclass(frozen=True, repr=False)
class Settings:
    name: str
    target: Command | Address
    presets: list[tuple[str, str]]
    elicit: bool | Answerer
    optional: bool
    init_timeout: float | None
    protocol: str

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets([*self.target.named_values(), *self.presets])

    @property
    def title(self) -> str:
        return f"The MCP server {self.name!r}"


def target_of(
    command: Any, args: Any, env: Any, cwd: Any, url: Any, transport: Any, headers: Any, query: Any
) -> Command | Address:
    if bool(command) == bool(url):
        raise ConfigurationError("give it either a command or a url.")
    if command:
        if transport or headers or query:
            raise ConfigurationError("transport, headers and query go with a url.")
        return _command(command, args, _texts(env, "env"), cwd)
    if args or env or cwd:
        raise ConfigurationError("args, env and cwd go with a command.")
    if transport not in (None, "http", "sse"):
        raise ConfigurationError("transport is 'http' or 'sse'.")
    return Address(_url(url, _texts(query, "query")), _headers(headers), transport == "sse")


def _command(program: Any, args: Any, env: dict[str, str], cwd: Any) -> Command:
    if not isinstance(args, list | tuple) or not all(
        isinstance(each, str | os.PathLike) for each in (program, *args, cwd or "")
    ):
        raise ConfigurationError("command and cwd are strings or paths, and args a list of them.")
    return Command(os.fspath(program), [*map(os.fspath, args)], env, os.fspath(cwd or "") or None)


def _url(url: Any, query: dict[str, str]) -> str:
    if not is_http_url(url):
        raise ConfigurationError("url needs http:// or https://, a host, and no invalid port.")
    parts = urlsplit(url.strip())
    return str(
        parts._replace(query="&".join(filter(None, [parts.query, urlencode(query)]))).geturl()
    )


def _headers(given: Any) -> dict[str, str]:
    # A key that was read from a file often ends in a newline.
    headers = {name: value.strip() for name, value in _texts(given, "headers").items()}
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigurationError("a header's name has a character that HTTP does not allow.")
        if not (value.isascii() and value.isprintable()):
            raise ConfigurationError(f"the header {name} takes printable ASCII only.")
    return headers


def _texts(given: Any, what: str) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise ConfigurationError(f"{what} is a dict of strings.")
    for name, value in (given or {}).items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise ConfigurationError(f"{what}[{name!r}] is {type(value).__name__}, not a string.")
    return dict(given or {})
