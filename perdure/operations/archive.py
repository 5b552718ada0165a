"""The format of backups and exports, which `docs/operations.md` describes."""

import codecs
import contextlib
import hashlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from pydantic import Field, ValidationError
from pydantic_core import to_json

from perdure.actors.errors import InputError
from perdure.eventstore.events import Data, Record, now_ms
from perdure.eventstore.store import Checkpoint, LogInfo, SessionKey, Summary
from perdure.operations import files
from perdure.operations.logs import WholeLog
from perdure.operations.reports import Problem

FORMAT = "perdure-backup"
VERSION = 1

_SESSION, _CHECKSUM, _END = b'{"agent":', b'{"sha256":', b'{"end":'
_MISTAKEN = {
    b"SQLite format": "It is a SQLite file, which --store opens",
    b"PK\x03\x04": "It is a zip archive, so unpack it first",
    codecs.BOM_UTF16_LE: "It is UTF-16 text, so convert it to UTF-8",
    codecs.BOM_UTF16_BE: "It is UTF-16 text, so convert it to UTF-8",
}


class _Kind(Data):
    """The part of the first line that every version has."""

    format: str
    version: int


class _Header(_Kind):
    created_at: int
    seal: str | None


class _Session(Data):
    agent: str
    id: str
    log_id: str = Field(pattern=r"^[0-7][0-9a-f]{15}$")
    head: int = Field(ge=1)
    updated_at: int
    status: str
    title: str
    user: str | None
    wake_at: int | None


class _Event(Data):
    seq: int
    type: str
    version: int
    at: int
    turn_id: str | None
    run_id: str | None
    key: str | None
    data: str


class _Cache(Data):
    checkpoint: Checkpoint | None


class _End(Data):
    end: int


class Writer:
    def __init__(self, file: files.NewFile, seal: str | None) -> None:
        self._file = file
        self._sessions = 0
        file.add([to_json(_Header(format=FORMAT, version=VERSION, created_at=now_ms(), seal=seal))])

    def add(self, log: WholeLog) -> None:
        lines = _checksummed(_lines(log))
        self._file.add([next(lines)])  # apart, so that damage to its events leaves its name
        self._file.add(lines)
        self._sessions += 1

    def finish(self) -> None:
        self._file.add([to_json(_End(end=self._sessions))])


def _lines(log: WholeLog) -> Iterator[bytes]:
    key, log_id, _, head, updated_at, summary = log.info
    fields = key._asdict() | summary._asdict()
    yield to_json(_Session(log_id=log_id, head=head, updated_at=updated_at, **fields))
    for record in log.records:
        yield to_json(_Event(**record._asdict()))
    yield to_json(_Cache(checkpoint=log.checkpoint))


def _checksummed(lines: Iterator[bytes]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(line + b"\n")
        yield line
    yield to_json({"sha256": digest.hexdigest()})


class Reader:
    """Refuses at once a file that is no backup, or is a newer release's."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self.size = path.stat().st_size
        self.position = file.tell
        pieces = files.contents(file)
        # The first piece alone decides, so that a huge file without lines is not read.
        start = next(filter(None, pieces), b"")
        self.seal = self._header(start).seal
        self._lines = files.lines_of(chain([start], pieces))
        next(self._lines)

    def _header(self, start: bytes) -> _Header:
        line = next(files.lines_of([start]), b"")
        with contextlib.suppress(ValidationError):
            if (kind := _Kind.model_validate_json(line)).format == FORMAT:
                if kind.version > VERSION:
                    raise InputError(
                        f"{self.path} is a backup of version {kind.version}, and this release "
                        f"reads version {VERSION}. Upgrade perdure."
                    )
                return _Header.model_validate_json(line)
        causes = (cause for sign, cause in _MISTAKEN.items() if start.startswith(sign))
        otherwise = "Its first line is damaged, or was reformatted" if line else "It is empty"
        raise InputError(f"{self.path} is not a perdure backup. {next(causes, otherwise)}.")

    def sessions(self) -> Iterator[WholeLog | Problem]:
        seen = 0
        with files.explained("read", self.path):
            for block in self._blocks():
                if (count := _count_in(block[0])) is None:
                    seen += 1
                    yield _parsed(block) or self._damaged(block)
                    continue
                if seen < count:
                    yield self._problem(f"lacks {count - seen:,} of its {count:,} sessions")
                if next(self._lines, None):
                    yield self._problem("goes on after its end marker, and that part was not read")
                return
        yield self._problem("has no end marker, so it was cut short and sessions may be missing")

    def _blocks(self) -> Iterator[list[bytes]]:
        block: list[bytes] = []
        for line in self._lines:
            if block and line.startswith((_SESSION, _END)):
                yield block
                block = []
            block.append(line)
            if line.startswith((_CHECKSUM, _END)):
                yield block
                block = []
        if block:
            yield block

    def _damaged(self, block: list[bytes]) -> Problem:
        try:
            session = _Session.model_validate_json(block[0])
        except ValidationError:
            return self._problem("has a damaged part, whose session cannot be named")
        key = SessionKey(session.agent, session.id)
        return self._problem("has a damaged copy of this session", key)

    def _problem(self, fault: str, key: SessionKey | None = None) -> Problem:
        return Problem._of(key, f"{self.path} {fault}. Try another copy, or an earlier backup.")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Reader]:
    with contextlib.ExitStack() as exits:
        with files.explained("read", path):
            if path.exists() and not path.is_file():
                raise InputError(f"{path} is a folder, a pipe or a device. Name a backup's file.")
            reader = Reader(path, exits.enter_context(path.open("rb")))
        yield reader


def _count_in(line: bytes) -> int | None:
    try:
        return _End.model_validate_json(line).end if line.startswith(_END) else None
    except ValidationError:
        return None


def _parsed(block: list[bytes]) -> WholeLog | None:
    if len(block) < 4 or block != list(_checksummed(iter(block[:-1]))):
        return None
    try:
        session = _Session.model_validate_json(block[0])
        records = [Record(**vars(_Event.model_validate_json(line))) for line in block[1:-2]]
        checkpoint = _Cache.model_validate_json(block[-2]).checkpoint
    except ValidationError:
        return None
    if len(records) != session.head or any(r.seq != seq for seq, r in enumerate(records, 1)):
        return None
    key = SessionKey(session.agent, session.id)
    summary = Summary(session.status, session.title, session.user, session.wake_at)
    info = LogInfo(key, session.log_id, 0, session.head, session.updated_at, summary)
    return WholeLog(info, records, checkpoint)
