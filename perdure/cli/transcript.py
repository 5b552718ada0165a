"""Turning a session's events into lines, each written once.

What an item is comes from the `Items` fold. This only tracks how much of it is on the screen.
"""

from collections import deque
from collections.abc import Iterable

from pydantic_core import to_json
from rich.text import Text

from perdure.cli.layout import Layout, spaced
from perdure.cli.screen import Screen
from perdure.cli.text import displayable, wrap
from perdure.events import Event
from perdure.eventstore.events import Entry, Record
from perdure.projections import events as ev
from perdure.projections.items import STEP_STARTS, Item, Items

_WAITING = ("suspended", "unknown")


class Transcript:
    def __init__(self, screen: Screen) -> None:
        self.seq = 0
        """The last event that was applied."""
        self.first_seq = 0
        """Items that opened before this event are folded, but not shown."""
        self.holding = False
        """Keeps back an unfinished reply, which is void if its process has died."""
        self.failures: dict[str | None, str] = {}
        """The error of each turn that has failed and was not resumed."""
        self.stray: deque[str] = deque()
        """Lines that other code printed. Any thread may add to it."""
        self._screen = screen
        self._lines: list[Text] = []
        self._items = Items()  # of the current step only, so that a frame's cost stays flat
        self._written: dict[str, int] = {}  # characters of each reply
        self._closed: dict[str, Item] = {}  # as each item was when it was last written
        self._open_card: str | None = None  # the last thing written is this card's question
        self._ending: ev.TurnStopped | None = None

    @property
    def layout(self) -> Layout:
        return Layout(self._screen.width, brief=self._screen.is_terminal)

    def add(self, lines: Iterable[Text]) -> None:
        if lines := list(lines):
            self._lines += lines
            self._open_card = None

    def apply(self, event: Event) -> None:
        entry = _entry(event)
        match entry.payload:
            case _ if event.type in STEP_STARTS or event.type == ev.TurnStarted.type:
                self._advance(stopped=True)
                self._items, self._written, self._closed = Items(), {}, {}
            case ev.ModelRetried(reason=reason) if self._written:
                self.add(self.layout.note(f"(cut off) {reason} The reply starts again."))
            case ev.TurnResumed():
                self._ending = None
                self.failures.pop(event.turn_id, None)
            case ev.TurnStopped() as ending if event.run_id:  # a queued turn has shown nothing
                self._ending = ending
                if ending.status == "failed":
                    self.failures[event.turn_id] = ending.error or ""
        self._items.apply(entry)
        self.seq = event.seq

    def ask(self, pending: ev.Pending, text: str) -> None:
        """Write a waiting call's card, with a question where its result will follow."""
        layout = self.layout
        for item in self._items.all():
            if item.kind == "tool" and item.tool_calls[0].id == pending.call_id:
                card = layout.call(item) + layout.progress(item) + layout.request(pending, text)
                self.add(spaced(card))
                self._open_card = item.id

    def draw(self, footer: Text | None = None) -> None:
        """Write what is final. With a footer, also show what is under way above it."""
        while self.stray:
            self.add(self.layout.note(self.stray.popleft()))
        live = self._advance(stopped=False)
        lines, self._lines = self._lines, []
        self._screen.draw(lines, [*live, Text(), footer] if footer else [])

    def _advance(self, *, stopped: bool) -> list[Text]:
        """Add the lines that have become final, and return those that may still change."""
        layout = self.layout
        ending, self._ending = self._ending, None
        stopped = stopped or ending is not None
        live: list[Text] = []
        cards: list[Text] = []
        waiting: list[Text] = []
        for item in self._items.all():
            if item.seq < self.first_seq or self._closed.get(item.id) == item:
                continue
            if item.kind == "message":
                live += self._advance_message(layout, item)
            elif item.status in _WAITING and not item.tool_results:
                waiting += spaced(layout.card(item))  # `ask` writes it, when its turn comes
            elif stopped or (item.tool_results and not cards):
                self._close_card(layout, item)
            elif not (self.holding and item.status == "generating_arguments"):
                cards += spaced(layout.card(item))
        if ending:
            self.add(spaced(layout.ending(ending.status, ending.error)))
        return live + cards + waiting

    def _advance_message(self, layout: Layout, item: Item) -> list[Text]:
        generating = item.status == "generating"
        if generating and self.holding:
            return []
        if not generating and item.id not in self._written:
            self.add(spaced(layout.message(item)))
            self._closed[item.id] = item
            return []
        written = self._written.get(item.id, 0)
        rows = list(wrap(displayable(item.text, layout.width)[written:], layout.width))
        lines = [Text(row.text) for row in rows]
        if not generating:
            self.add(lines + layout.after_reply(item))
            self._closed[item.id] = item
            return []
        if len(rows) == 1:
            return lines if written else spaced(lines)
        self.add(lines[:-1] if written else spaced(lines[:-1]))
        self._written[item.id] = written + rows[-1].start
        return lines[-1:]

    def _close_card(self, layout: Layout, item: Item) -> None:
        earlier = self._closed.get(item.id)
        if self._open_card == item.id:
            self.add(layout.outcome(item))
        elif earlier and earlier.progress == item.progress:
            self.add(spaced(layout.call(item) + layout.outcome(item)))
        else:
            self.add(spaced(layout.card(item)))
        self._closed[item.id] = item


def _entry(event: Event) -> Entry:
    return ev.decode(
        Record(
            seq=event.seq,
            type=event.type,
            version=event.schema_version,
            at=event.occurred_at,
            turn_id=event.turn_id,
            run_id=event.run_id,
            key=None,
            data=to_json(event.payload).decode(),
        )
    )
