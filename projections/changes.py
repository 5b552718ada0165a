"""What each event changes in a snapshot, so that a client stays current with no fold of its own.

Changes depend on the current step alone. So a fold that starts at any event gives the same ones,
and starting costs no more in a long log than in a short one.
"""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field

from perdure.eventstore.events import Data, Entry
from perdure.eventstore.store import EventStore
from perdure.projections import events as ev
from perdure.projections.items import STEP_STARTS, Item, Items
from perdure.projections.messages import Usage
from perdure.projections.transcript import WITH_MESSAGE, WorkingContext, added_by
from perdure.projections.turns import TurnState, Waiting, stated_by


class PutItem(Data):
    """Add the item, or replace the one with its id."""

    op: Literal["item"] = "item"
    item: Item


class AppendText(Data):
    """More of the item's first block: a reply's `text`, or a call's raw `content`."""

    op: Literal["text"] = "text"
    id: str
    text: str


class AppendThinking(Data):
    """More of a reply's second block."""

    op: Literal["thinking"] = "thinking"
    id: str
    text: str


class AppendProgress(Data):
    op: Literal["progress"] = "progress"
    id: str
    notes: tuple[str, ...]


class DropItem(Data):
    op: Literal["drop"] = "drop"
    id: str


class PutTurn(Data):
    op: Literal["turn"] = "turn"
    turn: TurnState


class MarkStopping(Data):
    op: Literal["stop"] = "stop"
    turn_id: str
    intent: ev.StopIntent


class AddWaiting(Data):
    op: Literal["wait"] = "wait"
    input: Waiting


class DropWaiting(Data):
    op: Literal["unwait"] = "unwait"
    id: str


class AddPending(Data):
    """The event itself is the request."""

    op: Literal["ask"] = "ask"


class DropPending(Data):
    op: Literal["settle"] = "settle"
    request_id: str


class AddCounts(Data):
    op: Literal["count"] = "count"
    historical_messages: int
    working_messages: int
    usage: Usage


Change = Annotated[
    PutItem
    | AppendText
    | AppendThinking
    | AppendProgress
    | DropItem
    | PutTurn
    | MarkStopping
    | AddWaiting
    | DropWaiting
    | AddPending
    | DropPending
    | AddCounts,
    Field(discriminator="op"),
]


class Changes:
    def __init__(self) -> None:
        self._start_step()

    @classmethod
    async def after(cls, store: EventStore, log_id: str, seq: int) -> Self:
        """The fold, ready for the event that follows `seq`."""
        changes = cls()
        starts = await store.read(log_id, through=seq, limit=1, backward=True, types=STEP_STARTS)
        if starts:
            async for record in store.scan(log_id, after=starts[0].seq - 1, through=seq):
                changes.apply(ev.decode(record))
        return changes

    def apply(self, entry: Entry) -> list[Change]:
        if entry.payload.type in STEP_STARTS:
            self._start_step()
        items = [self._item_change(entry, id) for id in self._items.apply(entry)]
        return [*items, *self._counts(entry), *_session_changes(entry)]

    def _start_step(self) -> None:
        self._items = Items()
        self._context = WorkingContext()
        self._streamed: dict[str, str] = {}  # each open item's tool name, which may arrive late
        self._thinking: set[str] = set()

    def _item_change(self, entry: Entry, id: str) -> Change:
        match entry.payload:
            case ev.ToolChunk(chunk=notes):
                return AppendProgress(id=id, notes=notes)
            case ev.ModelChunk(chunk=chunk) if chunk.thinking:
                if id in self._thinking:
                    return AppendThinking(id=id, text=chunk.thinking)
                self._thinking.add(id)
                self._streamed[id] = ""
            case ev.ModelChunk(chunk=chunk):
                calls = chunk.tool_calls
                name = calls[0].name if calls else ""
                if self._streamed.get(id) == name:
                    return AppendText(id=id, text=calls[0].input_json if calls else chunk.text)
                self._streamed[id] = name
        return PutItem(item=self._items[id]) if id in self._items else DropItem(id=id)

    def _counts(self, entry: Entry) -> Iterator[Change]:
        if isinstance(entry.payload, WITH_MESSAGE):
            before = len(self._context.messages)
            self._context.apply(entry)
            yield AddCounts(
                historical_messages=1,
                working_messages=len(self._context.messages) - before,
                usage=entry.payload.message.usage or Usage(),
            )
        elif isinstance(entry.payload, ev.HookDecided | ev.ContextCompacted):
            if added := added_by(entry.payload):
                yield AddCounts(historical_messages=0, working_messages=added, usage=Usage())
        elif isinstance(entry.payload, ev.ModelConsulted) and (usage := entry.payload.usage):
            yield AddCounts(historical_messages=0, working_messages=0, usage=usage)


def _session_changes(entry: Entry) -> Iterator[Change]:
    if turn := stated_by(entry):
        yield PutTurn(turn=turn)
    match entry.payload:
        case ev.InputReceived(message=message):
            yield AddWaiting(input=Waiting._of(message, entry.turn_id))
        case ev.UserMessage(message=message) if message.input_kind:
            yield DropWaiting(id=message.id)
        case ev.TurnStarted() | ev.TurnCancelled() if entry.turn_id and not entry.run_id:
            yield DropWaiting(id=entry.turn_id)
        case ev.StopRequested(intent=intent) if entry.turn_id:
            yield MarkStopping(turn_id=entry.turn_id, intent=intent)
        case ev.InteractionRequested():
            yield AddPending()
        case ev.InteractionResolved(request_id=request_id):
            yield DropPending(request_id=request_id)
