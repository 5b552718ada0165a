"""Running an operation at a terminal: a progress bar, then its report and an exit status."""

import asyncio
import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import TypeVar

import rich.console
import rich.progress
import typer

from perdure.actors.errors import ConfigurationError
from perdure.cli import reporting
from perdure.cli.browsing import find_log, print_json, remark
from perdure.cli.commands import until_the_pipe_closes
from perdure.cli.loading import globals_of
from perdure.cli.text import clean
from perdure.eventstore.opening import open_raw
from perdure.eventstore.store import SessionKey
from perdure.operations import Operations, Sink, SinkError
from perdure.operations.reports import Progress

R = TypeVar("R", bound=reporting.Report)


class Upkeep:
    def __init__(self, location: str, dry_run: bool, as_json: bool) -> None:
        self._location = location
        self._operations = Operations(location)
        self._dry_run = dry_run
        self._as_json = as_json

    def backup(self, file: str, decrypt: bool, overwrite: bool) -> None:
        with _bar("Backing up") as progress:
            report = self._operations.backup(
                file, decrypt=decrypt, overwrite=overwrite, dry_run=self._dry_run, progress=progress
            )
        self._finish(report, reporting.saved)

    def restore(
        self,
        file: str,
        agent: str | None,
        id: str | None,
        decrypt: bool,
        overwrite: bool,
        interrupt: bool,
    ) -> None:
        with _bar("Restoring") as progress:
            report = self._operations.restore(
                file,
                agent=agent,
                id=id,
                decrypt=decrypt,
                overwrite=overwrite,
                interrupt=interrupt,
                dry_run=self._dry_run,
                progress=progress,
            )
        reporting.warn_of_open_turns(report, interrupt)
        self._finish(report, reporting.restored)

    def export(self, agent: str | None, id: str, file: str, decrypt: bool, overwrite: bool) -> None:
        report = self._operations.export_session(
            *self._key(agent, id), file, decrypt=decrypt, overwrite=overwrite, dry_run=self._dry_run
        )
        self._finish(report, reporting.saved)

    def import_(
        self, file: str, as_id: str | None, decrypt: bool, overwrite: bool, interrupt: bool
    ) -> None:
        report = self._operations.import_session(
            file,
            as_id=as_id,
            decrypt=decrypt,
            overwrite=overwrite,
            interrupt=interrupt,
            dry_run=self._dry_run,
        )
        reporting.warn_of_open_turns(report, interrupt)
        self._finish(report, reporting.restored)

    def transcript(self, agent: str | None, id: str) -> None:
        self._operations.transcript(*self._key(agent, id), _CleanOutput())

    def prune(self, older_than: str, agent: str | None, user: str | None) -> None:
        with _bar("Pruning") as progress:
            report = self._operations.prune(
                older_than, agent=agent, user=user, dry_run=self._dry_run, progress=progress
            )
        self._finish(report, reporting.deleted)

    def delete(self, agent: str | None, id: str) -> None:
        report = self._operations.delete(*self._key(agent, id), dry_run=self._dry_run)
        self._finish(report, reporting.deleted)

    def stats(self) -> None:
        with _bar("Counting") as progress:
            report = self._operations.stats(progress=progress)
        self._finish(report, reporting.measured)

    def rekey(self) -> None:
        with _bar("Rewriting") as progress:
            report = self._operations.rekey(dry_run=self._dry_run, progress=progress)
        self._finish(report, reporting.rekeyed)

    def stop(self) -> None:
        print("Stopped its runtime." if self._operations.stop() else "The store has no runtime.")

    def sink(self, name: str, follow: bool, rebuild: bool) -> None:
        sink = _load_sink(name)
        try:
            # A bar that never ends would only get in the way of what the sink prints.
            with contextlib.nullcontext() if follow else _bar("Delivering") as progress:
                report = self._operations.run_sink(
                    sink, follow=follow, rebuild=rebuild, dry_run=self._dry_run, progress=progress
                )
        except SinkError as error:
            if error.__cause__:
                sys.stderr.write(clean("".join(traceback.format_exception(error.__cause__))))
            raise
        self._finish(report, reporting.delivered)

    def _key(self, agent: str | None, id: str) -> SessionKey:
        async def find() -> SessionKey:
            store = await open_raw(self._location, create=False)
            try:
                return (await find_log(store, agent, id)).key
            finally:
                await store.close()

        return asyncio.run(find())

    def _finish(self, report: R, describe: Callable[[R, bool], None]) -> None:
        with until_the_pipe_closes():
            if self._as_json:
                print_json(report)
            else:
                for each in report.problems:
                    remark(f"{each.agent}/{each.id}: {each.message}" if each.id else each.message)
                describe(report, self._dry_run)
        raise typer.Exit(1 if report.problems else 0)


class _CleanOutput:
    def write(self, text: str) -> None:
        print(clean(text), end="", flush=True)


@contextlib.contextmanager
def _bar(label: str) -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _load_sink(wanted: str) -> Sink:
    place, _, name = wanted.rpartition(":")
    if not (place and name.isidentifier()):
        place, name = wanted, ""
    values = globals_of(place, "SINK")
    sinks = {each: value for each, value in values.items() if isinstance(value, Sink)}
    if name in sinks:
        return sinks[name]
    if not sinks:
        raise ConfigurationError(
            f"{place} defines no sink. Assign an instance at module level: usage = Usage()."
        )
    if name or len(set(map(id, sinks.values()))) > 1:
        choices = ", ".join(f"{place}:{each}" for each in sinks)
        raise ConfigurationError(f"Name one of the sinks in {place}: {choices}.")
    return next(iter(sinks.values()))
