"""Draw the figures that the benchmarks wrote with `--json`: `python -m benchmarks.plots`."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from benchmarks.report import Row, by_database, number

OURS, PEER, PEER_PER_CORE = "#1f5fbf", "#7d8590", "#c9ced6"
LINE_COLOURS = ["#d1603d", "#c99700", "#3a9660", "#8e5fb3", "#6b7280", "#2aa1b3", "#b5487f"]
SMOOTHING_TURNS = 10  # on each side
WIDTH = 8  # inches

STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",  # text stays text, and the file small
    "svg.hashsalt": "perdure",  # the same figures give the same file
}


def systems(rows: list[Row]) -> Figure:
    groups = by_database(rows)
    figure = Figure(figsize=(WIDTH, 0.7 + 0.3 * len(rows) + 0.3 * len(groups)))
    heights = [len(group) for group in groups.values()]
    grid = figure.subplots(len(groups), 2, height_ratios=heights, sharex="col", squeeze=False)
    for (database, group), (rate, latency) in zip(groups.items(), grid, strict=True):
        _bars(rate, group, "turns_per_second", "turns_per_second_per_core")
        _bars(latency, group, "p50_ms")
        rate.set_yticks(range(len(group)), [row["title"] for row in group])
        rate.set_title(f"{database}: turns a second, 64 sessions")
        latency.set_title("Median turn of one session, ms")
    key = Patch(color=PEER_PER_CORE, label="(with a process per core)")
    figure.legend(handles=[key], loc="outside lower center")
    return figure


def _bars(axes: Axes, rows: list[Row], key: str, behind: str = "") -> None:
    for place, row in enumerate(rows):
        value, other = row.get(key, 0), row.get(behind, 0)
        axes.barh(place, other, 0.7, color=PEER_PER_CORE)
        axes.barh(place, value, 0.7, color=PEER if row["peer"] else OURS)
        label = number(value) + (f" ({number(other)})" if other else "")
        axes.text(max(value, other), place, f"  {label}" if value else "", va="center")
    axes.set(xticks=[], yticks=[], ylim=(len(rows) - 0.4, -0.6), xmargin=0.15)
    axes.tick_params(length=0)
    axes.spines["bottom"].set_visible(False)


def by_turn(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(WIDTH, 3.4))
    axes = figure.subplots()
    axes.set_prop_cycle(color=LINE_COLOURS)
    # In the order in which the lines end, so that the legend reads like the plot.
    for row in sorted(rows, key=lambda row: -row["late_p50_ms"]):
        times = row["ms_by_turn"]
        smooth = [
            statistics.median(times[max(0, at - SMOOTHING_TURNS) : at + SMOOTHING_TURNS + 1])
            for at in range(len(times))
        ]
        style: Any = {"linewidth": 1.3} if row["peer"] else {"linewidth": 2.4, "color": OURS}
        axes.plot(range(1, len(times) + 1), smooth, label=row["title"], **style)
    axes.set(xlabel="Turn", ylabel="ms, running median", yscale="log", xmargin=0)
    axes.set_title("A turn's time, with the whole history sent to the model")
    axes.yaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=ScalarFormatter(),
        minor_formatter=NullFormatter(),
    )
    axes.grid(axis="y", alpha=0.25)
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
    return figure


def soak(series: list[list[float]]) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.4))
    axes = figure.subplots()
    minutes, megabytes = zip(*series, strict=True)
    axes.plot(minutes, megabytes, color=OURS)
    axes.set(xlabel="Minutes", ylabel="PSS, MB", xmargin=0, ylim=(0, 1.2 * max(megabytes)))
    axes.set_title("Memory of a driver and its embedded runtime, under waves of new sessions")
    axes.grid(axis="y", alpha=0.25)
    return figure


def figures_of(results: dict[str, Any]) -> dict[str, Figure]:
    figures, rows = {}, results.get("systems", [])
    if any("turns_per_second" in row or "p50_ms" in row for row in rows):
        figures["systems"] = systems(rows)
    on_sqlite = by_database(rows).get("SQLite", [])
    lines = [r for r in on_sqlite if "ms_by_turn" in r and (r["peer"] or r["name"] == "perdure")]
    if lines:
        figures["turns"] = by_turn(lines)
    for finding in results.get("parts", {}).get("soak", []):
        figures["soak"] = soak(finding["series"])
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--into", type=Path, default=Path("docs"), metavar="FOLDER")
    parser.add_argument("--format", choices=["svg", "png"], default="svg")
    options = parser.parse_args()
    matplotlib.rcParams.update(STYLE)
    options.into.mkdir(parents=True, exist_ok=True)
    for file in options.files:
        for name, figure in figures_of(json.loads(file.read_text())).items():
            path = options.into / f"performance-{name}.{options.format}"
            figure.savefig(path, dpi=130, metadata={"Date": None})
            print(path)


main()
