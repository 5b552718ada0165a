"""Catching what tools, APP and loggers print, which would otherwise bypass the screen."""

import contextlib
import io
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from perdure.cli.text import clean


class _Lines(io.RawIOBase):
    def __init__(self, real: TextIO, deliver: Callable[[str], None]) -> None:
        self._real = real
        self._deliver = deliver
        self._partial = b""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._real.fileno()  # Ray hands it to `faulthandler`

    def write(self, data: Any) -> int:
        *lines, self._partial = (self._partial + bytes(data)).split(b"\n")
        for line in lines:
            self._deliver(line.decode(errors="replace").removesuffix("\r"))
        return len(data)


@contextlib.contextmanager
def diverted(to_screen: Callable[[str], None] | None) -> Iterator[None]:
    """Send printed lines to the screen, if they were bound for it, and otherwise to stderr."""
    stderr = sys.stderr

    def to_stderr(line: str) -> None:
        print(clean(line), file=stderr, flush=True)

    def stand_in(real: TextIO) -> TextIO:
        lines = _Lines(real, to_screen if to_screen and real.isatty() else to_stderr)
        return io.TextIOWrapper(io.BufferedWriter(lines), "utf-8", "replace", line_buffering=True)

    with (
        contextlib.redirect_stdout(stand_in(sys.stdout)),
        contextlib.redirect_stderr(stand_in(sys.stderr)),
    ):
        yield
