"""How messages, tool cards and notes look. Every string becomes a `Text`, never markup."""

from collections.abc import Iterable, Mapping
from itertools import groupby, islice

from rich.cells import cell_len
from rich.text import Text

from perdure.cli.text import crop, displayable, one_line, wrap
from perdure.cli.wording import answer_form, expiry, placeholder
from perdure.projections.events import Pending
from perdure.projections.items import Item
from perdure.projections.turns import TurnState

PROMPT = "❯ "  # noqa: RUF001
BRIEF_ARGUMENT_ROWS = 3
BRIEF_NOTES = 4
BRIEF_RESULT_ROWS = 8
BRIEF_THINKING_ROWS = 2

# The mark, the colour, and the words for as long as there is no result.
_STATUSES = {
    "generating_arguments": ("", "cyan", ""),
    "requested": ("…", "cyan", "not started"),
    "running": ("…", "cyan", "running"),
    "suspended": ("?", "yellow", "waiting for an answer"),
    "unknown": ("!", "yellow", "outcome unknown"),
    "interrupted": ("■", "yellow", "interrupted"),
    "cancelled": ("■", "yellow", ""),
    "success": ("✓", "green", ""),
    "error": ("✗", "red", ""),
    "denied": ("✗", "yellow", ""),
}
_REASONS = {
    "HOOK_STOP": "A hook ended the turn.",
    "MAX_ITERATIONS": "The turn reached its limit of steps.",
    "MAX_TOOL_CALLS": "The turn reached its limit of tool calls.",
}


class Layout:
    """Lines for one width, or unwrapped for None. When `brief`, long tool output is cut."""

    def __init__(self, width: int | None, *, brief: bool = False) -> None:
        self.width = width
        self._brief = brief

    def page(
        self, items: Iterable[Item], turns: Iterable[TurnState], errors: Mapping[str, str]
    ) -> list[Text]:
        statuses = {turn.turn_id: turn.status for turn in turns}
        lines: list[Text] = []
        for turn_id, group in groupby(items, lambda item: item.turn_id or ""):
            for item in group:
                lines += spaced(self.card(item) if item.kind == "tool" else self.message(item))
            lines += spaced(self.ending(statuses.get(turn_id), errors.get(turn_id)))
        return lines

    def message(self, item: Item) -> list[Text]:
        if note := item.note:
            rows = (": ".join(filter(None, [each.state, each.label])) for each in note.entries)
            style = "yellow" if note.warning else "dim"
            return self.block("\n".join([note.text, *rows]), style, "※ ", style)
        if item.input_kind == "hint":
            text = f"Hint from the agent's code: {item.text}"
            return self.block(text, "dim", "↺ ", "dim", BRIEF_RESULT_ROWS)
        if item.role == "user":
            lines = self.block(item.text, "bold", PROMPT, "bold cyan")
            return lines + self._media(item, PROMPT, "bold cyan", below=bool(lines))
        return self.thinking(item) + self.block(item.text) + self.after_reply(item)

    def thinking(self, item: Item) -> list[Text]:
        return self.block(item.thinking, "dim italic", "∴ ", "dim", BRIEF_THINKING_ROWS)

    def latest_thinking(self, item: Item) -> list[Text]:
        """One row that keeps moving, however long the model thinks."""
        room = max((self.width or 80) - 2, 2)
        tail = one_line(item.thinking[-room:]).strip()
        while cell_len(tail) > room:
            tail = tail[1:]
        return self.block(tail, "dim italic", "∴ ", "dim")

    def after_reply(self, item: Item) -> list[Text]:
        if item.status == "interrupted":
            return self.note("(cut off)")
        silent = item.status == "completed" and not (item.text or item.thinking)
        return self.note("(no reply)") if silent else []

    def card(self, item: Item) -> list[Text]:
        return self.call(item) + self.progress(item) + self.outcome(item)

    def call(self, item: Item) -> list[Text]:
        use = item.tool_calls[0]
        name = one_line(use.name)
        colour = _STATUSES[item.status][1]
        lines = self.block(f"{name} {use.input_json}", "", "● ", colour, BRIEF_ARGUMENT_ROWS)
        for line in lines[:1]:
            line.stylize("bold", 2, 2 + len(name))
        return lines

    def progress(self, item: Item) -> list[Text]:
        notes = list(item.progress)
        if self._brief and len(notes) > BRIEF_NOTES:
            notes[: 1 - BRIEF_NOTES] = [f"… {len(notes) - BRIEF_NOTES + 1} earlier notes"]
        return [line for note in notes for line in self.block(note, "dim", "  │ ", "dim", 1)]

    def outcome(self, item: Item) -> list[Text]:
        mark, colour, words = _STATUSES[item.status]
        if item.status == "requested" and item.progress:
            words = "waiting to try again"
        if not item.tool_results:
            return self.block(words, "dim", f"  {mark} ", colour)
        style = "" if item.status == "success" else colour
        text = item.text if item.text.strip() or item.media else "(empty)"
        lines = self.block(text, style, f"  {mark} ", colour, BRIEF_RESULT_ROWS)
        return lines + self._media(item, f"  {mark} ", colour, below=bool(lines))

    def request(self, pending: Pending, text: str) -> list[Text]:
        mark = "!" if pending.kind == "unknown_outcome" else "?"
        return self.block(text, "bold", f"  {mark} ", "bold yellow") + self.terms(pending, "    ")

    def terms(self, pending: Pending, indent: str = "") -> list[Text]:
        """By when, and in what form, a request wants its answer."""
        texts = [expiry(pending.expires_at)] if pending.expires_at else []
        texts += answer_form(pending.answer_schema) if pending.answer_schema else []
        return [line for text in texts for line in self.block(text, "dim", indent)]

    def ending(self, status: str | None, error: str | None, reason: str = "") -> list[Text]:
        if status == "failed":
            return self.problem(f"The turn failed: {error}" if error else "The turn failed.")
        if status == "cancelled":
            return self.note("The turn was cancelled.")
        return self.note(_REASONS.get(reason, ""))

    def problem(self, text: str) -> list[Text]:
        return self.block(text, "red", "✗ ", "red")

    def note(self, text: str) -> list[Text]:
        return self.block(text, "dim")

    def block(
        self,
        text: str,
        style: str = "",
        mark: str = "",
        mark_style: str = "",
        brief_rows: int | None = None,
    ) -> list[Text]:
        """Wrapped text that hangs from a mark."""
        if not (text := displayable(text, self.width)):
            return []
        most = brief_rows if self._brief else None
        room = None if self.width is None else self.width - len(mark)
        # One row too many is shown, since saying so would take a row as well.
        rows = list(islice(wrap(text, room), most and most + 2))
        parts = [(row.text, style) for row in rows]
        if most and len(rows) == most + 2:
            parts[most:] = [(f"… {len(text) - rows[most].start:,} more characters", "dim")]
        return [
            Text.assemble((" " * len(mark) if index else mark, mark_style), part)
            for index, part in enumerate(parts)
        ]

    def _media(self, item: Item, mark: str, mark_style: str, *, below: bool) -> list[Text]:
        lines: list[Text] = []
        for block in item.media:
            text = one_line(placeholder(block))
            if self._brief and self.width:
                text = crop(text, max(self.width - len(mark), 2))
            start = " " * len(mark) if below or lines else mark
            lines += self.block(text, "dim", start, mark_style)
        return lines


def spaced(lines: list[Text]) -> list[Text]:
    return [Text(), *lines] if lines else []


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
