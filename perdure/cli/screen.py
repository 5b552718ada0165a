"""Output: lines that stay, and below them a few rows that are redrawn.

Only what has scrolled off the screen cannot be erased. So a line is written for good as soon as
it is final, and the redrawn part is always shorter than the screen.
"""

import os
from collections.abc import Sequence
from typing import TextIO

from rich.console import Console
from rich.text import Text

FALLBACK_SIZE = os.terminal_size((80, 24))

# Row by row: told to erase everything below its top row, tmux saves it all to the scrollback.
_ERASE_ROW, _UP = "\r\x1b[K", "\x1b[A"
_WRAP_OFF, _WRAP_ON = "\x1b[?7l", "\x1b[?7h"


class Screen:
    """On anything but a terminal there is no colour, wrapping or redrawing."""

    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.is_terminal = file.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self._console = Console(file=file, force_terminal=self.is_terminal)
        self._live: list[Text] = []

    @property
    def width(self) -> int | None:
        return self._size.columns if self.is_terminal else None

    def draw(self, lines: Sequence[Text] = (), live: Sequence[Text] = ()) -> None:
        """Add `lines` for good, and replace the redrawn rows with `live`."""
        if self.is_terminal:
            self._draw_on_terminal(lines, self._fitted(live))
        else:
            self.file.write("".join(f"{line.plain}\n" for line in lines))
        self.file.flush()

    def _draw_on_terminal(self, lines: Sequence[Text], live: list[Text]) -> None:
        if not lines and live == self._live:
            return
        output = self._erasure() + self._styled(lines) + ("\n" if lines else "")
        if live:
            # Terminals disagree on some characters' widths, and a row must stay one row.
            output += _WRAP_OFF + self._styled(live) + _WRAP_ON
        self._live = live
        self.file.write(output)

    def _erasure(self) -> str:
        # A terminal that was narrowed since has wrapped the rows anew.
        columns = self._size.columns
        rows = sum(max(1, -(-row.cell_len // columns)) for row in self._live)
        return _UP.join([_ERASE_ROW] * rows)

    def _fitted(self, live: Sequence[Text]) -> list[Text]:
        columns, height = self._size
        room = max(1, height - 2)
        if len(live) > room:
            more = Text(f"… {len(live) - room + 2} more lines", "dim")
            live = [*live[: max(0, room - 2)], more, live[-1]][-room:]
        rows = [row.copy() for row in live]
        for row in rows:
            row.truncate(columns, overflow="ellipsis")
        return rows

    def _styled(self, lines: Sequence[Text]) -> str:
        with self._console.capture() as capture:
            self._console.print(Text("\n").join(lines), soft_wrap=True, end="")
        return capture.get()

    @property
    def _size(self) -> os.terminal_size:
        size = os.get_terminal_size(self.file.fileno())
        return size if all(size) else FALLBACK_SIZE
