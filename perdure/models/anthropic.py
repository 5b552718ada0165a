"""Anthropic's Messages API, on the official SDK."""

import math
import re
from collections.abc import AsyncGenerator, Collection
from typing import TYPE_CHECKING, Any

from perdure.actors.agent.model import ModelChunk, ModelRequest
from perdure.actors.agent.options import GenerateOptions
from perdure.actors.validation import require
from perdure.models.adapter import (
    CONNECT_SECONDS,
    HttpAdapter,
    MediaKind,
    merged,
    present,
    wants_thinking,
)
from perdure.models.anthropic_messages import mark_for_cache, opened_without_thinking, wire_messages
from perdure.models.anthropic_stream import Reply
from perdure.models.concessions import is_forced
from perdure.models.endpoint import Service

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

_LEAST_BUDGET = 1024
_DEFAULT_BUDGET = 4096


class AnthropicModel(HttpAdapter["AsyncAnthropic"]):
    """What `anthropic:NAME` stands for. It reads `ANTHROPIC_API_KEY` and `ANTHROPIC_BASE_URL`.

    Args:
        cache: Whether Anthropic is asked to cache the tools, instructions and conversation.
    """

    provider = "anthropic"
    _service = Service(
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    )

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        options: GenerateOptions | None = None,
        media: Collection[MediaKind] | None = None,
        cache: bool = True,
    ) -> None:
        require("An Anthropic model", "anthropic", "anthropic")
        super().__init__(name, base_url=base_url, api_key=api_key, options=options, media=media)
        self._cache = cache

    def _connect(self) -> "AsyncAnthropic":
        import anthropic

        return anthropic.AsyncAnthropic(
            base_url=self._endpoint.url,
            api_key=self._endpoint.sdk_key,
            max_retries=0,
            timeout=anthropic.Timeout(None, connect=CONNECT_SECONDS),
        )

    async def _send(
        self, client: "AsyncAnthropic", request: ModelRequest
    ) -> AsyncGenerator[ModelChunk, None]:
        from anthropic import AsyncStream

        reply = Reply()
        # As plain JSON: the typed method lacks the sampling options that older models take.
        async with await client.post(
            "/v1/messages",
            body=self._body(request),
            cast_to=object,
            stream=True,
            stream_cls=AsyncStream[Any],
        ) as events:
            async for event in events:
                for piece in reply.read(event):
                    yield piece
        for piece in reply.finish():
            yield piece

    def _body(self, request: ModelRequest) -> dict[str, Any]:
        options, version = request.options, _version(self.name)
        system, messages = wire_messages(request.messages)
        tools = [
            present(name=t.name, description=t.description or None, input_schema=t.parameters)
            for t in request.tools
        ]
        if self._cache:
            mark_for_cache(system or tools, messages, request.messages[-1])
        thinking = _thinking(request, version)
        budget = thinking.get("budget_tokens", 0)
        max_tokens = options.max_tokens or (32_000 if version >= 4 else 8192)
        body = present(
            model=self.name,
            system=system or None,
            messages=messages,
            stream=True,
            # It is required, it includes the thinking, and it must exceed the budget.
            max_tokens=max_tokens if max_tokens > budget else max_tokens + budget,
            stop_sequences=options.stop or None,
            thinking=thinking or None,
            output_config=present(effort=options.reasoning_effort) or None,
        )
        if tools:
            body |= present(tools=tools, tool_choice=_tool_choice(options, can_force=not budget))
        # Later models refuse sampling options, as all do while they think.
        if version <= 4.6 and not wants_thinking(options):
            body |= present(temperature=options.temperature, top_k=options.top_k)
            if options.temperature is None or not version:  # Claude takes one or the other
                body |= present(top_p=options.top_p)
        return merged(body, options.extra_body)


def _version(name: str) -> float:
    """0 for other makers' models on a compatible server. A Claude without a number is new."""
    if found := re.search(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?", name):
        return float(f"{found[1]}.{found[2] or 0}")
    return math.inf if "claude" in name else 0


def _thinking(request: ModelRequest, version: float) -> dict[str, Any]:
    """Models before 4.6 need a budget, and those after it refuse one."""
    budget = request.options.thinking_budget
    if not (wanted := wants_thinking(request.options)):
        return {} if wanted is None else {"type": "disabled"}
    if version > 4.6 or (version == 4.6 and not budget):
        return {"type": "adaptive", "display": "summarized"}
    if version and opened_without_thinking(request.messages):
        return {}  # thinking with a budget cannot begin in the middle of a turn
    return {"type": "enabled", "budget_tokens": max(budget or _DEFAULT_BUDGET, _LEAST_BUDGET)}


def _tool_choice(options: GenerateOptions, *, can_force: bool) -> dict[str, Any] | None:
    name = options.tool_choice
    if name == "none":
        return {"type": "none"}
    choice: dict[str, Any] = {"type": "auto"}
    if is_forced(name) and can_force:
        choice = {"type": "any"} if name == "required" else {"type": "tool", "name": name}
    if options.parallel_tool_calls is False:
        return {**choice, "disable_parallel_tool_use": True}
    return choice if name else None
