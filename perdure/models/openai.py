"""OpenAI's Chat Completions, and the many servers that speak it, on the official SDK."""

import json
import os
import re
from base64 import b64encode
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from perdure.actors.agent.model import ModelRequest, ToolCallChunk
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import describe_error, excerpt
from perdure.projections.messages import Message, Usage

if TYPE_CHECKING:
    from openai import AsyncOpenAI
    from openai.types.chat.chat_completion_chunk import ChatCompletionChunk, ChoiceDeltaToolCall

ERROR_CHARS = 2000

_OPENAI_URL = "https://api.openai.com/v1"
_NO_KEY = "none"  # the SDK insists on one, even for a server that does not
# Servers have many words for giving up ("abort", "network_error"), so list those for finishing.
_FINISHED = {"stop", "tool_calls", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token"}


class ModelServiceError(Exception):
    """The service gave no complete reply. The message is fit for the log: it holds no key."""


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
        reply = _Reply()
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


class _Reply:
    """Reads one stream. The SDK validates nothing, so a field may be absent or mistyped."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._has_text = False
        self._finish_reason = ""

    def read(self, chunk: "ChatCompletionChunk") -> Iterator[str | ToolCallChunk | Usage]:
        if str(chunk.object) == "error":  # the SDK raises only for a field of that name
            raise ModelServiceError(f"The stream reported an error: {chunk.model_extra}")
        if (usage := chunk.usage) and (usage.prompt_tokens or usage.completion_tokens):
            yield Usage(
                input_tokens=usage.prompt_tokens or 0, output_tokens=usage.completion_tokens or 0
            )
        for choice in chunk.choices or ():
            if error := getattr(choice, "error", None):
                raise ModelServiceError(f"The stream reported an error: {error}")
            if delta := choice.delta:
                if text := _text(delta.content or delta.refusal):
                    self._has_text = True
                    yield text
                yield from map(self._extend_call, delta.tool_calls or ())
            # A closing "stop" from a proxy must not hide the failure before it.
            if choice.finish_reason and self._finish_reason in ("", *_FINISHED):
                self._finish_reason = choice.finish_reason.lower()

    def check_complete(self) -> None:
        reason = self._finish_reason
        if not reason:
            raise ModelServiceError("The stream ended before the reply was complete.")
        # Text that reached the length limit is still of use. Half a call is not.
        if reason not in _FINISHED and (reason != "length" or self._calls or not self._has_text):
            raise ModelServiceError(f"The reply was cut off (finish_reason {reason!r}).")

    def _extend_call(self, delta: "ChoiceDeltaToolCall") -> ToolCallChunk:
        name = (delta.function and delta.function.name) or ""
        given: object = delta.function and delta.function.arguments
        text = given if isinstance(given, str) else "" if given is None else json.dumps(given)
        call = self._addressed(delta, name)
        if call is None or call.is_followed_by(delta.id, name, text):
            self._calls.append(call := _Call(len(self._calls), delta.index, delta.id))
        return call.extend(name, text)

    def _addressed(self, delta: "ChoiceDeltaToolCall", name: str) -> "_Call | None":
        """The latest call that a delta may belong to. Indexes and ids may repeat or be absent."""
        by_index = [call for call in self._calls if delta.index in (None, call.index)]
        by_id = [call for call in by_index if delta.id and call.id == delta.id]
        if found := by_id or by_index:
            return found[-1]
        # Some servers count fragments instead of calls.
        if self._calls and not name and (not delta.id or delta.id == self._calls[-1].id):
            return self._calls[-1]
        return None


@dataclass
class _Call:
    number: int
    index: int | None
    id: str | None
    name: str = ""
    text: str = ""

    def is_followed_by(self, id: str | None, name: str, text: str) -> bool:
        """Whether a delta starts the next call. Some servers send a name, or a new id, on each."""
        if not (name and self.name):
            return False
        if id and id != self.id:
            return name != self.name or not text or _json_object(self.text) is not None
        if name != self.name:
            return bool(self.text)  # before any arguments, it is the rest of the name
        return text.startswith("{") and bool(_json_object(self.text)) and not self._repeats(text)

    def extend(self, name: str, text: str) -> ToolCallChunk:
        if name != self.name:
            self.name += name
        if self.text in ("", "{}"):
            # "{}" may be a placeholder for what follows. Held back, it means the same.
            self.text = text or self.text
            return ToolCallChunk(self.number, self.name, "" if text == "{}" else text)
        fragment = "" if self._repeats(text) else text
        self.text += fragment
        return ToolCallChunk(self.number, self.name, fragment)

    def _repeats(self, text: str) -> bool:
        """Some servers close a call by sending its arguments again, or an empty object."""
        if (again := _json_object(text)) is None or (whole := _json_object(self.text)) is None:
            return False
        return again in (whole, {})


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _text(content: str | list[dict[str, Any]] | None) -> str:
    """Some reasoning models send a list of parts, their thinking among them."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""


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
