"""Where a model is served and with which key: checked early, and kept out of messages."""

import os
import re
from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import is_http_url


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)
    key: str = field(repr=False)
    """Empty for a server that needs none."""

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def address(self) -> str:
        """The host and the port, without a login."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def sdk_key(self) -> str:
        """Given no key, an SDK refuses to start, or looks for one that was meant for others."""
        return self.key or "none"

    @property
    def secrets(self) -> list[str]:
        url = urlsplit(self.url)
        if not (secret := url.password or url.username):
            return [self.key]
        login = unquote(f"{url.username}:{url.password or ''}")
        return [self.key, b64encode(login.encode()).decode(), secret, unquote(secret)]


@dataclass(frozen=True)
class Service:
    """A provider's own address, and the environment variables that configure it."""

    url: str
    url_variable: str
    key_variables: tuple[str, ...]

    def endpoint(self, model: str, base_url: str | None, api_key: str | None) -> Endpoint:
        url = (base_url or os.environ.get(self.url_variable, "")).strip()
        keys = (api_key or "", *(os.environ.get(name, "") for name in self.key_variables))
        key = next(filter(None, map(str.strip, keys)), "")
        key_variables = " or ".join(self.key_variables)
        if not key and not url:
            raise ConfigurationError(
                f"The model {model} needs a key. Set {key_variables}, "
                f"or set {self.url_variable} to a server that needs none."
            )
        # The HTTP client's own complaints about these two would quote them.
        if not re.fullmatch(r"[ -~]*", key):
            raise ConfigurationError(
                f"The key for {model} holds a line break or a character outside ASCII. "
                f"Check {key_variables}."
            )
        if url and not is_http_url(url):
            raise ConfigurationError(
                f"The base URL for {model} is not valid. Set {self.url_variable} to one like "
                f"{self.url}, with any password in it percent-encoded."
            )
        return Endpoint(url or self.url, key)
