"""What a worker remembers of one session: a fold of its messages, hook decisions and state."""

import asyncio
import math
from collections.abc import Sequence

from perdure.actors.agent.custom import Ledger, Reducers
from perdure.actors.agent.window import is_request, window_of
from perdure.actors.effects import Order
from perdure.actors.errors import ConfigurationError
from perdure.actors.media import Source, read_media, with_sources
from perdure.eventstore.events import Entry, Record
from perdure.eventstore.store import EventStore
from perdure.projections import events as ev
from perdure.projections.media import Base64Source, StoredSource
from perdure.projections.messages import Message
from perdure.projections.transcript import CONTEXT_TYPES, WorkingContext

_STOPS_LATER = (
    "PreCall",
    "PreContext",
    "ContextOverflow",
    "PreReasoning",
    "PreSummary",
    "PostActing",
)


class SessionView:
    def __init__(
        self, store: EventStore, log_id: str, reducers: Reducers, window: int | None
    ) -> None:
        self._store = store
        self._log_id = log_id
        self._reducers = reducers
        self._window = window
        self._seq = 0
        self._reading = asyncio.Lock()
        self._context = WorkingContext()
        self._states = reducers.initial()
        self._problem: ConfigurationError | None = None
        self._media: dict[str, str] | None = None  # None until a message has some
        self.unscreened = 0
        """How many of the last messages are the user's, and no PreCall hook has seen."""
        self.decisions: dict[str, Entry] = {}
        """By point, those since the last message."""
        self.stop: Entry | None = None
        """A hook's stop that no reply has followed yet."""

    @property
    def messages(self) -> list[Message]:
        return self._context.messages

    def windowed(self, messages: list[Message]) -> list[Message]:
        return list(window_of(messages, self._window) if self._window else messages)

    def ledger(self) -> Ledger:
        return Ledger(self._reducers, self._states)

    def brief(self, order: Order) -> None:
        """Take what came with an order, unless that would leave a gap."""
        after = order.records_after
        if after is not None and after <= self._seq and not self._reading.locked():
            for record in order.records:
                if record.seq > self._seq:
                    self._learn(record)
            self._seq = max(self._seq, order.head)

    async def catch_up(self, order: Order, through: int) -> None:
        """Raises `ConfigurationError` if this agent cannot make sense of the session's state."""
        self._reducers.check_known(order.custom_kinds)
        async with self._reading:
            if self._seq < through:
                custom = {ev.CUSTOM + kind.name for kind in order.custom_kinds}
                start = self._seq or await self._first_needed(order.compacted_at, through)
                if custom:
                    await self._read(custom, start)
                self._seq = start
                await self._read(CONTEXT_TYPES | custom, through)
                self._seq = through
        if self._problem:
            raise self._problem.with_traceback(None)

    async def stored_media(self, id: str) -> str | None:
        return await read_media(self._store, self._log_id, id)

    async def with_media(self, messages: Sequence[Message]) -> Sequence[Message]:
        """The messages with their data in place of each stored source."""
        if self._media is None:
            return messages
        sources = [block.source for message in messages for block in message.media]
        held: dict[str, str] = {}
        for id in {source.id for source in sources if isinstance(source, StoredSource)}:
            data = self._media.get(id) or await self.stored_media(id)
            if data is None:
                raise ConfigurationError(f"This session holds no media with the id {id!r:.80}.")
            held[id] = data
        self._media = held

        def filled(source: Source) -> Source:
            if isinstance(source, StoredSource):
                return Base64Source(media_type=source.media_type, data=held[source.id])
            return source

        return [
            each.model_copy(update={"content": with_sources(each.content, filled)})
            if each.media
            else each
            for each in messages
        ]

    async def _first_needed(self, compacted_at: int, through: int) -> int:
        """The seq before it. Waking reads a window, or what compaction kept, and no history."""
        if not (self._window or compacted_at):
            return 0
        count, first_kept = 0, None
        async for record in self._store.scan(
            self._log_id, after=0, through=through, backward=True, types=CONTEXT_TYPES
        ):
            match ev.decode(record).payload:
                case ev.ContextCompacted() as compacted:
                    first_kept = first_kept or compacted.first_kept
                case ev.HookDecided(replaced=tuple(), messages=tuple(messages)):
                    if any(isinstance(m, Message) and m.id == first_kept for m in messages):
                        return record.seq - 1
                case ev.UserMessage(message=m) | ev.AssistantMessage(message=m):
                    full = (count := count + 1) > (self._window or math.inf)
                    if m.id == first_kept or (full and is_request(m)):
                        return record.seq - 1
                case ev.ToolFinished():
                    count += 1
        return 0

    async def _read(self, types: frozenset[str] | set[str], through: int) -> None:
        scan = self._store.scan(self._log_id, after=self._seq, through=through, types=types)
        async for record in scan:
            self._learn(record)

    def _learn(self, record: Record) -> None:
        entry = ev.decode(record)
        self._seq = record.seq
        self._context.apply(entry)
        match entry.payload:
            case ev.Custom() as custom if self._problem is None:
                try:
                    self._reducers.apply(self._states, custom)
                except ConfigurationError as error:
                    self._problem = error
            case ev.HookDecided(point=point, stop=stop, messages=messages):
                self.decisions[point] = entry
                self.unscreened = 0 if point == "PreCall" else self.unscreened
                self.stop = entry if stop is not None and point in _STOPS_LATER else self.stop
                for each in messages or ():
                    if isinstance(each, Message):
                        self._note_media(each)
            case ev.UserMessage(message=message) | ev.ToolFinished(message=message):
                self.decisions = {}
                self._note_media(message)
                hint = message.input_kind == "hint"
                self.unscreened += message.role == "user" and (self.unscreened > 0 or not hint)
            case ev.ContextCompacted():
                self.unscreened = min(self.unscreened, len(self.messages) - 1)
            case ev.AssistantMessage():
                self.decisions, self.unscreened, self.stop = {}, 0, None
                self._forget_the_old()

    def _note_media(self, message: Message) -> None:
        if self._media is None and message.media:
            self._media = {}

    def _forget_the_old(self) -> None:
        messages = self._context.messages
        if self._window and len(messages) > 2 * self._window:
            starts = range(len(messages) - self._window - 1, 0, -1)
            begins = (
                n for n in starts if is_request(messages[n]) and not is_request(messages[n - 1])
            )
            del messages[: next(begins, 0)]
