"""Events in the shapes that Studio's `pushMessage` takes."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any

from perdure.events import Event
from perdure.projections import events as ev
from perdure.projections.messages import RETRIEVED, Block, Message, Text
from perdure.reading import SessionInfo

Json = dict[str, Any]
MediaReader = Callable[[str], Awaitable[str | None]]

_MESSAGES = (ev.UserMessage.type, ev.AssistantMessage.type, ev.ToolFinished.type)


def timestamp(milliseconds: int) -> str:
    """In local time, since Studio shows the text as it is."""
    return f"{datetime.fromtimestamp(milliseconds // 1000):%F %T}.{milliseconds % 1000:03}"


async def push_of(
    run_id: str, log_id: str, session: SessionInfo, event: Event, media: MediaReader
) -> Json | None:
    """None for an event that is not shown."""
    if (message := _message_of(event)) is None:
        return None
    # Studio overwrites a message whose id it has, in any run. So a repeat shows once.
    id = f"{run_id}:{log_id}:{event.seq:012}"
    added = message.input_kind == "hint" or message.metadata.get(RETRIEVED)
    role = "system" if added or message.role == "tool" else message.role
    by_user = role == "user"
    name = (message.name or session.user or "user") if by_user else session.agent
    return {
        "runId": run_id,
        "replyId": id if by_user or not event.run_id else f"{run_id}:{log_id}:{event.run_id}",
        "replyName": name,
        "replyRole": "user" if by_user else "assistant",
        "msg": {
            "id": id,
            "name": name,
            "role": role,
            "content": [await _block(each, media) for each in message.content],
            "metadata": {**message.metadata, "session_id": session.id, "turn_id": event.turn_id},
            "timestamp": timestamp(event.occurred_at),
        },
    }


def _message_of(event: Event) -> Message | None:
    payload = event.payload
    if event.type in _MESSAGES:
        return Message.model_validate(payload["message"])
    if event.type == ev.InteractionRequested.type:
        text = f"{payload['call']['name']} waits ({payload['kind']}): {payload['reason']}"
    elif event.type == ev.TurnFailed.type:
        text = f"The turn failed: {payload.get('error') or payload['reason']}"
    else:
        return None
    return Message(id=event.event_id, role="system", content=(Text(text=text),))


async def _block(block: Block, media: MediaReader) -> Json:
    if block.type == "text":
        return {"type": "text", "text": block.text}
    if block.type == "thinking":
        return {"type": "thinking", "thinking": block.thinking}
    if block.type == "tool_use":
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
    if block.type == "tool_result":
        output = [await _block(each, media) for each in block.output]
        return {"type": "tool_result", "id": block.id, "name": block.name, "output": output}
    if block.source.type != "stored":
        return {"type": block.type, "source": block.source.model_dump()}
    if (data := await media(block.source.id)) is None:
        return {"type": "text", "text": f"[The {block.type} is no longer stored.]"}
    source = {"type": "base64", "media_type": block.source.media_type, "data": data}
    return {"type": block.type, "source": source}
