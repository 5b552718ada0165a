"""The tables of `python -m benchmarks`."""

import statistics
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table

Row = dict[str, Any]

COLUMNS = {
    "p50_ms": "p50, ms",
    "late_p50_ms": "p50 at turn 300, ms",
    "turns_per_second": "turns/s",
    "turns_per_second_per_core": "turns/s, a process per core",
    "kb_per_turn": "kB a turn at turn 300",
}
SUSTAINED = {
    "sustained_turns_per_second": "turns/s",
    "processor_ms_per_turn": "processor ms a turn",
    "exported_kb_per_turn": "kB exported a turn",
}


class Contest(NamedTuple):
    title: str
    ours: str
    theirs: tuple[str, ...]
    more_is_better: bool = False


CONTESTS = [
    Contest("p50", "p50_ms", ("p50_ms",)),
    Contest("p50 at turn 300", "late_p50_ms", ("late_p50_ms",)),
    Contest("turns/s", "turns_per_second", ("turns_per_second",), True),
    Contest(
        "turns/s, peers with a process per core too",
        "turns_per_second",
        ("turns_per_second", "turns_per_second_per_core"),
        True,
    ),
    Contest("kB a turn", "kb_per_turn", ("kb_per_turn",)),
]


def show(results: dict[str, Any]) -> None:
    console, rows = Console(width=140), results["systems"]
    for title, group in by_database(rows).items():
        console.print(_table(title, group, COLUMNS), *_against_the_best(group), "", sep="\n")
    if loaded := [row for row in rows if SUSTAINED.keys() <= row.keys()]:
        console.print(_table("Under sustained load", loaded, SUSTAINED), *_tracing(loaded))
    setting = ", ".join(f"{name}: {value}" for name, value in results["machine"].items())
    console.print("Without --patient, a slow system's long conversation runs in one round only.")
    console.print(f"Medians of {results['rounds']} round(s). {setting}.", highlight=False)


def by_database(rows: list[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault("PostgreSQL" if row["backend"] == "postgres" else "SQLite", []).append(
            row
        )
    return groups


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _table(title: str, rows: list[Row], columns: dict[str, str]) -> Table:
    table = Table(title)
    for heading in columns.values():
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(row["title"], *(number(row[key]) if key in row else "" for key in columns))
    return table


def _against_the_best(rows: list[Row]) -> list[str]:
    ours = next((row for row in rows if not row["peer"]), {})
    peers, lines = [row for row in rows if row["peer"]], []
    for title, key, theirs, more_is_better in CONTESTS:
        rivals = [(row[each], row["title"]) for row in peers for each in theirs if each in row]
        if rivals and key in ours:
            best, name = max(rivals) if more_is_better else min(rivals)
            ratio = ours[key] / best
            lines.append(f"{title}: {ours['title']} has {ratio:.2f} times the best peer's ({name})")
    return lines


def _tracing(rows: list[Row]) -> list[str]:
    if len(rows) != 2:
        return []
    plain, traced = sorted(rows, key=lambda row: row["backend"] == "traced")
    # Within each round, where the two ran one after the other.
    pairs = list(zip(plain["rounds"], traced["rounds"], strict=True))
    key = "sustained_turns_per_second"
    costs = [1 - with_it[key] / without[key] for without, with_it in pairs]
    each = ", ".join(f"{cost:.1%}" for cost in costs)
    lines = [f"Tracing costs {statistics.median(costs):.1%} of the throughput (rounds: {each})."]
    if not traced["exported_kb_per_turn"]:
        lines.append("Nothing was exported, so that is only noise.")
    return lines
