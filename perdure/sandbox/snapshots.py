"""Where a sandbox's snapshots are kept."""

import asyncio
import base64
import contextlib
import os
import re
from abc import ABC, abstractmethod
from pathlib import Path

from perdure.eventstore.events import new_id
from perdure.eventstore.files import disk
from perdure.eventstore.store import EventStore

NAME = re.compile(r"\d{10}-[0-9a-f]{32}\.tar\.gz")
_PIECE_BYTES = 2**20


class SnapshotStore(ABC):
    """Named archives under each sandbox's key. Keys and names are safe in any path or URL.

    An object must pickle, so it connects on first use.
    """

    @abstractmethod
    async def names(self, key: str) -> list[str]:
        """All of them, in any order."""

    @abstractmethod
    async def get(self, key: str, name: str) -> bytes | None:
        """None only if there is no such archive. A failure raises."""

    @abstractmethod
    async def put(self, key: str, name: str, archive: bytes) -> None:
        """It is there whole or not at all, whenever the process dies."""

    @abstractmethod
    async def delete(self, key: str, name: str) -> None:
        """It may not exist."""

    async def close(self) -> None:
        """Called when the agent's process ends in good order."""
        return


class FolderSnapshots(SnapshotStore):
    """Each is `FOLDER/KEY/NAME`. On a cluster, every node must mount the folder at this path."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).expanduser().absolute()

    async def names(self, key: str) -> list[str]:
        try:
            return await asyncio.to_thread(os.listdir, self._folder / key)
        except FileNotFoundError:
            return []

    async def get(self, key: str, name: str) -> bytes | None:
        try:
            return await asyncio.to_thread((self._folder / key / name).read_bytes)
        except FileNotFoundError:
            return None

    async def put(self, key: str, name: str, archive: bytes) -> None:
        def put() -> None:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            disk.make_folder(folder := self._folder / key)
            disk.replace(folder / name, archive, draft=folder / f"draft-{new_id()}")

        await asyncio.to_thread(put)

    async def delete(self, key: str, name: str) -> None:
        def delete() -> None:
            (self._folder / key / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # others are left
                (self._folder / key).rmdir()

        await asyncio.to_thread(delete)


class StoreSnapshots(SnapshotStore):
    """In a store's notes, where every node reaches them. One has the number of its pieces."""

    def __init__(self, store: EventStore) -> None:
        self._store = store

    async def names(self, key: str) -> list[str]:
        prefix, found = f"snapshot:{key}:", [""]
        while page := await self._store.note_names(prefix, after=found[-1]):
            found += page
        return [each.removeprefix(prefix) for each in found[1:]]

    async def get(self, key: str, name: str) -> bytes | None:
        pieces = await self._pieces(key, name)
        notes = await self._store.notes(pieces) if pieces else {}
        return b"".join(base64.b64decode(notes.get(each, "")) for each in pieces) or None

    async def put(self, key: str, name: str, archive: bytes) -> None:
        pieces = [archive[at : at + _PIECE_BYTES] for at in range(0, len(archive), _PIECE_BYTES)]
        notes = {_piece(key, name, n): base64.b64encode(x).decode() for n, x in enumerate(pieces)}
        await self._store.write_notes(notes | {f"snapshot:{key}:{name}": str(len(pieces))})

    async def delete(self, key: str, name: str) -> None:
        notes = [f"snapshot:{key}:{name}", *await self._pieces(key, name)]
        await self._store.write_notes(dict.fromkeys(notes))

    async def _pieces(self, key: str, name: str) -> list[str]:
        counts = await self._store.notes([f"snapshot:{key}:{name}"])
        return [_piece(key, name, n) for count in counts.values() for n in range(int(count))]


def _piece(key: str, name: str, number: int) -> str:
    return f"snapshot-piece:{key}:{name}:{number}"
