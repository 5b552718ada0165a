"""Where each event of a log's file is. It lives in memory, and reads only new lines."""

import itertools
import os
from bisect import bisect_right
from collections.abc import Collection
from pathlib import Path
from sys import intern
from typing import BinaryIO, NamedTuple

from perdure.eventstore.errors import DamagedLogError
from perdure.eventstore.events import Record
from perdure.eventstore.files import lines

LANDMARK_BYTES = 512


class Place(NamedTuple):
    seq: int
    type: str | None  # None if the line is damaged. Its seq is then a guess.
    offset: int
    line: int


class Index:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._clear()

    def _clear(self) -> None:
        self.extra_lines: list[int] = []  # those that stand for no event
        self._places: list[Place] = []
        self._keyed: dict[str, Place] = {}
        self._damaged: list[Place] = []
        self._end = self._lines = 0
        self._version = (0, 0)
        self._landmark = b""

    def catch_up(self, end: int) -> None:
        with self._path.open("rb") as file:
            stat = os.fstat(file.fileno())
            if (version := (stat.st_ino, stat.st_mtime_ns)) == self._version and end == self._end:
                return
            grew = version[0] == self._version[0] and end > self._end
            whole = not self._damaged and self._landmark.endswith(b"\n")
            if not (grew and whole and self._landmark == self._last_bytes(file)):
                self._clear()  # it may have been edited or replaced
            file.seek(self._end)
            while self._end < end and (raw := file.readline()):
                self._lines += 1
                if lines.trimmed(raw):
                    self._add(lines.decode(raw))
                self._end += len(raw)
            self._version, self._landmark = version, self._last_bytes(file)

    def _last_bytes(self, file: BinaryIO) -> bytes:
        count = min(self._end, LANDMARK_BYTES)
        return os.pread(file.fileno(), count, self._end - count)

    def _add(self, line: lines.Line | None) -> None:
        places = self._places
        if line is None or not line.sound:
            places.append(Place(places[-1].seq + 1 if places else 1, None, self._end, self._lines))
            self._damaged.append(places[-1])
            return
        record = line.record
        while places and places[-1].type is None and places[-1].seq >= record.seq:
            self.extra_lines.append(places.pop().line)
            self._damaged.pop()
        if places and places[-1].seq >= record.seq:
            self.extra_lines.append(self._lines)
            return
        places.append(Place(record.seq, intern(record.type), self._end, self._lines))
        if record.key is not None:
            self._keyed[record.key] = places[-1]

    def read(
        self,
        after: int,
        through: int | None,
        limit: int,
        backward: bool = False,
        types: Collection[str] | None = None,
    ) -> list[Record]:
        span = range(
            self._count(after), len(self._places) if through is None else self._count(through)
        )
        places = (self._places[at] for at in (reversed(span) if backward else span))
        wanted = (each for each in places if types is None or not each.type or each.type in types)
        with self._path.open("rb") as file:
            return [self._record(file, each) for each in itertools.islice(wanted, max(limit, 0))]

    def _count(self, through: int) -> int:
        return bisect_right(self._places, through, key=lambda place: place.seq)

    def find(self, key: str) -> Record | None:
        """A damaged line may have had the key. To say that none has could run a request twice."""
        candidates = list(filter(None, [self._keyed.get(key), *self._damaged[-1:]]))
        if not candidates:
            return None
        with self._path.open("rb") as file:
            return self._record(file, max(candidates, key=lambda place: place.seq))

    def _record(self, file: BinaryIO, place: Place) -> Record:
        file.seek(place.offset)
        line = lines.decode(file.readline())
        if line and line.sound and line.record.seq == place.seq:
            return line.record
        self._version = (0, 0)  # in case it was edited unnoticed
        fault = (
            "does not match its checksum"
            if line
            else "is not as perdure wrote it: one line of compact JSON in UTF-8, ended by LF"
        )
        raise DamagedLogError(
            f"Event {place.seq}, on line {place.line} of {self._path}, {fault}. "
            "Undo the change, restore the file from a backup, or delete this session."
        )
