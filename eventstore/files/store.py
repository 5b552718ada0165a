"""The store contract on files. Readers and writers take turns, so only what is synced is read."""

import asyncio
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from pydantic import RootModel

from perdure.eventstore.batching import Batcher
from perdure.eventstore.errors import DamagedLogError, StoreError, taken_over
from perdure.eventstore.events import Data, Record
from perdure.eventstore.file_ownership import FileOwnership
from perdure.eventstore.files import disk
from perdure.eventstore.files.logs import Logs
from perdure.eventstore.locks import exclusive
from perdure.eventstore.store import (
    PAGE,
    Append,
    Change,
    Checkpoint,
    Damage,
    EventStore,
    Fence,
    LogInfo,
    Owner,
    SessionKey,
    check_numbering,
)

T = TypeVar("T")

FORMAT = 1
CALLS_PER_TURN = 64
LOCK_SECONDS = 30
OWNERSHIP_LOCK_SECONDS = 120  # held while Ray starts, and while a runtime drains

_MARKER = "perdure.json"
_OWNER = "owner.json"
_NOTES = "notes.json"
_STAMPS = "stamps.json"
_SESSIONS = "sessions"
_LOCKS = ".locks"
_HARMLESS = {_LOCKS, disk.DRAFT, ".DS_Store", ".gitignore", ".gitkeep", "lost+found"}


class _Marker(Data):
    format: int


class _Claim(Data):
    generation: int = 0
    holder: str = ""


class _Stamps(Data):
    last: int
    logs: dict[str, tuple[int, int]]  # by id: a stamp, and the head that it was given for


_Notes = RootModel[dict[str, str]]


class FileStore(EventStore):
    def __init__(self, url: str) -> None:
        self.folder = _folder_of(url)
        self.url = self.folder.as_uri()
        self.annex = self.folder / ".annex"
        self._logs = Logs(self.folder / _SESSIONS)
        self._ownership = FileOwnership(self.folder / _LOCKS, self._explained)
        self._calls: Batcher[Callable[[], Any], Any] = Batcher(self._call_all, CALLS_PER_TURN)

    async def _locked(self, action: str, call: Callable[[], T]) -> T:
        with self._explained(action):
            result: T = await self._calls.submit(call)
        return result

    async def _call_all(self, calls: list[Callable[[], Any]]) -> list[Any]:
        with self._explained("lock"):
            async with exclusive(self.folder / _LOCKS / "files", LOCK_SECONDS):
                return await asyncio.to_thread(lambda: [_outcome(call) for call in calls])

    async def _fenced(self, generation: int, write: Callable[[], T]) -> T:
        def checked() -> T:
            if self._claim().generation != generation:
                raise taken_over()
            return write()

        return await self._locked("write to", checked)

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = (
                "See whether that process is stopped or stuck."
                if isinstance(error, TimeoutError)
                else "Check the path, its permissions and the free space on its disk."
            )
            raise StoreError(
                f"Cannot {action} the store {self.folder}: {error}. {advice}"
            ) from None

    def _load(self, name: str, model: type[disk.M]) -> disk.M | None:
        try:
            return disk.load(self.folder / name, model)
        except DamagedLogError as error:  # these files are no single session's
            raise StoreError(str(error)) from None

    async def open(self, *, create: bool) -> None:
        with self._explained("open"):
            is_new = await asyncio.to_thread(self._prepare, create)
        if is_new:
            await self._locked("open", self._create)

    def _prepare(self, create: bool) -> bool:
        """Whether it has yet to be made. A refusal leaves the folder as it was."""
        if self.folder.is_file():
            raise StoreError(f"{self.folder} is a file. A file:// store is a folder of its own.")
        # Listed first: another process that creates the store writes the marker before the rest.
        others = sorted({path.name for path in self.folder.glob("*")} - _HARMLESS)
        marker = self._load(_MARKER, _Marker)
        if marker is None and others:
            raise StoreError(
                f"{self.folder} is not a perdure store: it holds {others[0]!r}. "
                "Give perdure a folder of its own."
            )
        if marker is None and not create:
            raise StoreError(f"There is no store at {self.folder}. Check the path.")
        if marker and marker.format != FORMAT:
            raise StoreError(
                f"{self.folder} was written by a newer perdure (format {marker.format}; this "
                f"release reads up to {FORMAT}). Upgrade perdure to open it."
            )
        disk.make_folder(self.folder / _LOCKS)
        return not (self.folder / _SESSIONS).exists()

    def _create(self) -> None:
        disk.save(self.folder / _MARKER, _Marker(format=FORMAT))
        disk.make_folder(self.folder / _SESSIONS)

    async def activate(self, key: SessionKey, generation: int) -> LogInfo:
        return await self._fenced(generation, lambda: self._logs.activate(key))

    async def append(self, append: Append) -> None:
        check_numbering(append.records, append.expected)
        await self._fenced(append.fence.generation, lambda: self._logs.append(append))

    async def delete(self, fence: Fence) -> None:
        await self._fenced(fence.generation, lambda: self._logs.delete(fence))

    async def insert(
        self,
        log: LogInfo,
        records: Sequence[Record],
        checkpoint: Checkpoint | None = None,
        *,
        replace: bool = False,
    ) -> None:
        check_numbering(records, log.head - len(records))

        def insert() -> None:
            self._logs.insert(log, records, checkpoint, replace)
            # It is a change even if it ends where the log that it replaces did.
            if (stamps := self._load(_STAMPS, _Stamps)) and stamps.logs.pop(log.id, None):
                disk.save(self.folder / _STAMPS, stamps)

        await self._locked("write to", insert)

    async def describe(self, key: SessionKey) -> LogInfo | None:
        return await self._locked("read", lambda: self._logs.describe(key))

    async def read(
        self,
        log_id: str,
        *,
        after: int = 0,
        through: int | None = None,
        limit: int = PAGE,
        backward: bool = False,
        types: Collection[str] | None = None,
    ) -> list[Record]:
        def read() -> list[Record]:
            index = self._logs.index(log_id)
            return index.read(after, through, limit, backward, types) if index else []

        return await self._locked("read", read)

    async def find(self, log_id: str, key: str) -> Record | None:
        def find() -> Record | None:
            index = self._logs.index(log_id)
            return index.find(key) if index else None

        return await self._locked("read", find)

    async def checkpoint(self, log_id: str) -> Checkpoint | None:
        return await self._locked("read", lambda: self._logs.checkpoint(log_id))

    async def sessions(
        self,
        *,
        agent: str | None = None,
        user: str | None = None,
        after: SessionKey | None = None,
        limit: int = 100,
    ) -> list[LogInfo]:
        def page() -> list[LogInfo]:
            wanted = sorted(
                (key, log_id)
                for key, log_id, tail in self._logs.scan()
                if agent in (None, key.agent) and (after is None or key > after)
                if user is None or (tail.commit and tail.commit.summary.user == user)
            )
            logs = filter(None, itertools.starmap(self._logs.listed, wanted))
            return list(itertools.islice(logs, limit))

        return await self._locked("read", page)

    async def due(self, now: int) -> list[SessionKey]:
        def due() -> list[SessionKey]:
            times = [
                (tail.commit.summary.wake_at, key)
                for key, _, tail in self._logs.scan()
                if tail.commit and tail.commit.summary.wake_at is not None
            ]
            return [key for wake_at, key in sorted(times) if wake_at <= now]

        return await self._locked("read", due)

    async def changes(self, after: int, limit: int = 100) -> list[Change]:
        def page() -> list[Change]:
            changes = (
                Change(stamp, log)
                for stamp, key, log_id in self._stamp()
                if stamp > after and (log := self._logs.listed(key, log_id))
            )
            return list(itertools.islice(changes, limit))

        return await self._locked("read", page)

    def _stamp(self) -> list[tuple[int, SessionKey, str]]:
        """Readers give the stamps, so that an append syncs only one file."""
        old = self._load(_STAMPS, _Stamps) or _Stamps(last=0, logs={})
        last, logs, stamped = old.last, {}, []
        for key, log_id, tail in self._logs.scan():
            stamp, head = old.logs.get(log_id, (0, 0))
            if head != tail.head:
                stamp = last = last + 1
            logs[log_id] = (stamp, tail.head)
            stamped.append((stamp, key, log_id))
        if logs != old.logs:
            disk.save(self.folder / _STAMPS, _Stamps(last=last, logs=logs))
        return sorted(stamped)

    def _notes(self) -> dict[str, str]:
        notes = self._load(_NOTES, _Notes)
        return notes.root if notes else {}

    async def notes(self, names: Collection[str]) -> dict[str, str]:
        notes = await self._locked("read", self._notes)
        return {name: notes[name] for name in names if name in notes}

    async def note_names(self, prefix: str, *, after: str = "", limit: int = 100) -> list[str]:
        names = await self._locked("read", self._notes)
        return sorted(name for name in names if name.startswith(prefix) and name > after)[:limit]

    async def write_notes(self, notes: Mapping[str, str | None]) -> None:
        def write() -> None:
            merged = {**self._notes(), **notes}
            kept = {name: value for name, value in merged.items() if value is not None}
            disk.save(self.folder / _NOTES, _Notes(kept))

        await self._locked("write to", write)

    def ownership_lock(self) -> AbstractAsyncContextManager[None]:
        return self._ownership.lock(OWNERSHIP_LOCK_SECONDS)

    def _claim(self) -> _Claim:
        return self._load(_OWNER, _Claim) or _Claim()

    async def owner(self) -> Owner:
        claim = await self._locked("read", self._claim)
        return Owner(
            claim.generation, claim.holder, await self._ownership.is_held(claim.generation)
        )

    async def claim(self, holder: str) -> int:
        def claim() -> int:
            old = self._claim().generation
            disk.save(self.folder / _OWNER, _Claim(generation=old + 1, holder=holder))
            self._ownership.forget(old)
            return old + 1

        return await self._locked("write to", claim)

    async def hold(self, generation: int) -> None:
        self._ownership.hold(generation)

    async def release(self) -> None:
        self._ownership.release()

    async def size(self) -> int:
        def size() -> int:
            return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

        return await self._locked("read", size)

    async def scrub(self) -> None:
        await self._locked("write to", self._logs.scrub)

    async def hidden_damage(self) -> list[Damage]:
        found = []
        # A log at a time, so that writers get their turns.
        for log_id in await self._locked("read", self._logs.ids):
            if damage := await self._locked("read", partial(self._logs.damage, log_id)):
                found.append(damage)
        return found

    async def close(self) -> None:
        await self._calls.finish()
        await self.release()


def _folder_of(url: str) -> Path:
    path = unquote(url.partition("://")[2], errors="surrogateescape")
    if path.startswith("localhost/"):
        path = path.removeprefix("localhost")
    if not path or "\0" in path:
        raise StoreError("A file:// store needs a folder, as in file://chats or file:///srv/chats.")
    try:
        return Path(path).expanduser().resolve()
    except RuntimeError as error:  # an unknown user's home, or a loop of links
        raise StoreError(f"Cannot find the store {path}: {error}") from None


def _outcome(call: Callable[[], T]) -> T | Exception:
    try:
        return call()
    except Exception as error:
        return error
