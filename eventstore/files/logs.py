"""The folder of sessions. Every method blocks, and runs under the store's lock.

A session exists while its card does, and the file of events that the card names.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from perdure.eventstore.errors import ConflictError, DamagedLogError, FencedError, LogDeletedError
from perdure.eventstore.events import Data, Record, new_log_id, now_ms
from perdure.eventstore.files import disk, lines
from perdure.eventstore.files.index import Index
from perdure.eventstore.files.tail import Tail, find_tail, write_after
from perdure.eventstore.store import (
    Append,
    Checkpoint,
    Damage,
    Fence,
    LogInfo,
    SessionKey,
    Summary,
)

INDEXES_IN_MEMORY = 256
NAME_CHARACTERS = 40  # of the agent and of the id, in a file's name

_EVENTS = re.compile(r"[\w-]+\.[\w-]+\.[0-9a-f]{32}\.([0-9a-f]{16})\.jsonl")


class Card(Data):
    agent: str
    id: str
    log_id: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]  # it goes into a path
    epoch: int
    created_at: int

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.agent, self.id)

    @property
    def events(self) -> str:
        return f"{stem_of(self.key)}.{self.log_id}.jsonl"


def stem_of(key: SessionKey) -> str:
    """Only the hash tells sessions apart. The rest is for people, in ASCII for any file system."""
    agent, id = (re.sub(r"[^A-Za-z0-9_-]", "_", each[:NAME_CHARACTERS]) or "_" for each in key)
    return f"{agent}.{id}.{hashlib.sha256(disk.to_json(key).encode()).hexdigest()[:32]}"


class Logs:
    """A log goes by the name of its file of events."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: dict[str, str] = {}  # by log id
        self._tails: dict[str, tuple[tuple[int, int, int], Tail]] = {}
        self._keys: dict[str, SessionKey] = {}
        self._indexes = lru_cache(INDEXES_IN_MEMORY)(lambda name: Index(folder / name))

    # Finding files

    def _list(self) -> None:
        found = filter(None, map(_EVENTS.fullmatch, os.listdir(self._folder)))  # noqa: PTH208
        self._names = {match[1]: match[0] for match in found}
        for gone in self._tails.keys() - self._names.values():
            del self._tails[gone]
            self._keys.pop(gone, None)

    def _name_of(self, log_id: str) -> str | None:
        if log_id not in self._names or not (self._folder / self._names[log_id]).exists():
            self._list()
        return self._names.get(log_id)

    def _card_path(self, name: str) -> Path:
        return self._folder / f"{name.rsplit('.', 2)[0]}.json"

    def _checkpoint_path(self, name: str) -> Path:
        return (self._folder / name).with_suffix(".checkpoint")

    def _card_of(self, name: str | None) -> Card | None:
        card = disk.load(self._card_path(name), Card) if name else None
        return card if card and card.events == name else None

    def _card_by_key(self, key: SessionKey) -> Card | None:
        card = disk.load(path := self._folder / f"{stem_of(key)}.json", Card)
        if card and card.key != key:
            raise DamagedLogError(f"{path} names another session. Undo the change to it.")
        if card is None or not (self._folder / card.events).exists():
            return None
        self._names[card.log_id] = card.events
        return card

    def _tail(self, name: str) -> Tail:
        stat = os.stat(f"{self._folder}/{name}")  # noqa: PTH116 (a Path would double a scan's cost)
        version = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        if name not in self._tails or self._tails[name][0] != version:
            self._tails[name] = version, find_tail(self._folder / name)
        return self._tails[name][1]

    # Reading

    def describe(self, key: SessionKey) -> LogInfo | None:
        card = self._card_by_key(key)
        return self._info(card) if card else None

    def _info(self, card: Card) -> LogInfo:
        tail = self._tail(card.events)
        _, updated_at, summary = tail.commit or (0, card.created_at, Summary())
        return LogInfo(card.key, card.log_id, card.epoch, tail.head, updated_at, summary)

    def scan(self) -> Iterator[tuple[SessionKey, str, Tail]]:
        """The logs that hold events, with their ids. One that has not changed costs a `stat`."""
        self._list()
        for log_id, name in self._names.items():
            try:
                if name not in self._keys and (card := self._card_of(name)):
                    self._keys[name] = card.key
                tail = self._tail(name)
            except (DamagedLogError, FileNotFoundError, PermissionError):
                continue  # it must not hide the others. `damage` names it.
            if tail.head and name in self._keys:
                yield self._keys[name], log_id, tail

    def listed(self, key: SessionKey, log_id: str) -> LogInfo | None:
        """What `scan` found, in full, unless its card has changed since it was first seen."""
        with contextlib.suppress(DamagedLogError):
            if (log := self.describe(key)) and log.id == log_id:
                return log
        return None

    def index(self, log_id: str) -> Index | None:
        if (name := self._name_of(log_id)) is None:
            return None
        (index := self._indexes(name)).catch_up(self._tail(name).end)
        return index

    def checkpoint(self, log_id: str) -> Checkpoint | None:
        with contextlib.suppress(OSError, ValueError, TypeError):  # it is only a cache
            if name := self._name_of(log_id):
                saved = Checkpoint._make(json.loads(self._checkpoint_path(name).read_bytes()))
                return saved if saved.seq <= self._tail(name).head else None
        return None

    def ids(self) -> list[str]:
        self._list()
        return sorted(self._names)

    def damage(self, log_id: str) -> Damage | None:
        if (name := self._name_of(log_id)) is None:
            return None
        path = self._folder / name
        try:
            card, tail, index = self._card_of(name), self._tail(name), self.index(log_id)
        except DamagedLogError as error:
            return Damage("store", str(error))
        except OSError as error:
            return Damage("store", f"Cannot read a session: {error}. Check its permissions.")
        if card is None and tail.head:
            fix = f"Restore {self._card_path(name).name} from a backup, or remove the file."
            return Damage("stray", f"{path} belongs to no session. {fix}")
        if card and index and index.extra_lines:
            fault = f"Line {index.extra_lines[0]} of {path} is no event, or is out of order."
            return Damage("stray", f"{fault} Remove or move it.", card.key)
        return None

    # Writing

    def activate(self, key: SessionKey) -> LogInfo:
        if card := self._card_by_key(key):
            card = card.model_copy(update={"epoch": card.epoch + 1})
        else:
            card = Card(
                agent=key.agent, id=key.id, log_id=new_log_id(), epoch=1, created_at=now_ms()
            )
            (self._folder / card.events).touch()
            self._names[card.log_id] = card.events
        disk.save(self._card_path(card.events), card)
        return self._info(card)

    def _fenced(self, fence: Fence) -> Card | None:
        card = self._card_of(self._name_of(fence.log_id))
        if card and card.epoch != fence.epoch:
            raise FencedError(f"Log {fence.log_id} has a newer writer.")
        return card

    def append(self, append: Append) -> None:
        fence, expected, records, summary, checkpoint = append
        if (card := self._fenced(fence)) is None:
            raise LogDeletedError(f"Log {fence.log_id} was deleted.")
        tail = self._tail(name := card.events)
        if tail.damaged:
            raise DamagedLogError(
                f"The end of {self._folder / name} is damaged. "
                "Undo the change, restore the file from a backup, or delete this session."
            )
        if tail.head != expected:
            index = self.index(fence.log_id)
            if index and index.read(expected, None, len(records)) == list(records):
                return
            raise ConflictError(f"Log {fence.log_id} ends at event {tail.head}, not {expected}.")
        commit = lines.Commit(len(records), records[-1].at, summary)
        content = lines.encode(records, commit)
        if (self._folder / name).stat().st_size > tail.end:
            self._checkpoint_path(name).unlink(missing_ok=True)  # it may cover what is cut off
        write_after(self._folder / name, tail.end, content)
        self._save_checkpoint(name, checkpoint)

    def _save_checkpoint(self, name: str, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            with contextlib.suppress(OSError):  # the events are committed, and it is only a cache
                content = json.dumps(checkpoint).encode()
                disk.replace(self._checkpoint_path(name), content, synced=False)

    def delete(self, fence: Fence) -> None:
        card = self._fenced(fence)
        if name := self._name_of(fence.log_id):
            self._erase(name)
            if card:
                self._card_path(name).unlink()
            disk.sync_folder(self._folder)

    def _erase(self, name: str) -> None:
        self._checkpoint_path(name).unlink(missing_ok=True)
        (self._folder / name).unlink()

    def insert(
        self, log: LogInfo, records: Sequence[Record], checkpoint: Checkpoint | None, replace: bool
    ) -> None:
        agent, id = log.key
        card = Card(agent=agent, id=id, log_id=log.id, epoch=log.epoch, created_at=log.updated_at)
        # The file appears whole, so none of its lines can be torn.
        content = lines.encode(records, lines.Commit(1, log.updated_at, log.summary))
        if (namesake := self._name_of(log.id)) not in (None, name := card.events):
            raise ConflictError(f"The store already has the log {log.id}, in {namesake}.")
        old = self._card_by_key(log.key)
        if old and self._tail(old.events).head and not replace:
            raise ConflictError(f"The store already has {agent}/{id}.")
        self._checkpoint_path(name).unlink(missing_ok=True)
        disk.replace(self._folder / name, content)
        disk.save(self._card_path(name), card)
        if old and old.events != name:
            self._erase(old.events)
            disk.sync_folder(self._folder)
        self._save_checkpoint(name, checkpoint)

    def scrub(self) -> None:
        """A crash can leave a draft, or the card of a deleted session."""
        (self._folder / disk.DRAFT).unlink(missing_ok=True)
        self._list()
        in_use = set(map(self._card_path, self._names.values()))
        for path in set(self._folder.glob("*.json")) - in_use:
            with contextlib.suppress(DamagedLogError):  # it may be somebody else's file
                disk.load(path, Card)
                path.unlink()
        disk.sync_folder(self._folder)
