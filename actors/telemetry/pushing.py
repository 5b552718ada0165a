"""A tally in the form that OpenTelemetry's metric exporters take. All of this blocks."""

import time
from typing import Any

from opentelemetry.sdk.metrics import export as sdk

from perdure.actors.telemetry import environment
from perdure.actors.telemetry.delivery import SCOPE
from perdure.actors.telemetry.metrics import Instrument, Series, Tally


class Pusher:
    """To the exporters that the variables name. Raises `ConfigurationError`."""

    def __init__(self, started_ns: int) -> None:
        self._exporters = environment.exporters("metrics")
        self._resource = environment.resource()
        preference = environment.setting("EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE")
        self._deltas = preference in ("delta", "lowmemory")
        # What the back end has, and as of when. With cumulative sums these stay as they are.
        self._base, self._base_ns = Tally(), started_ns

    def follow(self, earlier: "Pusher") -> None:
        """Or the first delta would hold all that the earlier one has sent."""
        if self._deltas and earlier._deltas:
            self._base, self._base_ns = earlier._base, earlier._base_ns

    def send(self, totals: Tally) -> None:
        now = time.time_ns()
        metrics = [
            sdk.Metric(each.name, each.description, each.unit, self._data(each, series, now))
            for each, series in totals.grouped()
        ]
        scoped = [sdk.ScopeMetrics(SCOPE, metrics, "")]
        data = sdk.MetricsData([sdk.ResourceMetrics(self._resource, scoped, "")])
        results = [exporter.export(data) for exporter in self._exporters]
        if self._deltas and results[0] is sdk.MetricExportResult.SUCCESS:
            self._base, self._base_ns = totals, now

    def _data(self, each: Instrument, series: list[tuple[Series, list[float]]], now: int) -> Any:
        points: list[Any] = []
        for values, numbers in series:
            labels = {name: value for name, value in zip(each.labels, values, strict=True) if value}
            if each.kind != "gauge" and (base := self._base.series.get((each.name, *values))):
                numbers = [ours - theirs for ours, theirs in zip(numbers, base, strict=True)]
            total, counts = numbers[0], [int(count) for count in numbers[1:]]
            if counts:
                facts = (sum(counts), total, counts, each.bounds, None, None)
                points.append(sdk.HistogramDataPoint(labels, self._base_ns, now, *facts))
            else:
                points.append(sdk.NumberDataPoint(labels, self._base_ns, now, total))
        kinds = sdk.AggregationTemporality
        temporality = kinds.DELTA if self._deltas else kinds.CUMULATIVE
        if each.kind == "histogram":
            return sdk.Histogram(points, temporality)
        return sdk.Sum(points, temporality, True) if each.kind == "counter" else sdk.Gauge(points)
