"""OpenAI's Chat Completions, and the many servers that speak it, on the official SDK."""

import os
import re
from base64 import b64encode
from collections.abc import AsyncIterator
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from perdure.actors.agent.model import ModelRequest, ToolCallChunk
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import describe_error, excerpt
from perdure.models.openai_stream import ModelServiceError, Reply
from perdure.projections.messages import Message, Usage

if TYPE_CHECKING:
    from openai import AsyncOpenAI

ERROR_CHARS = 2000

_OPENAI_URL = "https://api.openai.com/v1"
_NO_KEY = "none"  # the SDK insists on one, even for a server that does not


class OpenAIModel:
    """What `openai:NAME` stands for.

    Args:
        name: The model's name at the service.
        base_url: By default `OPENAI_BASE_URL`, or else OpenAI's own.
        api_key: By default `OPENAI_API_KEY`. With a `base_url` it may be left out.
    """

    def __init__(
        self, name: str, *, base_url: str | None = None, api_key: str | None = None
    ) -> None:
        self.name = name
        base_url = (base_url or os.environ.get("OPENAI_BASE_URL", "")).strip()
        self._base_url = base_url or _OPENAI_URL
        self._api_key = (api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
        if not self._api_key and not base_url:
            raise ConfigurationError(
                f"The model openai:{name} needs a key. Set OPENAI_API_KEY, "
                "or set OPENAI_BASE_URL to a server that needs none."
            )
        # The HTTP client's own complaints about these two would quote them.
        if not re.fullmatch(r"[ -~]*", self._api_key):
            raise ConfigurationError(
                f"The key for openai:{name} holds a line break or a character outside ASCII. "
                "Check OPENAI_API_KEY."
            )
        if not _is_http_url(self._base_url):
            raise ConfigurationError(
                f"The base URL for openai:{name} is not valid. Set OPENAI_BASE_URL to one like "
                "http://127.0.0.1:8080/v1, with any password in it percent-encoded."
            )

    @cached_property
    def _client(self) -> "AsyncOpenAI":
        from openai import AsyncOpenAI  # takes most of a second, so only where it is used

        return AsyncOpenAI(base_url=self._base_url, api_key=self._api_key or _NO_KEY)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_client"}

    async def stream(self, request: ModelRequest) -> AsyncIterator[str | ToolCallChunk | Usage]:
        reply = Reply()
        try:
            async with await self._client.chat.completions.create(**self._body(request)) as chunks:
                async for chunk in chunks:
                    for piece in reply.read(chunk):
                        yield piece
            reply.check_complete()
        except Exception as error:
            raise ModelServiceError(self._explain(error)) from None

    def _body(self, request: ModelRequest) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self.name,
            "messages": [_wire_message(message) for message in request.messages],
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.tools:  # an empty list is refused
            body["tools"] = [{"type": "function", "function": vars(t)} for t in request.tools]
        return body

    def _explain(self, error: Exception) -> str:
        url = urlsplit(self._base_url)
        text = str(error) if isinstance(error, ModelServiceError) else describe_error(error)
        if error.__cause__:  # the SDK itself says no more than "Connection error."
            text += f" ({describe_error(error.__cause__)})"
        # Servers quote the credentials that they refuse.
        secrets = [self._api_key]
        if url.username or url.password:
            login = unquote(f"{url.username}:{url.password or ''}")
            secret = url.password or url.username or ""
            secrets += [b64encode(login.encode()).decode(), secret, unquote(secret)]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            # A placeholder such as "x" must not eat the letters of other words.
            pattern = (
                re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            )
            text = re.sub(pattern, "[secret]", text)
        return f"{url.netloc.rpartition('@')[2]}: {excerpt(text, ERROR_CHARS)}"


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def _wire_message(message: Message) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.role == "tool":
        wire["tool_call_id"] = message.tool_results[0].id
    if calls := message.tool_calls:
        wire["content"] = message.text or None
        wire["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                # Servers parse the history's calls, and refuse a request that holds a broken one.
                "function": {
                    "name": re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed",
                    "arguments": call.arguments if call.content is None else "{}",
                },
            }
            for call in calls
        ]
    return wire
