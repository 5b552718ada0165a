"""From a store to a file."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from perdure.actors.errors import InputError
from perdure.actors.settings import ONE_OFF
from perdure.eventstore.errors import StoreError
from perdure.eventstore.store import EventStore, SessionKey
from perdure.operations import archive, files
from perdure.operations.logs import WholeLog, add_unlisted, every_log, existing, read_whole
from perdure.operations.reports import BackupReport, Problem, Progress
from perdure.reading import is_deleted


async def all_sessions(
    store: EventStore, problems: list[Problem], progress: Progress | None
) -> AsyncIterator[WholeLog]:
    async for log in every_log(store, problems, progress):
        if log.key.id.startswith(ONE_OFF):
            continue
        try:
            yield await read_whole(store, log)
        except StoreError as error:
            # If the whole store is out of reach, this raises too, and no file is left.
            if not await is_deleted(store, log):
                problems.append(Problem._of(log.key, error))
    await add_unlisted(store, problems)


async def one_session(store: EventStore, key: SessionKey) -> AsyncIterator[WholeLog]:
    yield await read_whole(store, await existing(store, key))


async def save(
    logs: AsyncIterator[WholeLog],
    problems: list[Problem],
    path: Path,
    seal: str | None,
    *,
    overwrite: bool,
    dry_run: bool,
) -> BackupReport:
    _check_replaceable(path, overwrite)
    sessions = events = 0
    with contextlib.closing(files.NewFile(path.resolve())) as file:
        writer = archive.Writer(file, seal)
        async for log in logs:
            if not dry_run:
                await asyncio.to_thread(writer.add, log)
            sessions += 1
            events += log.info.head
        if not dry_run:
            writer.finish()
            await asyncio.to_thread(file.publish, overwrite=overwrite)
    encoded = seal is not None
    return BackupReport(sessions=sessions, events=events, encoded=encoded, problems=tuple(problems))


def _check_replaceable(path: Path, overwrite: bool) -> None:
    """A slip of the hand must not put a backup in place of the store."""
    with files.explained("write", path):
        if not path.exists():
            return
        if not path.is_file():
            raise InputError(f"{path} is a folder, a pipe or a device. Name a file.")
        if not overwrite:
            raise files.taken(path)
        if not path.stat().st_size:
            return
    try:
        with archive.reading(path):
            return
    except InputError:
        raise InputError(
            f"{path} is not a backup that this release reads, so it is not overwritten. "
            "Choose another name, or remove it."
        ) from None
