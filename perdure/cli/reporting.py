"""The reports of operations, in words."""

from perdure.cli.browsing import print_table, remark
from perdure.cli.layout import counted
from perdure.cli.text import one_line
from perdure.cli.wording import byte_size
from perdure.operations import (
    BackupReport,
    DeleteReport,
    RekeyReport,
    RestoreReport,
    SinkReport,
    Stats,
)

MOST_NAMED = 10

Report = BackupReport | RestoreReport | DeleteReport | RekeyReport | SinkReport | Stats


def saved(report: BackupReport, dry_run: bool) -> None:
    held = f"{counted(report.sessions, 'session')} and {counted(report.events, 'event')}"
    keys = "Reading the file takes the store's keys or codec." if report.encoded else ""
    _say(report, f"{'Would write' if dry_run else 'Wrote'} {held}.", keys)


def restored(report: RestoreReport, dry_run: bool) -> None:
    add, replace = ("Would add", "replace") if dry_run else ("Added", "replaced")
    replaced = f" and {replace} {report.replaced:,}" if report.replaced else ""
    _say(
        report,
        f"{add} {counted(report.added, 'session')}{replaced}.",
        f"Already there: {report.identical:,}." if report.identical else "",
        f"Newer in the store, and left alone: {report.ahead:,}." if report.ahead else "",
    )


def warn_of_open_turns(report: RestoreReport, interrupted: bool) -> None:
    if not (keys := report.open_turns):
        return
    names = ", ".join("/".join(key) for key in keys[:MOST_NAMED])
    more = f" and {len(keys) - MOST_NAMED:,} more (--json has all)" if keys[MOST_NAMED:] else ""
    when = "Once they are resumed or answered" if interrupted else "As they continue"
    remark(
        f"Open turns: {names}{more}. {when}, a tool that ran after the file was written can run "
        "again." + ("" if interrupted else " --interrupt restores running turns paused.")
    )


def deleted(report: DeleteReport, dry_run: bool) -> None:
    if dry_run:
        for key in report.deleted:
            print(one_line("/".join(key)))
    gone = f"{counted(len(report.deleted), 'session')} and {counted(report.events, 'event')}"
    kept = f"Kept for an open turn: {report.kept_open:,}." if report.kept_open else ""
    _say(report, f"{'Would delete' if dry_run else 'Deleted'} {gone}.", kept)


def rekeyed(report: RekeyReport, dry_run: bool) -> None:
    verdict = "" if dry_run else "The store now needs only the first key."
    if report.problems:
        verdict = "Keep the old key: put right or delete what was skipped, and run this again."
    _say(
        report,
        f"{'Would rewrite' if dry_run else 'Rewrote'} {counted(report.rewritten, 'session')}.",
        f"Under the first key already: {report.unchanged:,}." if report.unchanged else "",
        verdict,
    )


def delivered(report: SinkReport, dry_run: bool) -> None:
    _say(
        report,
        f"{'Would deliver' if dry_run else 'Delivered'} {counted(report.events, 'event')}.",
        f"Logs deleted or replaced: {report.forgotten:,}." if report.forgotten else "",
    )


def measured(stats: Stats, _: bool) -> None:
    size = "" if stats.size is None else f", {byte_size(stats.size)}"
    held = f"{counted(stats.sessions, 'session')}, {counted(stats.events, 'event')}"
    _say(stats, f"{stats.store}: {held}{size}.")
    if not stats.sessions:
        return
    print()
    print_table(
        ("AGENT", "STATUS", "SESSIONS", "EVENTS"),
        [(c.agent, c.status, f"{c.sessions:,}", f"{c.events:,}") for c in stats.counts],
    )
    print()
    print_table(
        ("LARGEST", "EVENTS"), [(f"{s.agent}/{s.id}", f"{s.events:,}") for s in stats.largest]
    )
    print()
    print_table(
        ("IN THE LAST", "NEW SESSIONS", "NEW EVENTS", "ABOUT"),
        [
            (
                counted(growth.days, "day"),
                f"{growth.sessions:,}",
                f"{growth.events:,}",
                byte_size(stats.size * growth.events // stats.events) if stats.size else "-",
            )
            for growth in stats.growth
        ],
    )


def _say(report: Report, *sentences: str) -> None:
    problems = f"{counted(len(report.problems), 'problem')}." if report.problems else ""
    print(one_line(" ".join(filter(None, [*sentences, problems]))), flush=True)
