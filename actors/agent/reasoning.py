"""One model call: from the model's stream to chunks and a whole reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from perdure.actors import limits
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.model import ModelRequest, ToolCallChunk
from perdure.actors.effects import Fragment, Reason, Replied, Requested
from perdure.actors.text import storable
from perdure.projections.messages import Message, Text, ToolUse, Usage

SUMMARY_PROMPT = (
    "You have reached the limit of steps for this request and can call no more tools. "
    "Answer now with what you have found, and say what is still open."
)


@dataclass
class _PartialCall:
    id: str
    name: str = ""
    fragments: list[str] = field(default_factory=list)


async def reason(
    agent: Definition, context: Sequence[Message], effect: Reason, emit: Callable[[Fragment], None]
) -> Replied:
    """Emits fragments as they come. No call is reported unless the stream ends without error."""
    text: list[str] = []
    calls: dict[int, _PartialCall] = {}
    usage = None
    size = 0
    stream: Any = agent.model.stream(_request(agent, context, effect))
    try:
        async for piece in stream:
            if isinstance(piece, str):
                size += len(piece) or 1
                if piece:
                    text.append(storable(piece))
                    emit(Fragment(text[-1]))
            elif isinstance(piece, ToolCallChunk):
                size += len(piece.name) + len(piece.arguments) or 1
                if effect.purpose == "REASONING":
                    emit(_extend_call(calls, piece, effect.model_call_id))
            elif isinstance(piece, Usage):
                usage = Usage() + piece  # never a subclass, which the session cannot load
            else:
                raise TypeError(f"A model yields text, tool calls and Usage, not {piece!r:.80}.")
            if size > limits.REPLY_CHARS:
                raise ValueError(f"The reply is longer than {limits.REPLY_CHARS:,} characters.")
            if len(calls) > limits.CALLS_PER_REPLY:
                raise ValueError(f"The reply has more than {limits.CALLS_PER_REPLY} tool calls.")
    finally:
        # Closing the stream is what closes the model's request.
        if hasattr(stream, "aclose"):
            await stream.aclose()
    requested = tuple(_requested(agent, _whole_call(call)) for call in calls.values())
    return Replied("".join(text), requested, usage)


def _request(agent: Definition, context: Sequence[Message], effect: Reason) -> ModelRequest:
    messages = list(context)
    if agent.instructions:
        content = (Text(text=storable(agent.instructions)),)
        messages.insert(0, Message(id="instructions", role="system", content=content))
    if effect.purpose == "REASONING":
        return ModelRequest(messages, [each.schema for each in agent.tools.values()])
    messages.append(Message(id="summary", role="user", content=(Text(text=SUMMARY_PROMPT),)))
    return ModelRequest(messages)


def _extend_call(calls: dict[int, _PartialCall], chunk: ToolCallChunk, model_call: str) -> Fragment:
    # The ids are our own: providers repeat theirs, or leave them out.
    call = calls.setdefault(chunk.index, _PartialCall(f"call_{model_call}_{len(calls)}"))
    call.name = storable(chunk.name) or call.name
    call.fragments.append(storable(chunk.arguments))
    return Fragment(call.fragments[-1], call.id, call.name)


def _whole_call(call: _PartialCall) -> ToolUse:
    raw = "".join(call.fragments)
    if (arguments := parse_arguments(raw)) is None:
        return ToolUse(id=call.id, name=call.name, content=raw)
    return ToolUse(id=call.id, name=call.name, input=arguments)


def parse_arguments(raw: str) -> dict[str, Any] | None:
    """None unless it is one JSON object, nested within the limit."""
    try:
        arguments = from_json(raw.strip() or "{}", allow_inf_nan=False)
    except ValueError:
        return None
    if not (isinstance(arguments, dict) and _is_within(arguments, limits.ARGUMENT_DEPTH)):
        return None
    # Through JSON once more, so that the tool gets what replay gives: 1e999 has no stored form.
    return dict(from_json(to_json(arguments, inf_nan_mode="null")))


def _is_within(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    children = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_is_within(child, depth - 1) for child in children)


def _requested(agent: Definition, use: ToolUse) -> Requested:
    if use.content is not None or (tool := agent.tools.get(use.name)) is None:
        return Requested(use, idempotent=True)  # it runs nothing
    return Requested(use, tool.idempotent, tool.approval)
