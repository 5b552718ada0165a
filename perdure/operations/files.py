"""A backup's bytes: written all or nothing, and read past damage."""

import codecs
import contextlib
import errno
import mmap
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from perdure.actors.errors import InputError
from perdure.eventstore.files import disk

LOST = b"(lost)"
"""The line that stands for whatever does not decompress."""

_GZIP = 16 + zlib.MAX_WBITS
_MEMBER_START = b"\x1f\x8b\x08"
_CHUNK_BYTES = 16 * 1024


@contextlib.contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot {action} {path}: {error.strerror or error}. "
            "Check the path, its permissions and the free space on its disk."
        ) from None


def taken(path: Path) -> InputError:
    return InputError(f"{path} exists. Choose another name, or use --overwrite (overwrite=True).")


class NewFile:
    """It has its name only once it is whole and synced, and only its owner can read it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with explained("write", path):
            descriptor, name = tempfile.mkstemp(".partial", f".{path.name[:40]}.", path.parent)
        self._draft = Path(name)
        self._file = os.fdopen(descriptor, "wb")

    def add(self, lines: Iterable[bytes]) -> None:
        """As a gzip member of their own, where a reader can start afresh."""
        member = zlib.compressobj(wbits=_GZIP)
        with explained("write", self._path):
            for line in lines:
                self._file.write(member.compress(line + b"\n"))
            self._file.write(member.flush())

    def publish(self, *, overwrite: bool) -> None:
        with explained("write", self._path):
            self._file.flush()
            disk.sync(self._file.fileno())
            if overwrite:
                self._draft.replace(self._path)
            else:
                self._take_free_name()
            disk.sync_folder(self._path.parent)

    def _take_free_name(self) -> None:
        try:
            self._path.hardlink_to(self._draft)  # unlike a rename, it never replaces
        except OSError as error:
            if self._path.exists():
                raise taken(self._path) from None
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise
            self._draft.rename(self._path)  # on a file system without links

    def close(self) -> None:
        self._draft.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # a full disk refuses the rest of a dropped draft too
            self._file.close()


def contents(file: BinaryIO) -> Iterator[bytes]:
    """In pieces, whether or not it is compressed."""
    if file.read(len(_MEMBER_START)) == _MEMBER_START:
        return _decompressed(file)
    file.seek(0)
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def _decompressed(file: BinaryIO) -> Iterator[bytes]:
    start, size = 0, os.fstat(file.fileno()).st_size
    while 0 <= start < size:
        file.seek(start)
        member = zlib.decompressobj(_GZIP)
        with contextlib.suppress(zlib.error):
            while not member.eof and (data := file.read(_CHUNK_BYTES)):
                yield member.decompress(data)
        if member.eof:
            start = file.tell() - len(member.unused_data)
        else:
            yield b"\n" + LOST + b"\n"
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
                start = whole.find(_MEMBER_START, start + 1)


def lines_of(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Without what editors add: a byte order mark, carriage returns and blank lines."""
    for line in _split(pieces):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            yield line


def _split(pieces: Iterable[bytes]) -> Iterator[bytes]:
    begun: list[bytes] = []
    for piece in pieces:
        *ends, rest = piece.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun = []
        begun.append(rest)
    yield b"".join(begun)
