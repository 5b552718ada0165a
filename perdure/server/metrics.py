"""The whole runtime's metrics, in Prometheus's text format."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, core, generate_latest

from perdure.actors.telemetry.metrics import Instrument, Series, Tally

router = APIRouter()


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """The metrics of all of the runtime's actors, for Prometheus."""
    tally = await request.app.state.service.driver.metrics()
    return Response(generate_latest(_Collector(tally)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Collector(NamedTuple):
    tally: Tally

    def collect(self) -> Iterator[Metric]:
        return (_family(each, series) for each, series in self.tally.grouped())


def _family(each: Instrument, series: list[tuple[Series, list[float]]]) -> Metric:
    """Named as a collector names what comes over OTLP, so that one dashboard fits both."""
    name = each.name.replace(".", "_") + ("_seconds" if each.unit == "s" else "")
    labels = [label.replace(".", "_") for label in each.labels]
    if each.kind == "histogram":
        histogram = core.HistogramMetricFamily(name, each.description, labels=labels)
        bounds = [*(f"{bound:.10g}" for bound in each.bounds), "+Inf"]
        for values, (total, *counts) in series:
            histogram.add_metric(values, list(zip(bounds, accumulate(counts), strict=True)), total)
        return histogram
    kind = core.CounterMetricFamily if each.kind == "counter" else core.GaugeMetricFamily
    family = kind(name, each.description, labels=labels)
    for values, [number] in series:
        family.add_metric(values, number)
    return family
