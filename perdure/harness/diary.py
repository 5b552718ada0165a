"""One user's memory files: the daily logs of facts, and MEMORY.md. All of this blocks."""

import logging
import os
import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zlib import crc32

from pydantic import BaseModel, ValidationError

from perdure.actors.errors import InputError
from perdure.eventstore.files import disk
from perdure.harness.documents import decoded, first_tokens, tokens_in
from perdure.harness.folders import STATE, Folder

_LOG = re.compile(r"\d{4}-\d\d-\d\d\.md", re.IGNORECASE)
_MARK = re.compile(r"<!-- through (\S+) -->")

logger = logging.getLogger("perdure")


class _Progress(BaseModel):
    at: float = 0
    read: dict[str, int] = {}  # how many bytes of each log MEMORY.md covers
    sums: dict[str, int] = {}  # of those bytes, since an edit above them moves the new entries


class Backlog(NamedTuple):
    """What MEMORY.md says, and lacks."""

    memory: str
    news: str
    after: _Progress


class Diary:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._memory = folder.spelt("MEMORY.md")
        self._logs = folder.spelt("memory")
        self._progress = folder.home / STATE / "consolidated.json"

    def memory(self) -> str:
        return self._folder.text(self._memory)

    def known(self) -> tuple[str, str]:
        """MEMORY.md and today's log, as far as they can be read."""
        return self._legible(self._memory), self._legible(self._log_of(datetime.now(UTC)))

    def marks(self, since: float) -> set[str]:
        """The ids of the messages through which facts were written, since about then."""
        first = self._log_of(datetime.fromtimestamp(since, UTC) - timedelta(days=1))
        return {id for path in self._sizes(first) for id in _MARK.findall(self._legible(path))}

    def add(self, facts: str, through: str) -> None:
        """The facts and their mark are one write, so that a crash leaves both or neither."""
        now = datetime.now(UTC)
        path, mark = self._log_of(now), f"<!-- through {through} -->"
        with self._folder.locked():
            exists = self._folder.resolve(path).exists()
            before = decoded(self._folder.read(path), path) if exists else f"# {now:%Y-%m-%d}\n"
            self._folder.write(path, f"{before}\n## {now:%H:%M} {mark}\n\n{facts}\n".encode())

    def backlog(self, rest_seconds: float, room: int) -> Backlog | None:
        """None if it is not due. What does not fit in `room` tokens stays due."""
        progress, news = self._read_progress(), []
        if time.time() < progress.at + rest_seconds:
            return None
        sizes = self._sizes()
        after = _Progress(
            at=time.time(),
            read={p: n for p, n in progress.read.items() if p in sizes},
            sums={p: n for p, n in progress.sums.items() if p in sizes},
        )
        for path, size in sizes.items():
            if (done := after.read.get(path, 0)) != size and self._legible(path):
                data = self._folder.read(path)
                start = done if crc32(data[:done]) == after.sums.get(path) else 0
                whole = data[start:].decode(errors="ignore")
                part = first_tokens(whole, max(room, 0))
                news.append(f"{path}:\n{_MARK.sub('', part)}")
                room -= tokens_in(part)
                after.read[path] = size if part == whole else start + len(part.encode())
                after.sums[path] = crc32(data[: after.read[path]])
                if part != whole:
                    after.at = progress.at
                    break
        return Backlog(self.memory(), "\n".join(news), after) if news else None

    def consolidate(self, backlog: Backlog, memory: str) -> None:
        with self._folder.locked():
            if self.memory() != backlog.memory:
                return  # someone else has changed it meanwhile, and the logs stay due
            if backlog.memory:
                disk.replace(self._progress.with_name("MEMORY.before.md"), backlog.memory.encode())
            self._folder.write(self._memory, memory.encode())
            disk.replace(self._progress, backlog.after.model_dump_json().encode())

    def _legible(self, path: str) -> str:
        """Empty for a file that is no text, which must not keep the others from being used."""
        try:
            return self._folder.text(path)
        except (InputError, PermissionError) as error:
            logger.warning("A memory file in %s is left out. %s", self._folder.home, error)
            return ""

    def _log_of(self, moment: datetime) -> str:
        return f"{self._logs}/{moment:%Y-%m-%d}.md"

    def _sizes(self, first: str = "") -> dict[str, int]:
        """Of the logs from `first` on. Each turn asks, so earlier days must cost little."""
        if not (real := self._folder.resolve(self._logs)).is_dir():
            return {}
        sizes = {}
        with os.scandir(real) as entries:
            for each in entries:
                if (path := f"{self._logs}/{each.name}") >= first and _LOG.fullmatch(each.name):
                    with suppress(InputError):  # a link that leads out
                        file = self._folder.resolve(path) if each.is_symlink() else each
                        if file.is_file() and (size := file.stat().st_size):
                            sizes[path] = size
        return dict(sorted(sizes.items()))

    def _read_progress(self) -> _Progress:
        with suppress(FileNotFoundError, ValidationError):  # then all the logs are read again
            return _Progress.model_validate_json(self._progress.read_bytes())
        return _Progress()
