"""Messages in both directions: a client's as input, and the log's as a client's history."""

from collections.abc import Sequence

from ag_ui import core as ag

from perdure.actors.errors import InputError
from perdure.checks import Input
from perdure.eventstore.store import EventStore
from perdure.projections import events as ev
from perdure.projections.media import Audio, Base64Source, Image, UrlSource, Video
from perdure.projections.messages import Message, Part
from perdure.protocols.ag_ui.thread import FOREIGN, SENT, Thread

_MEDIA: dict[str, type[Image | Audio | Video]] = {"image": Image, "audio": Audio, "video": Video}
_TYPES = [
    each.type for each in (ev.InputReceived, ev.UserMessage, ev.AssistantMessage, ev.ToolFinished)
]


def input_of(message: ag.UserMessage) -> Input:
    if isinstance(message.content, str):
        return message.content
    parts: list[str | Part] = []
    for part in message.content:
        if part.type == "text":
            parts.append(part.text)
        elif part.type not in _MEDIA or part.source.type == "file":
            raise InputError("A message takes text, and images, audio or video as data or a URL.")
        elif part.source.type == "url":
            parts.append(_MEDIA[part.type](source=UrlSource(url=part.source.value)))
        else:
            data = Base64Source(media_type=part.source.mime_type, data=part.source.value)
            parts.append(_MEDIA[part.type](source=data))
    return parts


def result_of(message: ag.ToolMessage) -> str:
    """An answer cannot be blank, but a handler in a page often returns nothing."""
    if isinstance(text := message.content, list):
        text = "\n".join(
            each.text if each.type == "text" else f"({each.type} left out)" for each in text
        )
    if message.error:
        return f"Error: {message.error}\n{text}".strip()
    return text if text.strip() else "(no output)"


def reply_of(message: Message) -> ag.AssistantMessage | None:
    calls = [
        ag.ToolCall(id=each.id, function=ag.FunctionCall(name=each.name, arguments=each.input_json))
        for each in message.tool_calls
    ]
    if not (message.text or calls):
        return None
    return ag.AssistantMessage(
        id=message.id, content=message.text or None, tool_calls=calls or None
    )


async def is_current(thread: Thread, messages: Sequence[ag.Message]) -> bool:
    """Whether a client has the latest reply whole, none after it, and its calls' results."""
    held = next((each for each in reversed(messages) if each.role == "assistant"), None)
    latest = await thread.latest(ev.AssistantMessage.type)
    if not (isinstance(latest, ev.AssistantMessage) and held):
        return latest is None and held is None
    reply, turn = latest.message, thread.state.turn
    calls = {each.id for each in reply.tool_calls}
    open_calls = {each.use.id for each in turn.calls} if turn else set()
    answered = {each.tool_call_id for each in messages if each.role == "tool"}
    return (
        (held.id, held.content or "") == (reply.id, reply.text)
        and calls == {each.id for each in held.tool_calls or ()}
        and calls <= answered | open_calls
    )


async def history(
    store: EventStore,
    log_id: str,
    through: int,
    held: Sequence[ag.Message],
    new: Sequence[ag.UserMessage],
) -> list[ag.Message]:
    """The log's whole messages, then those that wait to join them.

    What the client wrote itself is given back as it `held` it, with its ids and attachments.
    """
    said = {each.id: each for each in held if each.role == "user"}
    results = {each.tool_call_id: each for each in held if each.role == "tool"}
    messages: list[ag.Message] = [
        each for each in held if each.role == "system" or each.role == "developer"
    ]
    waiting: dict[str, ag.UserMessage] = {}
    ours = ev.request_key(SENT)
    async for record in store.scan(log_id, after=0, through=through, types=_TYPES):
        match ev.decode(record).payload:
            case ev.InputReceived(message=Message() as message):
                if message.input_kind != "hint":
                    key = record.key or ""
                    id = key.removeprefix(ours) if key.startswith(ours) else FOREIGN + message.id
                    waiting[message.id] = said.get(id) or ag.UserMessage(
                        id=id, content=message.text
                    )
            case ev.UserMessage(message=message) if message.id in waiting:
                messages.append(waiting.pop(message.id))
            case ev.AssistantMessage(message=message) if reply := reply_of(message):
                messages.append(reply)
                messages += [results[each.id] for each in message.tool_calls if each.id in results]
            case ev.ToolFinished(tool_call_id=id, message=message) if id not in results:
                messages.append(
                    ag.ToolMessage(id=message.id, tool_call_id=id, content=message.text)
                )
    messages += waiting.values()
    shown = {each.id for each in messages}
    return messages + [each for each in new if each.id not in shown]
