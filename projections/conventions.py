"""The names that spans and metrics share: OpenTelemetry's GenAI conventions, as of v1.41."""

import re
from functools import lru_cache
from typing import Any

from perdure.projections.events import TurnStopped
from perdure.projections.messages import FINISH_REASON, Block, Message, Usage

PLAN = "perdure:plan"
"""The model of a workflow, which is code, and so has neither span nor metric."""

AGENT = "gen_ai.agent.name"
CONVERSATION = "gen_ai.conversation.id"
OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
MODEL = "gen_ai.request.model"
TOOL = "gen_ai.tool.name"
ERROR = "error.type"

OTHER_ERROR = "_OTHER"
CONTENT_CHARS = 8000  # of each text

_PROVIDERS = {"gemini": "gcp.gemini", "bedrock": "aws.bedrock", "mistral": "mistral_ai"}
_ERROR_TYPE = re.compile(r"HTTP (\d{3}):|([A-Za-z]{0,60}(?:Error|Exception))(?::|$)")


@lru_cache(maxsize=256)
def provider_and_model(name: str) -> tuple[str, str]:
    provider, colon, model = name.removeprefix("pydantic-ai:").partition(":")
    return (_PROVIDERS.get(provider, provider), model) if colon else ("custom", provider)


def error_type(text: str | None) -> str:
    """A status or an exception's class. The rest of an error may quote a prompt or an argument."""
    found = _ERROR_TYPE.match(text or "")
    return (found[1] or found[2]) if found else OTHER_ERROR


def failure_type(stop: TurnStopped) -> str:
    return error_type(stop.error) if stop.reason == "ERROR" else stop.reason


def finish_reason(reply: Message) -> str:
    return str(reply.metadata.get(FINISH_REASON) or ("tool_calls" if reply.tool_calls else "stop"))


def usage_attributes(usage: Usage) -> dict[str, int]:
    parts = {
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        **{name: tokens for name, tokens in parts.items() if tokens},
    }


def as_content(message: Message) -> dict[str, Any]:
    """An entry of `gen_ai.input.messages` or `gen_ai.output.messages`."""
    content = {"role": message.role, "parts": [_part(block) for block in message.content]}
    if message.role == "assistant":
        return content | {"finish_reason": finish_reason(message)}
    return content


def cropped(text: str) -> str:
    return text if len(text) <= CONTENT_CHARS else f"{text[:CONTENT_CHARS]}…"


def _part(block: Block) -> dict[str, Any]:
    if block.type == "text":
        return {"type": "text", "content": cropped(block.text)}
    if block.type == "thinking":
        return {"type": "reasoning", "content": cropped(block.thinking)}
    if block.type == "tool_use":
        arguments = cropped(block.input_json)
        return {"type": "tool_call", "id": block.id, "name": block.name, "arguments": arguments}
    if block.type == "tool_result":
        return {"type": "tool_call_response", "id": block.id, "response": cropped(block.text)}
    return {"type": block.type}  # media stay in the store
