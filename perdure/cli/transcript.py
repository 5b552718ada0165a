"""Turning a session's events into lines, each written once.

What an item is comes from the `Items` fold. This only tracks how much of it is on the screen.
"""

import math
import time
from collections import deque
from collections.abc import Iterable

from pydantic_core import to_json
from rich.text import Text

from perdure.cli.layout import PROMPT, Layout, spaced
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
        self._written: dict[str, str] = {}  # the start of each reply, which cannot be erased
        self._closed: dict[str, Item] = {}  # as each item was when it was last written
        self._open_card: str | None = None  # the last thing written is this card's question
        self._ending: ev.TurnStopped | None = None
        self._retry_at: dict[str | None, int] = {}  # by tool call, and under None for the model

    @property
    def layout(self) -> Layout:
        return Layout(self._screen.width, brief=self._screen.is_terminal)

    @property
    def seconds_to_retry(self) -> int:
        """Until the next backoff is over. 0 if nothing waits for one."""
        waits = [at / 1000 - time.time() for at in self._retry_at.values()]
        return math.ceil(min((wait for wait in waits if wait > 0), default=0))

    def add(self, lines: Iterable[Text]) -> None:
        if lines := list(lines):
            self._lines += lines
            self._open_card = None

    def echo(self, command: str) -> None:
        self.add(spaced(self.layout.block(command, "cyan", PROMPT, "cyan")))

    def menu(self, title: str, entries: Iterable[tuple[str, str]]) -> None:
        self.add(spaced(self.layout.note(title)))
        for name, meaning in entries:
            self.add(self.layout.block(meaning, "", f"  {name:14}", "cyan"))

    def apply(self, event: Event) -> None:
        self.seq = event.seq
        if event.type == ev.MediaStored.type:
            return  # megabytes, of which nothing is shown
        entry = _entry(event)
        match entry.payload:
            case _ if event.type in STEP_STARTS or event.type == ev.TurnStarted.type:
                self._advance(stopped=True)
                self._items, self._written, self._closed = Items(), {}, {}
            case ev.ModelRetried() as retry if event.seq >= self.first_seq:
                self._note_retry(retry)
            case ev.ToolRetried(tool_call_id=id, retry_at=at):
                self._retry_at[id] = at
            case ev.ToolFinished(tool_call_id=id):
                self._retry_at.pop(id, None)
            case ev.RunEnded():
                self._retry_at.pop(None, None)
            case ev.TurnResumed():
                self._ending = None
                self.failures.pop(event.turn_id, None)
            case ev.TurnStopped() as ending if event.run_id:  # a queued turn has shown nothing
                self._ending = ending
                if ending.status == "failed":
                    self.failures[event.turn_id] = ending.error or ""
        for id in self._items.apply(entry):
            if id not in self._items and self._written.pop(id, None) is not None:
                self.add(self.layout.note("(withdrawn) The text above is no part of the reply."))

    def ask(self, pending: ev.Pending, text: str) -> None:
        """Write a waiting call's card, with a question where its result will follow."""
        layout, items = self.layout, self._items.all()
        if pending.asked_by:
            self.add(spaced(layout.note(f"From {' → '.join(pending.asked_by)}:")))
            items = [_card_of(pending)]
        for item in items:
            if item.kind == "tool" and item.tool_calls[0].id == pending.call_id:
                # Nobody should approve arguments that were cut off.
                call = (Layout(layout.width) if pending.kind == "confirmation" else layout).call
                card = call(item) + layout.progress(item) + layout.request(pending, text)
                self.add(spaced(card))
                self._open_card = item.id

    def draw(self, footer: Text | None = None) -> None:
        """Write what is final. With a footer, also show what is under way above it."""
        while self.stray:
            self.add(self.layout.note(self.stray.popleft()))
        live = self._advance(stopped=False)
        lines, self._lines = self._lines, []
        self._screen.draw(lines, [*live, Text(), footer] if footer else [])

    def _note_retry(self, retry: ev.ModelRetried) -> None:
        cut_off, self._written = bool(self._written), {}
        if retry.retry_at is None:
            text = f"{retry.reason} The reply starts again." if cut_off else ""
        else:
            self._retry_at[None] = retry.retry_at
            sequel = "A fallback model takes over." if retry.fallback else "It will be tried again."
            text = f"The model failed: {retry.reason.rstrip('.')}. {sequel}"
        note = self.layout.note
        self.add(note(f"(cut off) {text}") if cut_off else spaced(note(text)))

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
            if item.kind != "tool":
                live += self._advance_message(layout, item)
            elif item.status in _WAITING and not item.tool_results:
                waiting += spaced(layout.card(item))  # `ask` writes it, when its turn comes
            elif stopped or (item.tool_results and not cards):
                self._close_card(layout, item)
            elif not (self.holding and item.status == "generating_arguments"):
                cards += spaced(layout.card(item))
        if ending:
            self.add(spaced(layout.ending(ending.status, ending.error, ending.reason)))
        return live + cards + waiting

    def _advance_message(self, layout: Layout, item: Item) -> list[Text]:
        generating = item.status == "generating"
        if generating and self.holding:
            return []
        text, written = displayable(item.text, layout.width), self._written.get(item.id, "")
        if not generating:
            if not written:
                self.add(spaced(layout.message(item)))
            elif text.startswith(written):
                rest = [Text(row.text) for row in wrap(text[len(written) :], layout.width)]
                self.add(rest + layout.after_reply(item))
            else:
                self.add(layout.note("(withdrawn) The text above was replaced with:"))
                self.add(spaced(layout.block(item.text) or layout.note("(no reply)")))
            self._written.pop(item.id, None)
            self._closed[item.id] = item
            return []
        if not text:
            return spaced(layout.latest_thinking(item))
        rows = list(wrap(text[len(written) :], layout.width))
        lines = [Text(row.text) for row in rows]
        if not written:
            lines = spaced(layout.thinking(item) + lines)
        if len(rows) == 1:
            return lines
        self.add(lines[:-1])
        self._written[item.id] = text[: len(written) + rows[-1].start]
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


def _card_of(pending: ev.Pending) -> Item:
    """A descendant's call has no item in this log."""
    return Item(
        id=pending.request_id,
        kind="tool",
        role="tool",
        turn_id=None,
        run_id=None,
        seq=0,
        status="suspended",
        content=(pending.call,),
    )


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
