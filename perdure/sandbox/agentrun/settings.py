"""Where AgentRun is and with which key: checked early, and kept out of messages."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from perdure.actors.errors import ConfigurationError
from perdure.actors.secrecy import Secrets
from perdure.actors.text import storable
from perdure.actors.validation import is_http_url
from perdure.sandbox.agentrun.mounts import Layout
from perdure.sandbox.box import SandboxError

_CROCKFORD = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"


@dataclass(frozen=True)
class Settings:
    api_key: str = field(repr=False)
    base_url: str = field(repr=False)
    mcp_url: str = field(repr=False)
    account_id: str
    template: str
    idle_seconds: int
    start_timeout: int
    layout: Layout

    @property
    def secrets(self) -> Secrets:
        urls = [urlsplit(url) for url in (self.base_url, self.mcp_url)]
        queries = [pair for url in urls for pair in parse_qsl(url.query)]
        return Secrets([("key", self.api_key), *queries, *(("", u.password or "") for u in urls)])

    def error(self, words: str, answer: str = "") -> SandboxError:
        """Servers quote the keys that they refuse. Cutting comes last, or half a key might stay."""
        hide = self.secrets.hide
        return SandboxError(storable(f"{hide(words)} {hide(answer.strip())[:500]}".strip()))


def sandbox_id(key: str) -> str:
    """A hash's first 130 bits. As nothing has to be remembered, no crash orphans a sandbox."""
    bits = int.from_bytes(hashlib.sha256(key.encode()).digest())
    return "".join(_CROCKFORD[bits >> (251 - 5 * place) & 31] for place in range(26))


def setting(given: str | None, name: str, variable: str, pattern: str = r"[!-~]+") -> str:
    """The messages leave the value out, since it may be secret."""
    if not (value := given or os.environ.get(variable)):
        raise ConfigurationError(f"AgentRunSandbox needs {name}. Pass it, or set {variable}.")
    if not (isinstance(value, str) and re.fullmatch(pattern, value.strip())):
        raise ConfigurationError(f"{name} ({variable}) has a character that it cannot have.")
    return value.strip()


def checked_url(url: str, name: str) -> str:
    if is_http_url(url):
        return url.strip()
    raise ConfigurationError(f"{name} is not a valid address. Give one that starts with https://.")
