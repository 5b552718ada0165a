"""Making other people's text safe for a terminal, and fitting it into rows."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

TAB_CELLS = 4

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_CONTROL_PICTURES = 0x2400  # Unicode's symbols for the first 32 codes, such as ␛


class Row(NamedTuple):
    start: int  # in the text that was wrapped
    text: str


def clean(text: str) -> str:
    """The text with a visible stand-in for each control character but newline and tab."""
    return _CONTROL.sub(_stand_in, text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return clean(text).replace("\n", " ").replace("\t", " ")


def displayable(text: str, width: int | None) -> str:
    """Clean text for `wrap`. A tab's width depends on its column, so on a screen it is spaces."""
    text = clean(text.rstrip()).lstrip("\n")
    return text if width is None else text.expandtabs(TAB_CELLS)


def wrap(text: str, width: int | None) -> Iterator[Row]:
    """Rows of at most `width` cells. Adding to the text changes no row but the last."""
    start = 0
    for line in text.split("\n"):
        at = 0
        while width is not None and (end := _row_end(line, at, max(width, 2))) < len(line):
            yield Row(start + at, line[at:end].rstrip(" "))
            at = end + (line[end] == " ")
        if at < len(line) or not line:
            yield Row(start + at, line[at:])
        start += len(line) + 1


def crop(line: str, width: int) -> str:
    fits = _fitting(line, 0, width) == len(line)
    return line if fits else line[: _fitting(line, 0, width - 1)] + "…"


def _stand_in(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(_CONTROL_PICTURES + code) if code < 0x20 else "\ufffd"


def _row_end(line: str, at: int, width: int) -> int:
    end = _fitting(line, at, width)
    if end == len(line) or line[end] == " ":
        return end
    # A space early in the row is no reason to leave the rest empty: Chinese has few of them.
    return line.rfind(" ", (at + end) // 2, end) + 1 or end


def _fitting(line: str, at: int, width: int) -> int:
    """Where the text from `at` fills `width` cells. It looks at no more than a row can hold."""
    if (window := line[at : at + width + 1]).isascii():
        return at + min(width, len(window))
    window = line[at : at + 4 * width]  # marks and joiners take no cell
    return at + (len(window) if cell_len(window) <= width else len(chop_cells(window, width)[0]))
