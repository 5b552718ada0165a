"""A conversation as Markdown. Other people's text is always code, so that it is never markup."""

import re
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime

from perdure.eventstore.events import Entry
from perdure.eventstore.store import EventStore, LogInfo
from perdure.projections import events as ev
from perdure.projections.items import STEP_STARTS, Item, Items
from perdure.projections.media import Audio, Image, StoredSource, UrlSource, Video
from perdure.projections.state import SessionState, evolve
from perdure.projections.turns import waiting


async def markdown(store: EventStore, log: LogInfo) -> AsyncIterator[str]:
    """Its blocks, a step of the conversation at a time."""
    yield f"# Session {_span(log.key.id)}"
    user = f", user {_span(log.summary.user)}" if log.summary.user else ""
    yield f"Agent {_span(log.key.agent)}{user}. {log.summary.status.capitalize()}."
    state = SessionState()
    step: list[Entry] = []
    async for record in store.scan(log.id, after=0, through=log.head):
        if record.type in STEP_STARTS:
            for block in _step(step):
                yield block
            step = []
        step.append(entry := ev.decode(record))
        state = evolve(state, entry)
    for block in _step(step):
        yield block
    for message in waiting(state):
        yield "## User (waiting)"
        yield _fenced(message.text)


def _step(entries: list[Entry]) -> Iterator[str]:
    for item in Items(entries).all():
        yield from _item(item, entries[item.seq - entries[0].seq].at)
    for entry in entries:
        if isinstance(ending := entry.payload, ev.TurnFailed | ev.TurnCancelled):
            yield f"*A turn ended as {ending.status}.*"
            if ending.error:
                yield _fenced(ending.error)


def _item(item: Item, at: int) -> Iterator[str]:
    calls = item.tool_calls
    who = f"Tool {_span(calls[0].name)}" if calls else item.role.capitalize()
    mark = item.input_kind or ("" if item.status == "completed" else item.status.replace("_", " "))
    time = datetime.fromtimestamp(at / 1000, UTC)
    yield f"## {who}{f' ({mark})' if mark else ''} · {time:%F %T} UTC"
    if item.thinking:
        yield from ("Thinking:", _fenced(item.thinking), "Reply:")
    for call in calls:
        yield _fenced(call.input_json, "json")
    if item.text:
        yield _fenced(item.text)
    yield from map(_attachment, item.media)


def _attachment(block: Image | Audio | Video) -> str:
    match block.source:
        case StoredSource(media_type=media_type, size=size):
            return f"Attachment: {_span(media_type)}, {size:,} bytes"
        case UrlSource(url=url):
            return f"Attachment: {block.type} at {_span(url)}"
    return f"Attachment: {block.type}"


def _fenced(text: str, language: str = "text") -> str:
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _span(text: str) -> str:
    ticks, line = _backticks(text, 1), " ".join(text.split()) or " "
    return f"{ticks} {line} {ticks}" if "`" in line else f"{ticks}{line}{ticks}"


def _backticks(text: str, least: int) -> str:
    """More in a row than the text has, so that it cannot end them."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
