"""Messages in the format of Chat Completions."""

import hashlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from perdure.actors.agent.model import ModelRequest
from perdure.models.adapter import present
from perdure.models.concessions import Concession
from perdure.models.context import (
    IMAGE_TYPES,
    Medium,
    joined,
    parts,
    placeholder,
    with_call_ids,
    with_content,
)
from perdure.projections.media import Base64Source, UrlSource
from perdure.projections.messages import Block, Message, Text, Thinking, ToolUse

Wire = dict[str, Any]
MediaPart = Callable[[Medium], Wire | None]

AUDIO_FORMATS = {
    **dict.fromkeys(("audio/wav", "audio/x-wav", "audio/wave", "audio/vnd.wave"), "wav"),
    **dict.fromkeys(("audio/mpeg", "audio/mp3"), "mp3"),
}


def wire_messages(messages: Sequence[Message], media_part: MediaPart) -> list[Wire]:
    turns: list[Message] = []
    for message in _with_media_after_results(messages):
        if turns and turns[-1].role == message.role == "user":
            message = joined(turns.pop(), message)
        turns.append(message)
    return [_wire(message, media_part) for message in turns]


def media_part(medium: Medium) -> Wire | None:
    """What OpenAI itself takes."""
    match medium.type, medium.source:
        case "image", Base64Source(media_type=media_type) if media_type not in IMAGE_TYPES:
            return None
        case "image", _:
            return url_part(medium)
        case "audio", Base64Source(media_type=media_type, data=data) if media_type in AUDIO_FORMATS:
            return audio_part(data, AUDIO_FORMATS[media_type])
    return None


def url_part(medium: Medium) -> Wire:
    source = medium.source
    if isinstance(source, Base64Source):
        source = UrlSource(url=f"data:{source.media_type};base64,{source.data}")
    assert isinstance(source, UrlSource)
    return {"type": f"{medium.type}_url", f"{medium.type}_url": {"url": source.url}}


def audio_part(data: str, format: str) -> Wire:
    return {"type": "input_audio", "input_audio": {"data": data, "format": format}}


def for_mistral(messages: Sequence[Message]) -> list[Message]:
    """Its tokenizer wants ids of nine letters or digits, and a reply before the user speaks."""

    def id_of(call: ToolUse) -> str:
        fits = re.fullmatch("[A-Za-z0-9]{9}", call.id)
        return call.id if fits else hashlib.sha256(call.id.encode()).hexdigest()[:9]

    turns: list[Message] = []
    for message in _with_media_after_results(with_call_ids(messages, id_of)):
        if message.role == "user" and turns and turns[-1].role == "tool":
            turns.append(Message(id="noted", role="assistant", content=(Text(text="Noted."),)))
        turns.append(message)
    return turns


def _with_media_after_results(messages: Sequence[Message]) -> Iterator[Message]:
    """A tool message holds only text, and nothing may come between the results of one reply."""
    for are_results, group in itertools.groupby(messages, lambda each: each.role == "tool"):
        moved: list[Block] = []
        for message in group:
            if are_results and (media := message.media):
                [result] = message.tool_results
                moved += [Text(text=f"From the result of {result.name}:"), *media]
                note = f"{result.text}\n[Media follows in the next user message.]".lstrip()
                output = {"output": (Text(text=note),)}
                message = with_content(message, [result.model_copy(update=output)])
            yield message
        if moved:
            yield Message(id="media", role="user", content=tuple(moved))


def _wire(message: Message, media_part: MediaPart) -> Wire:
    wire: Wire = {"role": message.role, "content": message.text}
    if message.role == "tool":
        wire["tool_call_id"] = message.tool_results[0].id
    elif message.role == "assistant":
        wire |= _reasoning(message)
        if calls := message.tool_calls:
            wire |= {"content": message.text or None, "tool_calls": list(map(_call, calls))}
    elif message.media:
        wire["content"] = _content(message, media_part)
    return wire


def _content(message: Message, media_part: MediaPart) -> str | list[Wire]:
    content = [
        _text(part.text) if isinstance(part, Text) else media_part(part) or _text(placeholder(part))
        for part in parts(message)
        if not isinstance(part, Text) or part.text.strip()
    ]
    if all(part["type"] == "text" for part in content):  # a text-only server may refuse a list
        return "\n".join(part["text"] for part in content)
    return content


def _text(text: str) -> Wire:
    return {"type": "text", "text": text}


def _call(call: ToolUse) -> Wire:
    return present(
        id=call.id,
        type="function",
        function={"name": call.name, "arguments": call.input_json},
        extra_content=(call.provider_data or {}).get("extra_content"),
    )


def _reasoning(message: Message) -> Wire:
    """Thinking goes back in the field that it came in."""
    for block in message.content:
        if isinstance(block, Thinking) and (data := block.provider_data):
            if details := data.get("reasoning_details"):
                return {"reasoning_details": details}
            if field := data.get("field"):
                return {field: message.thinking}
    return {}


def _with_blank_reasoning(request: ModelRequest, _: str) -> ModelRequest:
    blank = Thinking(thinking=" ", provider_data={"field": "reasoning_content"})
    messages = [
        with_content(each, (blank, *each.content))
        if each.role == "assistant" and not _reasoning(each)
        else each
        for each in request.messages
    ]
    return replace(request, messages=messages)


# DeepSeek and Kimi demand the field even on a reply that came without it, or from another model.
_MISSING = r"missing \W?reasoning_content|reasoning_content.{0,40}(missing|passed back)"
BLANK_REASONING = Concession("with blank reasoning", _MISSING, _with_blank_reasoning)
