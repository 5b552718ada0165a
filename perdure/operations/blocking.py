"""The operations, for plain scripts. Each method runs its `Async` twin."""

from datetime import timedelta
from typing import TYPE_CHECKING

from perdure.blocking import run_alone
from perdure.eventstore.codec import Codec
from perdure.operations.api import AsyncOperations, File
from perdure.operations.reports import (
    BackupReport,
    DeleteReport,
    Progress,
    RekeyReport,
    RestoreReport,
    SinkReport,
    Stats,
)
from perdure.operations.sink import Sink

if TYPE_CHECKING:
    from _typeshed import SupportsWrite


class Operations:
    """Looks after one store. `AsyncOperations` documents the arguments."""

    def __init__(self, store: File | None = None, *, codec: Codec | None = None) -> None:
        self._async = AsyncOperations(store, codec=codec)

    def backup(
        self,
        file: File,
        *,
        decrypt: bool = False,
        overwrite: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> BackupReport:
        """Write every session to a file. Unless `decrypt`, it is as encrypted as the store."""
        return run_alone(
            self._async.backup(
                file, decrypt=decrypt, overwrite=overwrite, dry_run=dry_run, progress=progress
            )
        )

    def restore(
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
        """Add a backup's sessions, or only those with this `agent` and `id`, to the store."""
        return run_alone(
            self._async.restore(
                file,
                agent=agent,
                id=id,
                decrypt=decrypt,
                overwrite=overwrite,
                interrupt=interrupt,
                dry_run=dry_run,
                progress=progress,
            )
        )

    def export_session(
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
        return run_alone(
            self._async.export_session(
                agent, id, file, decrypt=decrypt, overwrite=overwrite, dry_run=dry_run
            )
        )

    def import_session(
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
        return run_alone(
            self._async.import_session(
                file,
                as_id=as_id,
                decrypt=decrypt,
                overwrite=overwrite,
                interrupt=interrupt,
                dry_run=dry_run,
            )
        )

    def transcript(self, agent: str, id: str, out: "SupportsWrite[str]") -> None:
        """Write a session's whole conversation to an open text file, as Markdown."""
        run_alone(self._async.transcript(agent, id, out))

    def prune(
        self,
        older_than: timedelta | str,
        *,
        agent: str | None = None,
        user: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> DeleteReport:
        """Erase the sessions that have no open turn, and no event within a time such as "30d"."""
        return run_alone(
            self._async.prune(
                older_than, agent=agent, user=user, dry_run=dry_run, progress=progress
            )
        )

    def delete(self, agent: str, id: str, *, dry_run: bool = False) -> DeleteReport:
        """Erase a session. One with an open turn is refused while a runtime holds the store."""
        return run_alone(self._async.delete(agent, id, dry_run=dry_run))

    def stats(self, *, progress: Progress | None = None) -> Stats:
        """The store's size, what it holds and how it grows."""
        return run_alone(self._async.stats(progress=progress))

    def rekey(self, *, dry_run: bool = False, progress: Progress | None = None) -> RekeyReport:
        """Rewrite everything under the codec's first key. No runtime may hold the store."""
        return run_alone(self._async.rekey(dry_run=dry_run, progress=progress))

    def stop(self) -> bool:
        """End the store's runtime, once its tools have had their grace period. False if none."""
        return run_alone(self._async.stop())

    def run_sink(
        self,
        sink: Sink,
        *,
        follow: bool = False,
        rebuild: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> SinkReport:
        """Give a sink what it has not had. With `follow`, go on until Ctrl-C."""
        return run_alone(
            self._async.run_sink(
                sink, follow=follow, rebuild=rebuild, dry_run=dry_run, progress=progress
            )
        )
