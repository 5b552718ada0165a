"""`trace`: sending the traces of a stored session and its children to a back end."""

import os

from perdure.actors.errors import ConfigurationError, UnavailableError
from perdure.actors.telemetry import environment
from perdure.actors.telemetry.delivery import Exporters
from perdure.actors.telemetry.traces import batch_size, runs_of
from perdure.cli.browsing import find_log, opened, remark
from perdure.cli.layout import counted
from perdure.projections.descendants import children_of
from perdure.projections.spans import Span, Spans


async def send_traces(
    location: str, agent: str | None, id: str, endpoint: str | None, turn_id: str | None
) -> None:
    exporters = _exporters(endpoint)
    batch: list[Span] = []
    traces: dict[str | None, int] = {}

    def send() -> None:
        while part := batch[: batch_size()]:
            if not exporters.send(part):
                raise UnavailableError("The back end did not take the spans. Check its endpoint.")
            del batch[: len(part)]

    async with opened(location) as store:
        root = await find_log(store, agent, id)
        for log in (family := [root]):
            family += await children_of(store, log)
            fold = Spans(log, environment.captures_content())
            async for spans, end in runs_of(store, log, fold, 0, log.head):
                if log is root and turn_id in (None, end.turn_id):
                    traces[end.turn_id] = spans[0].trace_id
                    batch += spans
                elif log is not root and (not turn_id or spans[0].trace_id == traces.get(turn_id)):
                    batch += spans
                if len(batch) >= batch_size():
                    send()
    send()
    for turn, trace_id in traces.items():
        print(f"turn {turn}  trace {trace_id:032x}")
    if turn_id and not traces:
        raise ConfigurationError(f"No run of a turn {turn_id!r:.80} has ended in this session.")
    unsent = " A run is still going, and was left out." if root.summary.status == "running" else ""
    remark(f"Sent {counted(len(traces), 'turn')}.{unsent}")


def _exporters(endpoint: str | None) -> Exporters:
    if endpoint is not None:
        if not endpoint.startswith(("http://", "https://")):
            raise ConfigurationError("--endpoint is a URL, such as http://127.0.0.1:4318.")
        for name in ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER"):
            os.environ.pop(name, None)
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = endpoint.removesuffix("/v1/traces")
    if not environment.wanted("traces"):
        raise ConfigurationError(
            "No back end is named. Pass --endpoint http://127.0.0.1:4318, for example, or set "
            "OTEL_EXPORTER_OTLP_ENDPOINT."
        )
    os.environ["OTEL_TRACES_SAMPLER"] = "always_on"  # these were asked for by name
    return Exporters()
