"""Real actors, real deaths, real OTLP, and a real Prometheus."""

import contextlib
import json
import os
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import httpx
import pytest
import yaml
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from perdure.testing import LocalRuntime
from tests.runtime.observe import actors
from tests.runtime.puppet import call, gate
from tests.server.serving import Server, free_port
from tests.support import sigkill, wait_until
from tests.telemetry.app import SHOP
from tests.telemetry.receiver import Receiver, outline
from tests.telemetry.test_metrics import samples

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "monitoring"
TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
KEY = "a-key-for-the-collector"
AGENT, CHAT = "invoke_agent shop", "chat large"

needs_prometheus = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")


class Site:
    def __init__(self, server, receiver):
        self.server, self.receiver = server, receiver

    def ask(self, method, path, body=None, **headers):
        url = self.server.url + path
        response = httpx.request(
            method, url, json=body, headers=headers, trust_env=False, timeout=90
        )
        return response.raise_for_status()

    def say(self, session, message, **headers):
        body = {"request_id": uuid.uuid4().hex, "message": message}
        self.ask("POST", f"api/sessions/{session}/turns", body, **headers)

    def wait_for(self, session, status):
        def snapshot():
            return self.ask("GET", f"api/sessions/{session}").json()

        return wait_until(lambda: (s := snapshot())["turns"][-1]["status"] == status and s)

    def metrics(self):
        return samples(self.ask("GET", "metrics").text)

    def trace_of(self, session, runs=1):
        def roots():
            found = self.receiver.named(AGENT)
            return [each for each in found if each.attributes["gen_ai.conversation.id"] == session]

        wait_until(lambda: len(roots()) >= runs)
        return [span for span in self.receiver.spans if span.trace == roots()[0].trace]

    def kill(self, kind):
        sigkill(wait_until(lambda: actors(kind, self.server.process.pid)))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with contextlib.closing(Receiver()) as receiver, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        patch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"x-key={KEY}")
        patch.setenv("OTEL_SERVICE_NAME", "shop-service")
        patch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
        server = Server(tmp_path_factory.mktemp("traced"), "tests.telemetry.app")
        with contextlib.closing(server):
            yield Site(server.start(), receiver)


def test_the_counts_of_several_actors_add_up_and_outlive_them(site):
    before = site.metrics()["perdure_turns_total", "shop", "completed"]
    for batch in "ab":
        for number in range(6):
            site.say(f"{batch}{number}", "Hello")
        for number in range(6):
            site.wait_for(f"{batch}{number}", "completed")
        counted = site.metrics()["perdure_turns_total", "shop", "completed"]
        site.kill("SessionActor")

    assert counted - before == 12


def test_a_trace_runs_from_the_request_to_a_tools_own_span_and_log_line(site, stage):
    script = stage.script([call("query")], [call("query_alone")])
    site.say("nested", script, traceparent=f"00-{TRACE}-{CALLER}-01", tracestate="acme=1")

    site.receiver.wait_for("SELECT", 2)
    spans = site.trace_of("nested")
    assert outline(spans, CALLER) == [
        AGENT,
        f"  {CHAT}",
        "  execute_tool query",
        "    SELECT",
        f"  {CHAT}",
        "  execute_tool query_alone",
        "    SELECT",
        f"  {CHAT}",
    ]
    assert {(s.trace, s.state, s.service) for s in spans} == {(TRACE, "acme=1", "shop-service")}
    wait_until(lambda: "Querying [session_id='nested'" in site.server.output())
    assert f"trace_id='{TRACE}'" in site.server.output()
    assert {each["x-key"] for each in site.receiver.headers} == {KEY}
    stored = b"".join(path.read_bytes() for path in site.server.folder.glob("sessions.db-wal"))
    assert stored
    assert KEY.encode() not in stored + site.server.store.read_bytes()


def test_each_kind_of_death_leaves_the_trace_whole(site, stage):
    site.say("mortal", stage.script([call("charge", gate="paid")], ["Half", gate("rest")]))
    stage.wait_for("charge")
    site.kill("SupervisorActor")
    site.kill("SessionActor")
    wait_until(lambda: "run/recovered" in site.ask("GET", "api/sessions/mortal").text)
    stage.open("paid")
    stage.wait_for("model", 2)
    site.kill("AgentActor")
    stage.open("rest")

    assert sorted(outline(site.trace_of("mortal"))) == [
        f"  {CHAT}",
        f"  {CHAT}",
        f"  {CHAT} (lost)",
        "  execute_tool charge",
        "  recover shop (agent_lost)",
        "  recover shop (session_lost)",
        AGENT,
    ]


def test_nothing_unsent_is_lost_with_the_whole_tree(site, stage):
    site.receiver.status = 400
    site.say("whole", stage.script([call("ask")], [call("charge", gate="never")]))
    [question] = site.wait_for("whole", "suspended")["pending"]
    answer = {"request_id": question["data"]["requestId"], "output": "Yes"}
    site.ask("POST", "api/sessions/whole/answers", answer)
    stage.wait_for("charge")
    site.server.kill()
    site.receiver.status = 200
    site.server.start()
    [doubt] = site.wait_for("whole", "suspended")["pending"]
    settled = {"call_id": doubt["data"]["requestId"], "result": "charged"}
    site.ask("POST", "api/sessions/whole/reconcile", settled)

    assert outline(site.trace_of("whole", runs=3)) == [
        AGENT,
        f"  {CHAT}",
        "  execute_tool ask",
        "  recover shop (suspended)",
        f"    {AGENT}",
        f"      {CHAT}",
        "      execute_tool charge (lost)",
        "      recover shop (session_and_agent_lost)",
        "      recover shop (suspended)",
        f"        {AGENT}",
        f"          {CHAT}",
    ]
    assert site.metrics()["perdure_unknown_outcomes_total", "shop"] == 1


@pytest.fixture
def query_prometheus(site, tmp_path):
    """A Prometheus with the shipped configuration, which scrapes the site."""
    config = yaml.safe_load((MONITORING / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{site.server.port}"]}]
    (tmp_path / "prometheus.yaml").write_text(yaml.dump(config))
    shutil.copy(MONITORING / "alerts.yaml", tmp_path)
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]

    def query(expression):
        with contextlib.suppress(httpx.TransportError):
            url = f"http://{address}/api/v1/query"
            response = httpx.get(url, params={"query": expression}, trust_env=False)
            assert response.status_code in (200, 503), response.text
            return response.is_success and response.json()["data"]["result"]

    with subprocess.Popen(
        ["prometheus", *flags, f"--web.listen-address={address}"], cwd=tmp_path
    ) as it:
        yield query
        it.kill()


@needs_prometheus
def test_prometheus_has_data_for_every_query_of_the_dashboard(site, stage, query_prometheus):
    def traffic():
        for message in ("Hello", stage.script([call("flaky")]), "decline"):
            site.say("busy", message)
        site.wait_for("busy", "failed")

    traffic()
    wait_until(lambda: query_prometheus("perdure_turns_total"))
    traffic()

    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(queries) > 20
    for query in queries:
        filled = query.replace("$agent", ".*").replace("$__rate_interval", "5m")
        filled = filled.replace("$__range", "5m")
        wait_until(lambda: any(e["value"][1] != "NaN" for e in query_prometheus(filled)))  # noqa: B023


@needs_prometheus
def test_each_alert_fires_when_it_should_and_not_before():
    checked = subprocess.run(
        ["promtool", "test", "rules", "alerts.yaml"],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )

    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_a_scripts_own_provider_gets_the_spans_before_the_script_ends(scripts):
    source = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from perdure import Runtime
        from tests.telemetry.app import SHOP

        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
        with Runtime([SHOP]) as runtime, trace.get_tracer("app").start_as_current_span("job"):
            runtime.session(SHOP, "ann").call("Hello")

        spans = exporter.get_finished_spans()
        names = {span.context.span_id: span.name for span in spans}
        print([(span.name, span.parent and names[span.parent.span_id]) for span in spans])
        print(trace.get_tracer_provider() is provider)
    """
    clean = {name: each for name, each in os.environ.items() if not name.startswith("OTEL_")}

    output = scripts.run(source, env=clean | {"PYTHONPATH": str(ROOT)})

    assert output.splitlines() == [str([("job", None), (AGENT, "job"), (CHAT, AGENT)]), "True"]


def test_otlp_over_grpc(monkeypatch):
    names = []

    class Service(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            names.extend(span.name for span in request.resource_spans[0].scope_spans[0].spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc")

    with LocalRuntime([SHOP]) as runtime:
        runtime.call(SHOP, "Hello")

    server.stop(None)
    assert names == [AGENT, CHAT]


@needs_prometheus
def test_the_dashboard_shows_an_unknown_outcome_that_a_new_runtime_began_with(tmp_path):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    [query] = [each["targets"][0]["expr"] for each in panels if "Unknown" in each["title"]]
    series = 'perdure_unknown_outcomes_total{instance="%s"}'
    case = {
        "interval": "1m",
        "input_series": [
            {"series": series % "dead", "values": "0x20"},
            {"series": series % "new", "values": "_x21 1x20"},
        ],
        "promql_expr_test": [
            {
                "expr": query.replace("$agent", ".*").replace("$__range", "30m"),
                "eval_time": "40m",
                "exp_samples": [{"labels": "{}", "value": 1}],
            }
        ],
    }
    (path := tmp_path / "case.yaml").write_text(yaml.dump({"tests": [case]}))

    subprocess.run(["promtool", "test", "rules", path], check=True)
