"""One call's use of a sandbox: bringing its files up to date, and saving them."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from perdure.actors.agent.context import Context
from perdure.actors.errors import InputError
from perdure.eventstore.events import new_id
from perdure.harness.folders import SHARED, Folder
from perdure.sandbox import archives
from perdure.sandbox.archives import DamagedArchiveError, Source, number_of
from perdure.sandbox.box import Box, SandboxError
from perdure.sandbox.contents import Contents
from perdure.sandbox.snapshots import NAME, SnapshotStore
from perdure.sandbox.state import Branch, Changed, Marker, SandboxState, Saved, Started

LOST = (
    "The sandbox was set up anew from an older state. What earlier calls did to its files may be "
    "missing, so look before you rely on it."
)

logger = logging.getLogger("perdure")


class Spec(NamedTuple):
    """What a sandbox starts with, and how much of it is kept."""

    entries: Mapping[str, Source]
    ephemeral: Mapping[str, Source] | Callable[[Context], Mapping[str, Source]]
    workspace: Path | None
    keep: int
    most_bytes: int


class Shelf(NamedTuple):
    """One sandbox's snapshots."""

    snapshots: SnapshotStore | None
    key: str

    async def names(self) -> list[str]:
        """Oldest first."""
        found = await self.snapshots.names(self.key) if self.snapshots else []
        return sorted(filter(NAME.fullmatch, found))

    async def adopt(self, source: str, name: str | None) -> None:
        """A fork's first snapshot is a copy, so that it outlives the session that it came from."""
        if not (self.snapshots and name) or await self.names():
            return
        if archive := await self.snapshots.get(source, name):
            await self.snapshots.put(self.key, name, archive)

    async def trim(self, keep: int) -> None:
        """The drafts of writers that died go too."""
        if self.snapshots:
            found = await self.snapshots.names(self.key)
            kept = sorted(filter(NAME.fullmatch, found), reverse=True)[:keep]
            for name in sorted({*found} - {*kept}):
                await self.snapshots.delete(self.key, name)


class Visit:
    def __init__(self, box: Box, shelf: Shelf, spec: Spec, shared: bool, context: Context) -> None:
        self.box = box
        self.contents = Contents(box)
        self.notice = ""
        """What the model has to be told."""
        self._shelf, self._spec, self.shared = shelf, spec, shared
        self._context = context
        self._state: SandboxState = context.state("Sandbox")
        self._marker = Marker()

    async def finds_its_files(self) -> bool:
        """Whether the sandbox has those that this session last worked on."""
        await self.box.start()
        with suppress(ValidationError):
            self._marker = Marker.model_validate_json(await self.box.recall())
        marker, known = self._marker, self._state.instance
        # Another node may have had the session meanwhile, and left no snapshot.
        return marker.ready and (self.shared or known in (marker.instance, marker.replaced))

    async def begin(self) -> None:
        found, state = await self.finds_its_files(), self._state
        warm = found and self._marker.turn == self._context.turn_id
        if warm and not self.shared and self._marker.instance == state.instance:
            return
        if not self.shared and state.key and state.key != self._shelf.key:
            await self._shelf.adopt(state.key, state.snapshot)
        names = await self._names()
        branch: Branch = "A"
        stale = bool(names) and number_of(names[-1]) > number_of(self._marker.seen)
        if not (self._marker.ready if self.box.supplied else found and not stale):
            branch = await self._rebuild(names)
        elif warm and self.shared and state.key == self._shelf.key:
            return
        elif self._marker.snapshot not in names:
            self._marker.fingerprint = ""  # its snapshot is gone, so the next save makes one
        await self._furnish(branch)
        marker = self._marker
        if marker.instance != state.instance and self._is_behind():
            self._tell(LOST)
        key, instance = self._shelf.key, marker.instance
        self._context.emit(
            Started(key=key, branch=branch, instance=instance, snapshot=marker.snapshot)
        )

    def _is_behind(self) -> bool:
        """Whether files of another instance may lack what this session has seen."""
        marker, state = self._marker, self._state
        if self.box.supplied:
            return False  # nothing is ever put back in it
        if state.key not in (None, self._shelf.key):
            # After a fork or a change of scope, the numbers are those of different sandboxes.
            return state.unsaved or marker.snapshot != state.snapshot
        latest = max(number_of(state.snapshot), number_of(marker.seen))
        return state.unsaved or number_of(marker.snapshot) < latest

    async def _names(self) -> list[str]:
        """Of the snapshots. One whose save was cut off must not pass for someone else's."""
        marker, names = self._marker, await self._shelf.names()
        if marker.saving in names:
            marker.seen = marker.snapshot = marker.saving
            marker.saving, marker.fingerprint = None, ""
        return names

    async def _rebuild(self, names: list[str]) -> Branch:
        was = self._marker
        ready = was.ready if was.instance else self.shared or self._state.instance is not None
        name, archive = (None, b"") if self.box.supplied else await self._latest_sound(names)
        self._marker = Marker(
            instance=new_id(),
            replaced=self._state.instance,
            seen=names[-1] if names else None,
            snapshot=name,
            session=None if self.shared else self._context._served.key,
        )
        await self._remember()  # as not ready, which is what a start that fails leaves
        if name:
            await self.contents.restore(archive)
        return "D" if not name else "B" if ready else "C"

    async def _latest_sound(self, names: list[str]) -> tuple[str | None, bytes]:
        for name in reversed(names):
            assert self._shelf.snapshots is not None
            if archive := await self._shelf.snapshots.get(self._shelf.key, name):
                try:
                    await asyncio.to_thread(archives.check, name, archive, self._spec.most_bytes)
                    return name, archive
                except DamagedArchiveError as error:
                    logger.warning("The snapshot %s/%s is unfit: %s.", self._shelf.key, name, error)
        return None, b""

    async def _furnish(self, branch: Branch) -> None:
        spec, marker = self._spec, self._marker
        if branch in ("C", "D") and spec.entries:
            # What a snapshot has of an entry is the agent's work, and later than the entry.
            await self._add(await asyncio.to_thread(archives.files_of, spec.entries), replace=False)
        ephemeral, copied, copied_hash = await asyncio.to_thread(self._gather)
        ours = not self.box.supplied  # the caller's may have an AGENTS.md of its own
        if gone := {*marker.ephemeral, *(marker.copied if ours else ())} - {*ephemeral, *copied}:
            await self.contents.remove(gone)
        if copied_hash != marker.copied_hash and not await self._add(copied, replace=ours):
            copied_hash = ""  # so the next turn tries again
        await self._add(ephemeral)
        marker.ephemeral, marker.copied, marker.copied_hash = [*ephemeral], [*copied], copied_hash
        if branch == "B" and marker.snapshot == marker.seen:
            marker.fingerprint = (await self._listing())[1]
        marker.ready, marker.turn = True, self._context.turn_id
        await self._remember()

    async def _add(self, files: Mapping[str, bytes | Path], replace: bool = True) -> bool:
        """What is in the way fails no call, since it takes a call to remove it."""
        try:
            if files:
                archive = await asyncio.to_thread(archives.archive_of, files)
                await self.contents.add(archive, replace=replace)
        except InputError as error:
            self._tell(f"Some of the files that the sandbox is given were not written. {error}")
            return False
        return True

    def _tell(self, text: str) -> None:
        self.notice = f"{self.notice} {text}".lstrip()
        self._context.show(text, warning=True)

    def _gather(self) -> tuple[dict[str, bytes | Path], dict[str, Path], str]:
        """The ephemeral files, and the workspace's with their hash."""
        ephemeral, copied = self._spec.ephemeral, dict[str, Path]()
        if self._spec.workspace:
            folder = Folder(self._spec.workspace, None)
            for part in map(folder.spelt, SHARED):
                if folder.resolve(part).exists():
                    copied |= {
                        p: folder.resolve(p) for p, _ in folder.entries(part, recursive=True)
                    }
        stamps = [(path, file.stat().st_ctime_ns) for path, file in copied.items()]
        given = ephemeral(self._context) if callable(ephemeral) else ephemeral
        return archives.files_of(given), copied, hashlib.sha256(ascii(stamps).encode()).hexdigest()

    def note_change(self) -> None:
        if not self._context.state("Sandbox").unsaved:
            self._context.emit(Changed())

    async def save(self) -> None:
        if (snapshots := self._shelf.snapshots) is None:
            return
        marker, (paths, fingerprint) = self._marker, await self._listing()
        if marker.saving or fingerprint != marker.fingerprint:
            archive = await self.contents.pack(paths, self._spec.most_bytes)
            latest = max(map(number_of, await self._names()), default=0)
            if latest > number_of(marker.seen):
                raise SandboxError("Someone else has saved this sandbox meanwhile.")
            name = await asyncio.to_thread(archives.name_for, number_of(marker.seen) + 1, archive)
            try:  # now, while the agent can still do something about it
                await asyncio.to_thread(archives.check, name, archive, self._spec.most_bytes)
            except DamagedArchiveError as error:
                raise SandboxError(f"The snapshot could not be restored: {error}.") from None
            marker.saving = name
            await self._remember()
            await snapshots.put(self._shelf.key, name, archive)
            marker.seen = marker.snapshot = name
            marker.saving, marker.fingerprint = None, fingerprint
            await self._remember()
            await self._shelf.trim(self._spec.keep)
        state: SandboxState = self._context.state("Sandbox")
        if state.unsaved or state.snapshot != marker.snapshot:
            self._context.emit(Saved(snapshot=marker.snapshot))

    async def _listing(self) -> tuple[list[bytes], str]:
        return await self.contents.listing({*self._marker.ephemeral, *self._marker.copied})

    async def _remember(self) -> None:
        await self.box.remember(self._marker.model_dump_json().encode())
