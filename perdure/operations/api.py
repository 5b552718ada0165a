"""The operations, for asyncio."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from perdure.actors import membership
from perdure.actors.errors import InputError
from perdure.checks import checked_id, checked_session_id, checked_store
from perdure.eventstore.codec import Codec, codec_from_environment
from perdure.eventstore.coded import seal_of
from perdure.eventstore.errors import StoreError
from perdure.eventstore.events import now_ms
from perdure.eventstore.opening import MEMORY, Address, open_raw, open_store
from perdure.eventstore.store import EventStore, SessionKey
from perdure.operations import archive, backup, deleting, restore
from perdure.operations.durations import milliseconds
from perdure.operations.logs import existing
from perdure.operations.rekey import rekey
from perdure.operations.reports import (
    BackupReport,
    DeleteReport,
    Problem,
    Progress,
    RekeyReport,
    RestoreReport,
    SinkReport,
    Stats,
)
from perdure.operations.runner import Runner, check_sink
from perdure.operations.sink import Sink
from perdure.operations.stats import measure
from perdure.operations.transcript import markdown

if TYPE_CHECKING:
    from _typeshed import SupportsWrite

File = str | os.PathLike[str]


class AsyncOperations:
    """Looks after one store. Each method opens it and closes it again.

    With `dry_run`, a method changes nothing and reports what it would do.

    Args:
        store: A SQLite file's path, or a URL. By default that of `Runtime`.
        codec: Such as `Encryption(key)`. By default `PERDURE_KEYS` or `PERDURE_CODEC` gives it.
    """

    def __init__(self, store: File | None = None, *, codec: Codec | None = None) -> None:
        self._location = checked_store(store, codec)
        self._codec = codec or codec_from_environment()

    async def backup(
        self,
        file: File,
        *,
        decrypt: bool = False,
        overwrite: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> BackupReport:
        """Write every session to a file. Unless `decrypt`, it is as encrypted as the store."""
        problems: list[Problem] = []
        async with self._opened(decoding=decrypt) as store:
            seal = None if decrypt else await seal_of(store)
            logs = backup.all_sessions(store, problems, progress)
            return await backup.save(
                logs, problems, _path(file), seal, overwrite=overwrite, dry_run=dry_run
            )

    async def restore(
        self,
        file: File,
        *,
        agent: str | None = None,
        id: str | None = None,
        decrypt: bool = False,
        overwrite: bool = False,
        interrupt: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> RestoreReport:
        """Add a backup's sessions, or only those with this `agent` and `id`, to the store.

        Args:
            decrypt: The codec is only for reading the file, and the store has none.
            overwrite: Replace the sessions that differ. No runtime may hold the store.
            interrupt: Turns that were running wait for `resume`, and do not continue unasked.
        """
        family: set[str] = set()
        if (agent, id) != (None, None):
            with archive.reading(_path(file)) as reader:
                family = await asyncio.to_thread(restore.families_in, reader, agent, id)
        with archive.reading(_path(file)) as reader:
            coder = restore.coder_for(reader, self._codec)
            sessions = restore.sessions_in(reader, coder, progress, agent, id, family)
            async with self._target(decrypt, dry_run) as store:
                return await restore.load(
                    store, sessions, overwrite=overwrite, interrupt=interrupt, dry_run=dry_run
                )

    async def export_session(
        self,
        agent: str,
        id: str,
        file: File,
        *,
        decrypt: bool = False,
        overwrite: bool = False,
        dry_run: bool = False,
    ) -> BackupReport:
        """Write a backup of one session."""
        async with self._opened(decoding=decrypt) as store:
            seal = None if decrypt else await seal_of(store)
            logs = backup.one_session(store, _key(agent, id))
            return await backup.save(
                logs, [], _path(file), seal, overwrite=overwrite, dry_run=dry_run
            )

    async def import_session(
        self,
        file: File,
        *,
        as_id: str | None = None,
        decrypt: bool = False,
        overwrite: bool = False,
        interrupt: bool = False,
        dry_run: bool = False,
    ) -> RestoreReport:
        """Restore an exported session, or with `as_id` a copy of it."""
        id = None if as_id is None else checked_session_id(as_id)
        with archive.reading(_path(file)) as reader:
            log = await restore.only_session(reader, restore.coder_for(reader, self._codec), id)

        async def alone() -> AsyncIterator[restore.Found]:
            yield log

        async with self._target(decrypt, dry_run) as store:
            return await restore.load(
                store, alone(), overwrite=overwrite, interrupt=interrupt, dry_run=dry_run
            )

    async def transcript(self, agent: str, id: str, out: "SupportsWrite[str]") -> None:
        """Write a session's whole conversation to an open text file, as Markdown."""
        if not hasattr(out, "write"):
            raise InputError(f"out is an open text file, such as sys.stdout; got {out!r:.60}.")
        async with self._opened(decoding=True) as store:
            gap = ""
            async for block in markdown(store, await existing(store, _key(agent, id))):
                out.write(f"{gap}{block}\n")
                gap = "\n"

    async def prune(
        self,
        older_than: timedelta | str,
        *,
        agent: str | None = None,
        user: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> DeleteReport:
        """Erase the sessions that have no open turn, and no event within a time such as "30d"."""
        before = now_ms() - milliseconds(older_than)
        agent = None if agent is None else checked_id(agent, "name")
        user = None if user is None else checked_id(user, "user")
        async with self._opened(decoding=False, writing=True) as store:
            return await deleting.prune(store, before, agent, user, dry_run, progress)

    async def delete(self, agent: str, id: str, *, dry_run: bool = False) -> DeleteReport:
        """Erase a session. One with an open turn is refused while a runtime holds the store."""
        async with self._opened(decoding=False, writing=True) as store:
            return await deleting.delete(store, _key(agent, id), dry_run)

    async def stats(self, *, progress: Progress | None = None) -> Stats:
        """The store's size, what it holds and how it grows."""
        async with self._opened(decoding=False) as store:
            return await measure(store, progress)

    async def rekey(
        self, *, dry_run: bool = False, progress: Progress | None = None
    ) -> RekeyReport:
        """Rewrite everything under the codec's first key. No runtime may hold the store."""
        async with self._opened(decoding=False, writing=True) as store:
            return await rekey(store, self._codec, dry_run, progress)

    async def stop(self) -> bool:
        """End the store's runtime, once its tools have had their grace period. False if none."""
        async with self._opened(decoding=False, writing=True) as store:
            return await membership.stop(store)

    async def run_sink(
        self,
        sink: Sink,
        *,
        follow: bool = False,
        rebuild: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> SinkReport:
        """Give a sink what it has not had, or with `rebuild` reset it and give it everything.

        With `follow`, go on until cancelled.
        """
        check_sink(sink)
        if follow and dry_run:
            raise InputError("A dry run reports when it has caught up, so it cannot follow.")
        async with self._opened(decoding=True, writing=True) as store:
            return await Runner(store, sink, dry_run, progress).run(follow=follow, rebuild=rebuild)

    @contextlib.asynccontextmanager
    async def _opened(self, *, decoding: bool, writing: bool = False) -> AsyncIterator[EventStore]:
        """What reads no text needs no key, so a job for backups or retention need not hold one."""
        if writing:  # only `create` readies a store for writes, but a wrong path must not make one
            await (await open_raw(self._location, create=False)).close()
        if decoding:
            store = await open_store(self._location, create=writing, codec=self._codec)
        else:
            store = await open_raw(self._location, create=writing)
        try:
            yield store
        finally:
            await store.close()

    @contextlib.asynccontextmanager
    async def _target(self, decrypt: bool, dry_run: bool) -> AsyncIterator[EventStore]:
        address = Address(self._location, None if decrypt else self._codec)
        try:
            store = await address.open(create=not dry_run)
        except StoreError as error:
            if not (dry_run and str(error).startswith("There is no store")):
                raise
            store = await open_raw(MEMORY, create=True)  # as empty as the one that it would make
        try:
            yield store
        finally:
            await store.close()


def _key(agent: str, id: str) -> SessionKey:
    return SessionKey(checked_id(agent, "name"), checked_id(id, "session id"))


def _path(file: File) -> Path:
    if not isinstance(file, str | os.PathLike) or os.fspath(file) in ("", "-"):
        raise InputError(f"A backup is a file on a disk, so give its path; got {file!r:.60}.")
    return Path(os.path.expanduser(file))  # noqa: PTH111 (Path's raises for an unknown user)
