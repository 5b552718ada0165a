"""Making the archives that fill a sandbox, and vetting those that come back from storage."""

import hashlib
import io
import os
import tarfile
import time
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from perdure.actors.errors import ConfigurationError

MEMBERS = 1_000_000
EXPANSION = 20  # of the largest snapshot allowed

Source = str | bytes | os.PathLike[str]
"""A file's content, or the path of a file or a folder on the host."""


class DamagedArchiveError(Exception):
    pass


def name_for(number: int, archive: bytes) -> str:
    return f"{number:010}-{hashlib.sha256(archive).hexdigest()[:32]}.tar.gz"


def number_of(name: str | None) -> int:
    return int(name[:10]) if name else 0


def check(name: str, archive: bytes, most_bytes: int) -> None:
    """It is whole, and all that it makes is inside the folder where it is unpacked."""
    if name != name_for(number_of(name), archive):
        raise DamagedArchiveError("its checksum is wrong")
    is_folder: dict[tuple[str, ...], bool] = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
            for member in tar:
                parts = (path := PurePosixPath(member.name)).parts
                if path.is_absolute() or ".." in parts or not (parts or member.isdir()):
                    raise DamagedArchiveError(f"{member.name!r:.200} is outside the workspace")
                if not (member.isreg() or member.isdir() or member.issym()) or member.issparse():
                    raise DamagedArchiveError(f"{member.name!r:.200} is no file, folder or link")
                # A link may point anywhere, as a virtual environment's do. Nothing goes through it.
                above = (is_folder.setdefault(parts[:n], True) for n in range(len(parts)))
                if not all(above) or (
                    parts in is_folder and not (is_folder[parts] and member.isdir())
                ):
                    raise DamagedArchiveError(f"{member.name!r:.200} goes through another entry")
                is_folder[parts] = member.isdir()
                if len(is_folder) > MEMBERS or member.offset + member.size > EXPANSION * most_bytes:
                    raise DamagedArchiveError("it unpacks to too much")
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise DamagedArchiveError(f"it cannot be read ({error})") from None


def files_of(entries: Mapping[str, Source]) -> dict[str, bytes | Path]:
    """By their paths in the sandbox, with each folder's files in its place."""
    files: dict[str, bytes | Path] = {}
    for name, source in entries.items():
        path = checked_path(name)
        if isinstance(source, str | bytes):
            files[path] = source.encode() if isinstance(source, str) else source
        elif (found := Path(source)).is_dir():
            inside = (each for each in found.rglob("*") if each.is_file() and not each.is_symlink())
            files |= {str(PurePosixPath(path, each.relative_to(found))): each for each in inside}
        elif found.is_file() and path != ".":
            files[path] = found
        else:
            raise ConfigurationError(f"The sandbox's entry {name} is {found}, which is not there.")
    return files


def checked_path(name: object) -> str:
    path = PurePosixPath(name if isinstance(name, str) and "\0" not in name else "/")
    if path.is_absolute() or ".." in path.parts:
        raise ConfigurationError(f"An entry's path is relative, without '..', unlike {name!r:.80}.")
    return str(path)


def archive_of(files: Mapping[str, bytes | Path]) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=1) as tar:
        for path, source in files.items():
            data = source if isinstance(source, bytes) else source.read_bytes()
            member = tarfile.TarInfo(path)
            member.size, member.mtime = len(data), int(time.time())
            if isinstance(source, Path):
                member.mode = source.stat().st_mode & 0o755 | 0o600
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()
