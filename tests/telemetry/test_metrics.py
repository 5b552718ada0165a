import asyncio
import logging

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from perdure import StoreError, TurnFailedError, add_log_ids
from perdure.actors.supervisor.supervisor import Supervisor
from perdure.actors.telemetry import metrics
from perdure.actors.telemetry.monitor import TelemetryConfig
from perdure.eventstore.sql import SqlStore
from perdure.server import create_app
from perdure.testing import AsyncLocalRuntime, LocalRuntime
from tests.runtime.puppet import call, gate
from tests.support import wait_until
from tests.telemetry.app import SHOP


def samples(text):
    """By name and the values of the labels, in the order of their names."""
    return {
        (each.name, *(value for _, value in sorted(each.labels.items()))): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }


async def get(runtime, **options):
    transport = httpx.ASGITransport(create_app(runtime, **options))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        return await client.get("/metrics")


async def test_what_happened_is_counted_with_no_variable_set(stage):
    async with AsyncLocalRuntime([SHOP]) as runtime:
        await runtime.session(SHOP, "secret-1").call(stage.script([call("flaky"), call("made_up")]))
        await runtime.session(SHOP, "secret-1").call("Hello")
        await runtime.session(SHOP, "secret-2").call(stage.script([call("ask")]))
        busy = runtime.session(SHOP, "secret-3")
        await busy.submit(stage.script([gate("never")]))
        await busy.submit("Next")
        await (await busy.submit("Never mind")).cancel()

        text = (await get(runtime)).text

    model = ("shop", "chat", "acme", "large")
    expected = {
        ("perdure_turns_total", "shop", "completed"): 2,
        ("perdure_turns_total", "shop", "suspended"): 1,
        ("perdure_turns_total", "shop", "cancelled"): 1,
        ("perdure_turns_total", "shop", "failed"): 0,
        ("perdure_turn_duration_seconds_count", "shop"): 3,
        ("perdure_tool_calls_total", "shop", "flaky", "success"): 1,
        ("perdure_tool_calls_total", "shop", "", "error"): 1,
        ("perdure_retries_total", "shop", "tool"): 1,
        ("gen_ai_client_operation_duration_seconds_count", "", *model): 4,
        ("gen_ai_client_operation_time_to_first_chunk_seconds_count", *model): 4,
        ("gen_ai_client_token_usage_sum", *model, "input"): 6,
        ("gen_ai_client_token_usage_bucket", *model, "input", "4"): 0,
        ("gen_ai_client_token_usage_bucket", *model, "input", "16"): 1,
        ("gen_ai_client_token_usage_bucket", *model, "output", "1"): 1,
        ("perdure_sessions_active", "shop"): 3,
        ("perdure_queue_depth", "shop"): 1,
        ("perdure_turns_running", "shop"): 1,
        ("perdure_turns_waiting", "shop", "suspended"): 1,
        ("perdure_unknown_outcomes_total", "shop"): 0,
    }
    assert {series: samples(text).get(series) for series in expected} == expected
    assert "secret" not in text
    assert "made_up" not in text


async def test_a_turn_that_waited_before_the_start_counts_as_waiting(stage, store):
    async with AsyncLocalRuntime([SHOP], store=store) as runtime:
        await runtime.session(SHOP, "ann").call(stage.script([call("ask")]))

    async with AsyncLocalRuntime([SHOP], store=store) as runtime:
        found = samples((await get(runtime)).text)

    assert found["perdure_turns_waiting", "shop", "suspended"] == 1
    assert found["perdure_turns_total", "shop", "suspended"] == 0


async def test_shared_syncs_fenced_writes_and_failed_commits_are_counted(monkeypatch):
    async def full(*_):
        raise StoreError("The disk is full.")

    async with AsyncLocalRuntime([SHOP]) as runtime:
        chats = [runtime.session(SHOP, str(number)) for number in range(8)]
        await asyncio.gather(*(chat.call("Hello") for chat in chats))
        await runtime._driver.store.activate(chats[0]._key, runtime._driver._charter.generation)
        await chats[0].call("Hello")
        monkeypatch.setattr(SqlStore, "append", full)
        monkeypatch.setattr(SqlStore, "census", full)
        with pytest.raises(StoreError):
            await chats[1].call("Hello")

        found = samples((await get(runtime)).text)

    assert found["perdure_commit_batch_size_sum",] > found["perdure_commit_batch_size_count",]
    assert found["perdure_commit_fenced_total",] == found["perdure_commit_failures_total",] == 1


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"token": "abc"}, 401),
        ({"user": lambda _: "ann"}, 404),
        ({"user": lambda _: "ann", "metrics": True}, 200),
        ({"metrics": False}, 404),
    ],
)
async def test_who_may_read_the_metrics(options, status):
    async with AsyncLocalRuntime([SHOP]) as runtime:
        assert (await get(runtime, **options)).status_code == status


@pytest.mark.parametrize(("preference", "temporality"), [("cumulative", 2), ("Delta", 1)])
def test_metrics_go_out_over_otlp_until_the_end(receiver, monkeypatch, preference, temporality):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", preference)
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "20")

    def completed():
        pushes = range(len(receiver.pushes))
        points = [
            receiver.points("perdure.turns", push).get(("shop", "completed")) for push in pushes
        ]
        counts = [point.as_int for point in points if point] or [0]
        return sum(counts) if temporality == 1 else counts[-1]

    with LocalRuntime([SHOP]) as runtime:
        runtime.call(SHOP, "Hello")
        wait_until(lambda: receiver.pushes and completed() == 1)
        runtime.call(SHOP, "Hello")

    assert completed() == 2
    [usage] = [each for each in receiver.pushes[-1] if each.name == "gen_ai.client.token.usage"]
    assert (usage.unit, usage.histogram.aggregation_temporality) == ("{token}", temporality)
    point = usage.histogram.data_points[0]
    assert len(point.bucket_counts) == len(point.explicit_bounds) + 1


def test_series_past_the_limit_are_counted_together(monkeypatch):
    monkeypatch.setattr(metrics, "MOST_SERIES", 2)
    tally = metrics.Tally()

    for name in "abcdea":
        tally.add((metrics.UNKNOWN_OUTCOMES, name))

    counts = {series[1]: numbers for series, numbers in tally.series.items()}
    assert counts == {"a": [2], "b": [1], "_OTHER": [3]}


def test_a_filter_gives_log_records_the_ids(receiver, stage, caplog):
    caplog.handler.addFilter(add_log_ids)
    try:
        with LocalRuntime([SHOP]) as runtime:
            outcome = runtime.session(SHOP, "ann").call(stage.script([call("query")]))
        logging.getLogger("app").warning("Outside", extra={"session_id": "theirs"})
    finally:
        caplog.handler.removeFilter(add_log_ids)

    [span] = receiver.named("execute_tool query")
    assert [(r.session_id, r.turn_id, r.trace_id, r.span_id) for r in caplog.records] == [
        ("ann", outcome.turn_id, span.trace, span.id),
        ("theirs", "", "", ""),
    ]


async def test_a_driver_that_joins_repeats_no_delta(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")
    async with AsyncLocalRuntime([SHOP]) as runtime:
        await runtime.call(SHOP, "Hello")
        await runtime._driver._ask_last(Supervisor.flush, 0)
        await runtime._driver.register({}, telemetry=TelemetryConfig.here())

    points = [receiver.points("perdure.turns", push)["shop", "completed"] for push in (0, 1)]
    assert [point.as_int for point in points] == [1, 0]


async def test_a_model_call_that_fails_for_good_is_counted_with_its_error():
    async with AsyncLocalRuntime([SHOP]) as runtime:
        with pytest.raises(TurnFailedError):
            await runtime.call(SHOP, "decline")
        found = samples((await get(runtime)).text)

    name = "gen_ai_client_operation_duration_seconds_count"
    assert [series[1] for series in found if series[0] == name] == ["400"]
