"""OpenAI's Chat Completions, and the many servers that speak it, on the official SDK."""

import os
import re
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from perdure.actors.agent.model import ModelChunk, ModelError, ModelRequest
from perdure.actors.agent.options import GenerateOptions
from perdure.models.adapter import CONNECT_SECONDS, HttpAdapter, merged, present, wants_thinking
from perdure.models.concessions import CONCESSIONS, is_forced
from perdure.models.context import Medium
from perdure.models.endpoint import Service
from perdure.models.openai_messages import BLANK_REASONING, for_mistral, media_part, wire_messages
from perdure.models.openai_stream import Reply

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_REASONER = re.compile(r"gpt-[5-9]|o\d")
_MISTRAL = re.compile("(mi|mini|magi|dev|code)stral|(mi|pi|vo)xtral", re.IGNORECASE)
_NEEDS_RESPONSES = re.compile(r"v1/responses|reasoning_effort\W+does not support\W+none")


class OpenAIModel(HttpAdapter["AsyncOpenAI"]):
    """What `openai:NAME` stands for. It reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`."""

    provider = "openai"
    _service = Service("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",))
    _concessions = (BLANK_REASONING, *CONCESSIONS)

    def _connect(self) -> "AsyncOpenAI":
        import openai

        headers: dict[str, Any] = {}
        if self.provider != "openai":
            # The SDK adds these from OPENAI_* variables, which are not meant for other providers.
            custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
            names = [line.partition(":")[0].strip() for line in custom if ":" in line]
            names = [name for name in names if name.lower() != "authorization"]
            headers = dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], openai.omit)
            headers["Authorization"] = f"Bearer {self._endpoint.sdk_key}"
        return openai.AsyncOpenAI(
            base_url=self._endpoint.url,
            api_key=self._endpoint.sdk_key,
            admin_api_key="",
            default_headers=headers,
            max_retries=0,
            timeout=openai.Timeout(None, connect=CONNECT_SECONDS),
        )

    async def _send(
        self, client: "AsyncOpenAI", request: ModelRequest
    ) -> AsyncGenerator[ModelChunk, None]:
        from openai import AsyncStream

        reply = Reply()
        # As plain JSON: the typed method walks the whole history in Python on the event loop,
        # and its types hold for few of the compatible servers.
        async with await client.post(
            "/chat/completions",
            body=self._body(request),
            cast_to=object,
            stream=True,
            stream_cls=AsyncStream[Any],
        ) as chunks:
            async for chunk in chunks:
                for piece in reply.read(chunk):
                    yield piece
        for piece in reply.finish():
            yield piece

    def _classified(self, error: Exception) -> ModelError:
        found = super()._classified(error)
        if self.provider == "openai" and _NEEDS_RESPONSES.search(str(found)):
            advice = f"For the Responses API, name the model 'pydantic-ai:openai:{self.name}'."
            found.args = (f"{found} {advice}",)
        return found

    def _body(self, request: ModelRequest) -> dict[str, Any]:
        options, messages = request.options, request.messages
        if _MISTRAL.search(self.name):
            messages = for_mistral(messages)
        body = present(
            model=self.name,
            messages=wire_messages(messages, self._media_part),
            stream=True,
            stream_options={"include_usage": True},
            temperature=options.temperature,
            top_p=options.top_p,
            top_k=options.top_k,
            max_tokens=options.max_tokens,
            stop=options.stop or None,
            seed=options.seed,
            frequency_penalty=options.frequency_penalty,
            presence_penalty=options.presence_penalty,
            reasoning_effort=options.reasoning_effort,
        )
        if request.tools:  # an empty list is refused, and so are these options without tools
            choice: object = options.tool_choice
            if is_forced(options.tool_choice) and choice != "required":
                choice = {"type": "function", "function": {"name": choice}}
            body |= present(
                tools=[{"type": "function", "function": vars(tool)} for tool in request.tools],
                tool_choice=choice,
                parallel_tool_calls=options.parallel_tool_calls,
            )
        self._adjust(body, options)
        return merged(body, options.extra_body)

    def _adjust(self, body: dict[str, Any], options: GenerateOptions) -> None:
        """Puts the body into the provider's dialect. No two agree on how to ask for thinking."""
        thinking, host = wants_thinking(options), f".{self._endpoint.host}"
        # Behind a proxy, only the name shows one of OpenAI's reasoning models.
        if host.endswith((".openai.com", ".openai.azure.com")) or _REASONER.match(self.name):
            body.update(top_k=None, max_tokens=None, max_completion_tokens=options.max_tokens)
            if thinking is not None:
                body.setdefault("reasoning_effort", "medium" if thinking else "none")
        elif thinking is None:
            return
        elif host.endswith(".openrouter.ai"):
            effort, budget = body.pop("reasoning_effort", None), options.thinking_budget
            amount = present(max_tokens=budget) or present(effort=effort)
            body["reasoning"] = {"enabled": thinking, **(amount if thinking else {})}
        elif host.endswith((".deepseek.com", ".moonshot.ai", ".moonshot.cn")):
            body["thinking"] = {"type": "enabled" if thinking else "disabled"}
        else:  # llama.cpp, vLLM and SGLang
            body["chat_template_kwargs"] = {"enable_thinking": thinking}

    def _media_part(self, medium: Medium) -> dict[str, Any] | None:
        """None for what the provider cannot take."""
        return media_part(medium)
