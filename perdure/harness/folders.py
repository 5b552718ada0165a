"""The part of a workspace that one session can reach."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath

from perdure.actors.errors import InputError
from perdure.eventstore.files import disk
from perdure.eventstore.locks import FileLock
from perdure.harness.documents import FILE_BYTES, as_lines, decoded, find
from perdure.harness.files import Entry

USERS = "users"
STATE = ".state"
NAME_BYTES = 255
SHARED = ("agents.md", "knowledge", "skills", "subagents")
_KINDS = dict.fromkeys((*SHARED, "memory"), "folder") | {"agents.md": "file", "memory.md": "file"}
_HIDDEN = re.compile(rf"{USERS}|{re.escape(STATE)}|memory_index\.db.*", re.IGNORECASE)


class Folder:
    """A user has a home under `users/`, and reads the shared parts. Without one, it is the root."""

    def __init__(self, root: Path, user: str | None) -> None:
        self._root = root
        self.home = root if user is None else root / USERS / _home_of(user)

    def read(self, path: str) -> bytes:
        if not (real := self.resolve(path)).is_file():
            raise InputError(f"{path} is {'a folder' if real.is_dir() else 'not a file here'}.")
        with real.open("rb") as file:
            return file.read(FILE_BYTES + 1)

    def text(self, path: str | None) -> str:
        """Empty for a file that is not there."""
        exists = path is not None and self.resolve(path).is_file()
        return as_lines(decoded(self.read(path), path)) if path and exists else ""

    def write(self, path: str, data: bytes) -> None:
        """Call it while `locked`."""
        real = self.resolve(path)
        if self._base(PurePosixPath(os.path.normpath(path))) != self.home:
            raise InputError(f"{path} is shared between users, and so cannot be changed.")
        if real.is_dir():
            raise InputError(f"{path} is a folder.")
        self._check_new_name(real)
        real.parent.mkdir(parents=True, exist_ok=True)
        mode = real.stat().st_mode if real.exists() else None
        disk.replace(real, data, draft=self.home / STATE / disk.DRAFT)  # a name out of reach
        if mode is not None:
            real.chmod(mode)

    def entries(self, path: str, *, recursive: bool) -> Iterator[Entry]:
        real, within = self.resolve(path), PurePosixPath(os.path.normpath(path))
        if real.is_file():
            yield Entry(str(within), real.stat().st_size)
            return
        if within.parts and not real.is_dir():
            raise InputError(f"There is no folder {path}.")
        names = {each.name for each in real.iterdir()} if real.is_dir() else set()
        if not within.parts and self._root.is_dir():
            names |= {each.name for each in self._root.iterdir() if each.name.casefold() in SHARED}
        for name in sorted(names):
            try:
                found = self.resolve(each := str(within / name))
            except InputError:
                continue
            if found.is_file():
                yield Entry(each, found.stat().st_size)
            elif found.is_dir() and not recursive:
                yield Entry(each, None)
            elif found.is_dir() and not (real / name).is_symlink():  # which could lead in a circle
                yield from self.entries(each, recursive=True)

    def may_hold(self, path: str, text: str) -> Iterator[Entry]:
        return self.entries(path, recursive=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held from reading a file to writing it back, so that no session's change is lost."""
        (self.home / STATE).mkdir(parents=True, exist_ok=True)
        with closing(FileLock(self.home / STATE / "lock")) as lock:
            lock.lock()
            yield

    def spelt(self, path: str) -> str:
        """A well-known path, in the letter case that it has here."""
        folder, parts = self._base(PurePosixPath(path)), []
        for part in path.split("/"):
            folder = find(folder, part) or folder / part
            parts.append(folder.name)
        return "/".join(parts)

    def resolve(self, path: str) -> Path:
        """Raises unless it is within reach, also once its links are followed."""
        given = PurePosixPath(os.path.normpath(path))
        if given.is_absolute() or "\0" in path:
            raise InputError(f"{path!r:.200} must be a path relative to the workspace.")
        if any(len(os.fsencode(part)) > NAME_BYTES for part in given.parts):
            raise InputError(f"A file's or a folder's name has {NAME_BYTES} bytes at most.")
        base = self._base(given)
        real, top = Path(os.path.realpath(base / given)), Path(os.path.realpath(base))
        parts = real.relative_to(top).parts if real.is_relative_to(top) else None
        # A link from the shared parts must not show a user what belongs to the root's sessions.
        first = parts[0].casefold() if parts else ""
        alias = str(given).casefold() == "agents.md" and first not in ("memory.md", "memory")
        private = base != self.home and first not in SHARED and not alias  # such as CLAUDE.md
        if parts is None or private or (parts and _HIDDEN.fullmatch(parts[0])):
            raise InputError(f"{path!r:.200} leads out of this session's part of the workspace.")
        return real

    def _check_new_name(self, real: Path) -> None:
        """No tool removes a file, so one that keeps the prompt from being read would stay."""
        new = next((each for each in reversed([real, *real.parents]) if not each.exists()), None)
        if new is None:
            return
        if not new.parent.is_dir():
            raise InputError(f"{new.parent.name} is a file, and no folder.")
        if twin := find(new.parent, new.name):
            raise InputError(f"There is already a {twin.name} here. Spell {new.name} that way.")
        kind = "file" if new == real else "folder"
        if new.parent == self.home.resolve() and _KINDS.get(new.name.casefold(), kind) != kind:
            raise InputError(f"A {kind} cannot have the name {new.name} here. Choose another.")

    def _base(self, path: PurePosixPath) -> Path:
        return self._root if path.parts and path.parts[0].casefold() in SHARED else self.home


def _home_of(user: str) -> str:
    """The hash keeps apart names that a file system would not."""
    readable = re.sub(r"[^a-z0-9]+", "-", user.lower())[:32].strip("-")
    return f"{readable}-{hashlib.sha256(user.encode()).hexdigest()[:20]}".lstrip("-")
