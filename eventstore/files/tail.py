"""Where a log's file really ends. It is read from the back, so its length does not matter."""

import itertools
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from perdure.eventstore.files import disk, lines
from perdure.eventstore.files.lines import Commit


class Tail(NamedTuple):
    end: int  # in bytes. What follows is a torn append.
    head: int
    commit: Commit | None  # the last that can be read
    damaged: bool = False  # whether lines that are neither sound nor torn follow that commit


EMPTY = Tail(0, 0, None)


def find_tail(path: Path) -> Tail:
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return EMPTY
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return _last_commit(content, _before_holes(content))


def _backward(content: mmap.mmap, end: int) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, each with where it ends."""
    while end:
        start = content.rfind(b"\n", 0, end - 1) + 1
        if lines.trimmed(raw := content[start:end]):
            yield end, raw
        end = start


def _before_holes(content: mmap.mmap) -> int:
    """A disk may write an append's last block and lose an earlier one."""
    found = _backward(content, len(content))
    _, raw = next(found, (0, b""))
    if (last := lines.decode(raw)) and last.commit:
        for end, raw in itertools.islice(found, max(last.commit.lines - 1, 0)):
            if lines.is_torn(raw):
                return end
    return len(content)


def _last_commit(content: mmap.mmap, size: int) -> Tail:
    """A damaged line may have been a commit, so it counts, and so do the lines before it."""
    damaged_end = counted = 0
    tail = EMPTY
    for end, raw in _backward(content, size):
        line = None if (torn := lines.is_torn(raw)) else lines.decode(raw)
        if line and line.sound and line.commit:
            tail = Tail(end, line.record.seq, line.commit)
            break
        if not (torn or damaged_end or (line and line.sound)):
            damaged_end = end
        counted += bool(damaged_end)
    return Tail(damaged_end, tail.head + counted, tail.commit, True) if damaged_end else tail


def write_after(path: Path, end: int, content: bytes) -> None:
    """Drops a torn append first. If the write fails, no reader will take it for committed."""
    with path.open("r+b", buffering=0) as file:
        if file.seek(0, os.SEEK_END) > end:
            file.truncate(end)
            disk.sync(file.fileno())  # or a crash could mix the old lines with the new
        if end and os.pread(file.fileno(), 1, end - 1) != b"\n":
            content = b"\n" + content
        file.seek(end)
        try:
            unwritten = memoryview(content)
            while unwritten:
                unwritten = unwritten[file.write(unwritten) :]
            disk.sync(file.fileno())
        except OSError:
            file.truncate(end)
            raise
