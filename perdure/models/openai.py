"""OpenAI's Chat Completions, and the many servers that speak it, on the official SDK."""

import os
from collections.abc import AsyncIterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from perdure.actors.agent.model import ModelRequest, ToolCallChunk
from perdure.actors.errors import ConfigurationError
from perdure.projections.messages import Message, Usage

if TYPE_CHECKING:
    from openai import AsyncOpenAI
    from openai.types.chat.chat_completion_chunk import ChoiceDeltaToolCall

_NO_KEY = "none"  # the SDK insists on one, even for a server that does not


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
        self._base_url = (base_url or os.environ.get("OPENAI_BASE_URL", "")).strip() or None
        self._api_key = (api_key or os.environ.get("OPENAI_API_KEY", "")).strip()
        if not self._api_key and not self._base_url:
            raise ConfigurationError(
                f"The model openai:{name} needs a key. Set OPENAI_API_KEY, "
                "or set OPENAI_BASE_URL to a server that needs none."
            )

    @cached_property
    def _client(self) -> "AsyncOpenAI":
        from openai import AsyncOpenAI  # takes most of a second, so only where it is used

        return AsyncOpenAI(base_url=self._base_url, api_key=self._api_key or _NO_KEY)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_client"}

    async def stream(self, request: ModelRequest) -> AsyncIterator[str | ToolCallChunk | Usage]:
        calls = _CallIndexes()
        finish_reason = None
        try:
            async with await self._client.chat.completions.create(**self._body(request)) as chunks:
                async for chunk in chunks:
                    if usage := chunk.usage:
                        yield Usage(
                            input_tokens=usage.prompt_tokens or 0,
                            output_tokens=usage.completion_tokens or 0,
                        )
                    for choice in chunk.choices or ():
                        finish_reason = choice.finish_reason or finish_reason
                        if delta := choice.delta:
                            yield delta.content or delta.refusal or ""
                            for call in delta.tool_calls or ():
                                yield calls.chunk(call)
        except Exception as error:
            raise ModelServiceError(self._explain(error)) from None
        if finish_reason in (None, "error"):
            raise ModelServiceError("The stream ended before the reply was complete.")
        if calls.count and finish_reason in ("length", "content_filter"):
            raise ModelServiceError(f"The reply was cut off in a tool call ({finish_reason}).")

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
        url = self._client.base_url
        text = f"{type(error).__name__} from {url.netloc.decode()}: {error}"
        # Servers quote the key that they refuse.
        return text.replace(self._api_key, "[key]") if self._api_key else text


class _CallIndexes:
    """Tells calls apart, also on servers that give them all one index, or none."""

    def __init__(self) -> None:
        self.count = 0
        self._open: dict[int | None, tuple[int, str | None]] = {}

    def chunk(self, delta: "ChoiceDeltaToolCall") -> ToolCallChunk:
        name = (delta.function and delta.function.name) or ""
        known = self._open.get(delta.index)
        if known is None or (name and delta.id and delta.id != known[1]):
            known = self._open[delta.index] = (self.count, delta.id)
            self.count += 1
        return ToolCallChunk(known[0], name, (delta.function and delta.function.arguments) or "")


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
                    "name": call.name or "unnamed",
                    "arguments": call.arguments if call.content is None else "{}",
                },
            }
            for call in calls
        ]
    return wire
