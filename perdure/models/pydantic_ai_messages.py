"""Messages to and from pydantic-ai's types. Only plain JSON of them is ever stored."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import messages as pai
from pydantic_ai.models import Model
from pydantic_core import to_jsonable_python

from perdure.actors.agent.model import ModelChunk, ThinkingChunk, ToolCallChunk
from perdure.models.adapter import present
from perdure.models.context import parts
from perdure.projections.media import Base64Source, UrlSource
from perdure.projections.messages import Message, Part, Text, Thinking, ToolUse

_Kept = pai.TextPart | pai.ThinkingPart | pai.ToolCallPart


def history(messages: Sequence[Message], models: Sequence[Model]) -> list[pai.ModelMessage]:
    result: list[pai.ModelMessage] = []
    for message in messages:
        if message.role == "assistant":
            result.append(_response(message, models))
        elif result and isinstance(last := result[-1], pai.ModelRequest):
            last.parts = [*last.parts, _request_part(message)]
        else:
            result.append(pai.ModelRequest([_request_part(message)]))
    return result


def _request_part(message: Message) -> pai.ModelRequestPart:
    if message.role == "system":
        return pai.SystemPromptPart(message.text)
    if message.role == "user":
        return pai.UserPromptPart(_content(parts(message)) if message.media else message.text)
    [result] = message.tool_results
    return pai.ToolReturnPart(
        result.name,
        _content(result.output) if message.media else result.text,
        result.id,
        outcome="success" if result.state == "success" else "failed",
    )


def _content(blocks: Sequence[Part]) -> list[Any]:
    content: list[Any] = []
    for block in blocks:
        if isinstance(block, Text):
            content.append(block.text)
        elif isinstance(source := block.source, Base64Source):
            content.append(pai.BinaryContent(source.decoded(), media_type=source.media_type))
        elif isinstance(source, UrlSource):
            kinds = {"image": pai.ImageUrl, "audio": pai.AudioUrl, "video": pai.VideoUrl}
            content.append(kinds[block.type](source.url))
    return content


def _response(message: Message, models: Sequence[Model]) -> pai.ModelResponse:
    kept: list[_Kept] = []
    text_fields: dict[str, Any] = {}
    for block in message.content:
        if isinstance(block, Text):
            kept.append(pai.TextPart(block.text, **text_fields))
        elif isinstance(block, Thinking | ToolUse):
            data = block.provider_data or {}
            text_fields = data.get("text", text_fields)
            fields = data.get("part", {})
            if isinstance(block, Thinking):
                kept.append(pai.ThinkingPart(block.thinking, **fields))
            else:
                kept.append(pai.ToolCallPart(block.name, block.input, block.id, **fields))
    # A provider is given its ids and signatures only from a response that names it.
    for model in models:
        if any(part.provider_name == model.system for part in kept):
            return pai.ModelResponse(
                kept,
                model_name=model.model_name,
                provider_name=model.system,
                provider_url=model.base_url,
            )
    return pai.ModelResponse(kept)


class Reply:
    """Reads one stream. Arguments wait for its end, because a later event may replace them."""

    def __init__(self) -> None:
        self._parts: dict[int, _Kept] = {}

    def read(self, event: pai.ModelResponseStreamEvent) -> Iterator[ModelChunk]:
        if isinstance(event, pai.PartStartEvent | pai.PartEndEvent):
            part: object = event.part
        elif isinstance(event, pai.PartDeltaEvent) and event.index in self._parts:
            part = event.delta.apply(self._parts[event.index])
        else:
            return
        if not isinstance(part, _Kept):
            return
        before, self._parts[event.index] = self._parts.get(event.index), part
        if isinstance(part, pai.ToolCallPart):
            if before is None:
                yield ToolCallChunk(event.index, part.tool_name)
            return
        more = part.content[len(getattr(before, "content", "")) :]
        if isinstance(part, pai.ThinkingPart) and (more or before is None):
            yield ThinkingChunk(more, event.index)
        elif more:
            yield more

    def finish(self) -> Iterator[ModelChunk]:
        # Text has no `provider_data`, and OpenAI refuses thinking without the id of the text
        # that followed it. So the thinking carries that.
        texts = (_fields(part) for part in self._parts.values() if isinstance(part, pai.TextPart))
        text = next(texts, None) or None
        for index, part in self._parts.items():
            if isinstance(part, pai.ThinkingPart):
                yield ThinkingChunk("", index, present(part=_fields(part), text=text))
            elif isinstance(part, pai.ToolCallPart):
                arguments = part.args if isinstance(part.args, str) else part.args_as_json_str()
                data = present(id=part.tool_call_id, part=_fields(part) or None)
                yield ToolCallChunk(index, part.tool_name, arguments, data)


def _fields(part: _Kept) -> dict[str, Any]:
    names = ("id", "signature", "provider_name", "provider_details")
    fields = present(**{name: getattr(part, name, None) for name in names})
    return dict(to_jsonable_python(fields, bytes_mode="base64", fallback=repr))
