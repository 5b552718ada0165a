"""Providers that speak Chat Completions, each with its own address, key and dialect."""

import os
from pathlib import PurePosixPath
from typing import Any

from perdure.actors.agent.options import GenerateOptions
from perdure.models.adapter import present, wants_thinking
from perdure.models.concessions import is_forced
from perdure.models.context import Medium
from perdure.models.endpoint import Endpoint, Service
from perdure.models.openai import OpenAIModel
from perdure.models.openai_messages import AUDIO_FORMATS, audio_part, media_part, url_part
from perdure.models.schemas import inlined
from perdure.projections.media import Base64Source, UrlSource


class DashScopeModel(OpenAIModel):
    """What `dashscope:NAME` stands for. It reads `DASHSCOPE_API_KEY` and `DASHSCOPE_BASE_URL`."""

    provider = "dashscope"
    _service = Service(
        "https://dashscope.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE_BASE_URL",
        ("DASHSCOPE_API_KEY",),
    )

    def _adjust(self, body: dict[str, Any], options: GenerateOptions) -> None:
        thinking = body["enable_thinking"] = wants_thinking(options)
        if thinking:
            body["thinking_budget"] = options.thinking_budget
            if "tools" in body and is_forced(options.tool_choice):  # refused with thinking on
                body["tool_choice"] = "auto"

    def _media_part(self, medium: Medium) -> dict[str, Any] | None:
        match medium.type, medium.source:
            case "audio", UrlSource(url=url):
                suffix = PurePosixPath(url.partition("?")[0]).suffix
                return audio_part(url, suffix[1:].lower() or "wav")
            case "audio", Base64Source(media_type=media_type, data=data):
                format = AUDIO_FORMATS.get(media_type, media_type.partition("/")[2])
                return audio_part(f"data:;base64,{data}", format)
        return url_part(medium)


class _OllamaService(Service):
    def endpoint(self, model: str, base_url: str | None, api_key: str | None) -> Endpoint:
        host = base_url or os.environ.get(self.url_variable, "")
        return super().endpoint(model, _ollama_url(host), api_key)


def _ollama_url(host: str) -> str:
    """Ollama's server reads the same variable, so it often holds an address to listen on."""
    host = host.strip().strip("\"'")
    if host == "ollama.com":
        host = "https://ollama.com"
    scheme, has_scheme, rest = host.rpartition("://")
    address, _, path = rest.partition("/")
    login, at, address = address.rpartition("@")
    if address.count(":") > 1 and not address.startswith("["):
        address = f"[{address}]"
    name, colon, port = address.rpartition(":")
    if not colon or address.endswith("]"):
        name, port = address, "" if has_scheme else "11434"
    name = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(name, name)
    url = f"{scheme or 'http'}://{login}{at}{name}{port and ':'}{port}/{path}"
    return url.rstrip("/").removesuffix("/v1") + "/v1"


class OllamaModel(OpenAIModel):
    """What `ollama:NAME` stands for. It reads `OLLAMA_HOST` and, if set, `OLLAMA_API_KEY`."""

    provider = "ollama"
    _service = _OllamaService("http://127.0.0.1:11434", "OLLAMA_HOST", ("OLLAMA_API_KEY",))

    def _adjust(self, body: dict[str, Any], options: GenerateOptions) -> None:
        if options.thinking is False:  # a model that can think does so by default
            body["reasoning_effort"] = "none"
        _inline_references(body)  # it drops `$ref`, and with it the argument's type
        if options.tool_choice == "none":  # it would be ignored
            body["tools"] = None
        body.update(top_k=None, tool_choice=None, parallel_tool_calls=None)

    def _media_part(self, medium: Medium) -> dict[str, Any] | None:
        source = medium.source
        takes = isinstance(source, Base64Source) and source.media_type != "image/gif"
        return media_part(medium) if takes else None


class GeminiModel(OpenAIModel):
    """What `gemini:NAME` stands for. It reads `GEMINI_API_KEY` or `GOOGLE_API_KEY`."""

    provider = "gemini"
    _service = Service(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    )

    def _adjust(self, body: dict[str, Any], options: GenerateOptions) -> None:
        # It refuses a field that it does not know.
        for name in "top_k", "seed", "frequency_penalty", "presence_penalty", "parallel_tool_calls":
            body[name] = None
        _inline_references(body)
        effort, budget = options.reasoning_effort, options.thinking_budget
        if options.thinking is False:
            body["reasoning_effort"] = "none"
        # An effort and a `thinking_config` exclude each other, and 2.5 has no level to put there.
        elif wants_thinking(options) and (budget or not effort or "gemini-2" not in self.name):
            amount = present(thinking_budget=budget) or present(thinking_level=effort)
            config = {"thinking_config": {"include_thoughts": True, **amount}}
            body.update(reasoning_effort=None, extra_body={"google": config})
        for message in body["messages"]:
            if calls := message.get("tool_calls"):
                # A reply's first call needs a signature. This is Google's word for having none.
                unsigned = {"google": {"thought_signature": "skip_thought_signature_validator"}}
                calls[0].setdefault("extra_content", unsigned)

    def _media_part(self, medium: Medium) -> dict[str, Any] | None:
        return url_part(medium) if medium.type == "image" else media_part(medium)


def _inline_references(body: dict[str, Any]) -> None:
    for tool in body.get("tools", ()):
        function = tool["function"]
        tool["function"] = function | {"parameters": inlined(function["parameters"])}
