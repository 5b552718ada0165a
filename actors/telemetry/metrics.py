"""The metrics, and a tally of them that adds up across processes."""

from bisect import bisect_left
from typing import Literal, NamedTuple

from perdure.projections.conventions import AGENT, ERROR, MODEL, OPERATION, PROVIDER, TOOL

MOST_SERIES = 10_000
OVERFLOW = "_OTHER"

# The conventions' bounds for a model call. Turns and tools may take longer, and commits less.
_MODEL_SECONDS = tuple(0.01 * 2**power for power in range(14))
_LONG_SECONDS = tuple(0.01 * 2**power for power in range(18))
_COMMIT_SECONDS = tuple(0.0005 * 2**power for power in range(15))
_TOKENS = tuple(4**power for power in range(14))
_SIZES = tuple(2**power for power in range(10))
_CHAT = (OPERATION, AGENT, PROVIDER, MODEL)


class Instrument(NamedTuple):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    unit: str
    description: str
    labels: tuple[str, ...]
    bounds: tuple[float, ...] = ()


INSTRUMENTS: dict[str, Instrument] = {}


def _counter(name: str, description: str, *labels: str) -> str:
    INSTRUMENTS[name] = Instrument(name, "counter", "", description, labels)
    return name


def _gauge(name: str, description: str, *labels: str, unit: str = "") -> str:
    INSTRUMENTS[name] = Instrument(name, "gauge", unit, description, labels)
    return name


def _histogram(name: str, description: str, bounds: tuple[float, ...], *labels: str) -> str:
    unit = {_TOKENS: "{token}", _SIZES: "{commit}"}.get(bounds, "s")
    INSTRUMENTS[name] = Instrument(name, "histogram", unit, description, labels, bounds)
    return name


TURNS = _counter("perdure.turns", "Turns that came to rest", AGENT, "status")
TOOL_CALLS = _counter("perdure.tool.calls", "Results of tool calls", AGENT, TOOL, "outcome")
RETRIES = _counter("perdure.retries", "Failed attempts that are made again", AGENT, "kind")
UNKNOWN_OUTCOMES = _counter(
    "perdure.unknown_outcomes", "Calls that came to need reconciling", AGENT
)
RECOVERIES = _counter("perdure.recoveries", "Turns that went on after a death", AGENT, "cause")
COMMIT_FAILURES = _counter("perdure.commit.failures", "Writes that the store failed")
FENCED_WRITES = _counter("perdure.commit.fenced", "Writes of a replaced actor that were refused")

TURN_DURATION = _histogram("perdure.turn.duration", "A turn's run", _LONG_SECONDS, AGENT)
TOOL_DURATION = _histogram("perdure.tool.duration", "A tool's run", _LONG_SECONDS, AGENT, TOOL)
MODEL_DURATION = _histogram(
    "gen_ai.client.operation.duration", "A model call", _MODEL_SECONDS, *_CHAT, ERROR
)
FIRST_CHUNK = _histogram(
    "gen_ai.client.operation.time_to_first_chunk", "Until the first chunk", _MODEL_SECONDS, *_CHAT
)
TOKENS = _histogram(
    "gen_ai.client.token.usage", "Tokens of a model call", _TOKENS, *_CHAT, "gen_ai.token.type"
)
COMMIT_DURATION = _histogram("perdure.commit.duration", "A commit, with its wait", _COMMIT_SECONDS)
BATCH_SIZE = _histogram("perdure.commit.batch_size", "How many shared a commit's sync", _SIZES)

ACTIVE_SESSIONS = _gauge("perdure.sessions.active", "Sessions in memory", AGENT)
QUEUE_DEPTH = _gauge("perdure.queue.depth", "Queued turns of the sessions in memory", AGENT)
RUNNING_TURNS = _gauge("perdure.turns.running", "Turns that need nobody to go on", AGENT)
WAITING_TURNS = _gauge("perdure.turns.waiting", "Turns that wait for a person", AGENT, "status")
SILENCE = _gauge(
    "perdure.turn.silence", "The longest that a running turn has had no event", AGENT, unit="s"
)

Series = tuple[str, ...]
"""A metric's name, then the values of its labels."""


class Tally:
    """Each series has a sum, and a histogram's then the count in each bucket.

    The SDK's instruments would take ten times as long, and keep their sums in one process.
    """

    def __init__(self) -> None:
        self.series: dict[Series, list[float]] = {}

    def add(self, series: Series, amount: float = 1) -> None:
        (self.series.get(series) or self._new(series))[0] += amount

    def record(self, series: Series, value: float) -> None:
        numbers = self.series.get(series) or self._new(series)
        numbers[0] += value
        numbers[1 + bisect_left(INSTRUMENTS[series[0]].bounds, value)] += 1

    def merge(self, other: "Tally") -> None:
        for series, theirs in other.series.items():
            ours = self.series.get(series) or self._new(series)
            ours[:] = map(sum, zip(ours, theirs, strict=True))

    def grouped(self) -> list[tuple[Instrument, list[tuple[Series, list[float]]]]]:
        """Each metric that has a series, with the labels' values and the numbers of each."""
        found: dict[str, list[tuple[Series, list[float]]]] = {}
        for series, numbers in self.series.items():
            found.setdefault(series[0], []).append((series[1:], numbers))
        return [(each, found[name]) for name, each in INSTRUMENTS.items() if name in found]

    def _new(self, series: Series) -> list[float]:
        if len(self.series) >= MOST_SERIES:
            series = (series[0], *[OVERFLOW] * (len(series) - 1))
        bounds = INSTRUMENTS[series[0]].bounds
        return self.series.setdefault(series, [0] * (len(bounds) + 2 if bounds else 1))
