"""What a back end is sent, by a runtime without Ray."""

import asyncio
import itertools
import json
from collections import Counter

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, StaticSampler
from typer.testing import CliRunner

from perdure import ConfigurationError, Deny, TurnFailedError, TurnTimeoutError, UnavailableError
from perdure.actors.telemetry import delivery, tools, traces
from perdure.actors.telemetry.monitor import Monitor
from perdure.cli import cli
from perdure.eventstore.opening import open_store
from perdure.harness import Compaction
from perdure.operations import AsyncOperations
from perdure.projections.events import Trace
from perdure.projections.spans import Span
from perdure.testing import AsyncLocalRuntime, LocalRuntime, every_crash
from tests.harness.scribe import Scribe
from tests.runtime.puppet import call, gate
from tests.support import wait_until
from tests.teams.cast import echo, using
from tests.telemetry.app import SHOP
from tests.telemetry.receiver import outline

AGENT, CHAT = "invoke_agent shop", "chat large"


def converse(*messages, id="ann", **options):
    with LocalRuntime([SHOP], **options) as runtime:
        return [runtime.session(SHOP, id).call(each) for each in messages]


def test_a_summary_is_traced_and_counted_with_its_failed_attempt(receiver):
    down, spare = Scribe(), Scribe()
    down.broken = {"summary"}
    compaction = Compaction(trigger_messages=3, keep_messages=1)
    agent = down.agent(compaction, fallback=spare.agent().model)
    with LocalRuntime([agent]) as runtime:
        for text in ("one", "two"):
            runtime.session(agent, "ann").call(text)

    asides = [
        each.attributes for each in receiver.spans if "perdure.model.purpose" in each.attributes
    ]
    assert [(each.get("error.type"), each.get("gen_ai.usage.input_tokens")) for each in asides] == [
        ("401", None),
        (None, 1),
    ]
    assert receiver.named("invoke_agent notes")[1].attributes["gen_ai.usage.input_tokens"] == 2


def test_a_childs_turn_hangs_under_the_call_that_it_does(receiver):
    lead = using("lead", echo("expert").as_tool())
    with LocalRuntime([lead]) as runtime:
        runtime.session(lead, "ann").call("Hi")

    assert len({span.trace for span in receiver.spans}) == 1
    assert outline(receiver.spans) == [
        "invoke_agent lead",
        "  chat FunctionModel",
        "  execute_tool call_expert",
        "    invoke_agent expert",
        "      chat FunctionModel",
        "  chat FunctionModel",
    ]


def test_a_turn_is_one_trace_in_the_words_of_the_conventions(receiver, stage):
    first, _ = converse(stage.script(["Let me see", call("lookup")]), "Hello")

    one, two = receiver.named(AGENT)
    assert outline([span for span in receiver.spans if span.trace == one.trace]) == [
        AGENT,
        f"  {CHAT}",
        "  execute_tool lookup",
        f"  {CHAT}",
    ]
    assert (one.attributes["perdure.turn.id"], one.service) == (first.turn_id, "perdure")
    assert two.attributes["gen_ai.usage.input_tokens"] == 5
    asking, _, hello = (span.attributes for span in receiver.named(CHAT))
    assert asking["gen_ai.response.finish_reasons"] == ["tool_calls"]
    assert hello.pop("gen_ai.response.time_to_first_chunk") >= 0
    assert hello == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "acme",
        "gen_ai.request.model": "large",
        "gen_ai.agent.name": "shop",
        "gen_ai.conversation.id": "ann",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 5,
        "gen_ai.usage.output_tokens": 1,
    }
    assert all(one.start <= span.start <= span.end <= one.end for span in receiver.spans[:4])


def test_a_turn_continues_the_span_that_submitted_it_even_from_the_queue(receiver, stage):
    tracer = TracerProvider().get_tracer(__name__)
    with LocalRuntime([SHOP]) as runtime:
        chat = runtime.session(SHOP, "ann")
        chat.submit(stage.script([gate("go")]))
        with tracer.start_as_current_span("checkout") as span:
            queued = chat.submit("Hello", request_id="1")
        assert chat.submit("Hello", request_id="1").id == queued.id  # under no span, or another
        stage.open("go")
        queued.wait()

    caller = span.get_span_context()
    ours = [each for each in receiver.spans if each.trace == f"{caller.trace_id:032x}"]
    assert outline(ours, f"{caller.span_id:016x}") == [AGENT, f"  {CHAT}"]


def test_the_sampler_and_the_callers_decision_are_obeyed(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, True))):
        converse("Hello")
    assert receiver.spans == []

    converse(*["Hello"] * 40)

    sizes = Counter(span.trace for span in receiver.spans)
    assert set(sizes.values()) == {2}
    assert len(sizes) < 40


def test_a_wait_for_a_person_is_a_span_and_survives_restarts(receiver, stage, store):
    [asked] = converse(stage.script([call("gated_lookup")]), store=store)
    assert outline(receiver.spans) == [AGENT, f"  {CHAT}"]

    with LocalRuntime([SHOP], store=store) as runtime:
        runtime.session(SHOP, "ann").respond(asked.pending[0].request_id, Deny()).wait()

    assert outline(receiver.spans)[2:] == [
        "  recover shop (suspended)",
        f"    {AGENT}",
        f"      {CHAT}",
    ]
    assert receiver.named("recover shop")[0].attributes["perdure.recovery.decision"] == "denied"


def test_a_crash_at_any_commit_leaves_one_whole_trace(receiver, stage):
    recovered = 0
    for crash in every_crash():
        receiver.spans.clear()
        converse(stage.script([call("lookup")]), crash=crash)

        lines = outline(receiver.spans)
        assert lines.count(AGENT) == 1
        recovered += any("recover shop" in line for line in lines)
    assert recovered >= 4


@pytest.mark.parametrize("capture", ["", "false", "true", "SPAN_ONLY"])
def test_content_and_the_text_of_errors_need_an_opt_in(receiver, stage, monkeypatch, capture):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", capture)
    script = stage.script(["x" * 50_000, call("flaky"), call("lookup", answer="swordfish")])
    with pytest.raises(TurnFailedError):
        converse(script, "decline")

    failed = [(s.name, s.attributes["error.type"]) for s in receiver.spans if s.error]
    assert failed == [("execute_tool flaky", "ConnectionError"), (AGENT, "400"), (CHAT, "400")]
    sent = b"".join(receiver.bodies)
    words = [word in sent for word in (b"swordfish", b"hunter2", b"decline", b"Done")]
    assert words == [capture in ("true", "SPAN_ONLY")] * 4
    if all(words):
        asked = json.loads(receiver.named(CHAT)[-1].attributes["gen_ai.input.messages"])
        assert asked == [{"role": "user", "parts": [{"type": "text", "content": "decline"}]}]
        assert b"x" * 8001 not in sent


def test_a_session_that_is_deleted_at_once_is_traced(receiver, stage, store):
    with LocalRuntime([SHOP], store=store) as runtime:
        runtime.call(SHOP, "Hello")
        with pytest.raises(TurnTimeoutError):
            runtime.call(SHOP, stage.script([gate("never")]), timeout=0.05)

    assert [s.attributes["perdure.turn.reason"] for s in receiver.named(AGENT)] == [
        "MODEL_STOP",
        "DELETED",
    ]


async def test_a_deleted_session_leaves_no_note(receiver, store):
    converse("Hello", store=store, id="a"), converse("Hello", store=store, id="b")
    with LocalRuntime([SHOP], store=store) as runtime:
        runtime.session(SHOP, "a").delete()
    await AsyncOperations(store).delete("shop", "b")

    opened = await open_store(store)
    assert await opened.note_names("trace/log/") == []
    await opened.close()
    assert len(receiver.named(AGENT)) == 2


def test_neither_a_forks_copy_nor_an_untraced_past_is_sent(receiver, store, monkeypatch):
    converse("traced", store=store)
    with monkeypatch.context() as off:
        off.setenv("OTEL_SDK_DISABLED", "true")
        converse("untraced", store=store)
    with LocalRuntime([SHOP], store=store) as runtime:
        chat = runtime.session(SHOP, "ann")
        third = chat.call("traced")
        fourth = chat.fork("copy").call("traced")

    _, *turns = [span.attributes["perdure.turn.id"] for span in receiver.named(AGENT)]
    assert sorted(turns) == sorted([third.turn_id, fourth.turn_id])


def test_a_silent_collector_holds_up_nothing_and_misses_nothing(receiver, store, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1000")  # beyond the test's own time limit
    monkeypatch.setattr(traces, "SLOW_SECONDS", 0.01)
    receiver.answering.clear()
    with LocalRuntime([SHOP], store=store) as runtime:
        runtime.session(SHOP, "ann").call("Hello")
        wait_until(lambda: receiver.headers)
        runtime.session(SHOP, "ann").call("Hello")
        runtime.call(SHOP, "Hello")
    receiver.status = 400
    receiver.answering.set()

    with LocalRuntime([SHOP], store=store):
        wait_until(lambda: len(receiver.headers) >= 2)
        receiver.status = 200
        assert len(receiver.wait_for(AGENT, 2)) == 2


def test_a_long_backlog_is_sent_in_batches_and_once(receiver, monkeypatch):
    monkeypatch.setattr(traces, "SPANS_PER_BATCH", 5)
    monkeypatch.setattr(traces, "LOGS_PER_PAGE", 2)
    with LocalRuntime([SHOP]) as runtime:
        for number in range(35):
            runtime.session(SHOP, str(number % 5)).call("Hello")

    assert len({span.id for span in receiver.spans}) == len(receiver.spans) == 70
    assert len(receiver.bodies) >= 14


def test_a_mistake_in_the_variables_is_a_warning(receiver, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "carrier-pigeon")

    converse("Hello")

    assert "is http/protobuf or grpc, not 'carrier-pigeon'" in caplog.text
    assert (receiver.spans, len(receiver.pushes)) == ([], 1)


def test_with_no_variable_nothing_of_opentelemetry_is_loaded(scripts):
    source = """
        import sys
        from perdure import Agent
        from perdure.models import DemoModel
        from perdure.testing import LocalRuntime
        with LocalRuntime([Agent("a", model=DemoModel(1000))]) as runtime:
            runtime.call("a", "Hello")
        print([name for name in sys.modules if name.startswith("opentelemetry")])
    """
    assert scripts.run(source) == "[]\n"


def test_the_command_sends_what_the_runtime_did(receiver, stage, store, monkeypatch):
    first, _ = converse(stage.script([call("flaky")]), "Hello", store=store)
    live, receiver.spans = receiver.spans, []
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")

    def send(*options):
        return CliRunner().invoke(cli, ["trace", "ann", "--store", str(store), *options])

    assert f"turn {first.turn_id}  trace {live[0].trace}\n" in send().output
    assert receiver.spans == live
    assert send("--turn", first.turn_id).output.count("trace") == 1
    receiver.status = 404
    assert isinstance(send("--endpoint", receiver.url).exception, UnavailableError)
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    assert isinstance(send().exception, ConfigurationError)


async def test_an_outage_holds_only_so_much_of_deleted_sessions(receiver, monkeypatch, caplog):
    async def refuse(*_):
        return False

    made, start = [], traces.Traces.start
    monkeypatch.setattr(traces.Traces, "start", lambda self: made.append(self) or start(self))
    monkeypatch.setattr(Monitor, "_send", refuse)
    monkeypatch.setattr(traces, "MOST_HELD_SPANS", 4)
    monkeypatch.setattr(traces, "SLOW_SECONDS", 0.01)
    async with AsyncLocalRuntime([SHOP]) as runtime:
        for _ in range(8):
            await runtime.call(SHOP, "Hello")

    [held] = made
    assert len(held._outbox) == 4
    assert len(held._positions.keys() | held._unsaved.keys() - {traces.STAMP}) == 2
    assert caplog.text.count("deleted sessions are dropped") == 1


async def test_a_stream_of_one_off_calls_holds_up_no_other_trace(receiver, monkeypatch):
    sent, calling = [], True

    async def send(_, spans):
        sent.extend(span.attributes["gen_ai.conversation.id"] for span in spans)
        if calling:
            await runtime.call(SHOP, "Hello")  # one more ends during each export
        return True

    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    monkeypatch.setattr(Monitor, "_send", send)
    monkeypatch.setattr(traces, "SPANS_PER_BATCH", 2)
    async with AsyncLocalRuntime([SHOP]) as runtime:
        await runtime.call(SHOP, "Hello")
        while not sent:
            await asyncio.sleep(0.01)
        for id in ("ann", "bob"):
            await runtime.session(SHOP, id).call("Hello")
        enough = len(sent) + 100
        while not {"ann", "bob"} <= set(sent) and len(sent) < enough:
            await asyncio.sleep(0.01)
        calling = False

        assert (sent.count("ann"), sent.count("bob")) == (2, 2)


def test_a_propagator_that_is_not_installed_fails_no_request(scripts, monkeypatch):
    monkeypatch.setenv("OTEL_PROPAGATORS", "tracecontext,carrier-pigeon")
    parent = f"00-{1:032x}-{2:016x}-01"
    source = f"""
        import logging, sys
        from perdure.actors.telemetry.context import continuing, current_trace
        logging.basicConfig(stream=sys.stdout)
        with continuing({{"traceparent": "{parent}"}}):
            print(current_trace().parent)
    """
    output = scripts.run(source)
    assert parent in output
    assert "Check OTEL_PROPAGATORS" in output


@pytest.mark.parametrize("name", ["OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_BSP_MAX_QUEUE_SIZE"])
def test_a_value_that_the_sdk_refuses_stops_no_agent(receiver, monkeypatch, caplog, name):
    monkeypatch.setenv(name, "-1")
    monkeypatch.setattr(trace, "get_tracer_provider", trace.ProxyTracerProvider)
    monkeypatch.setattr(trace, "set_tracer_provider", lambda _: None)

    tools.provide()

    assert "Spans that tools make are not exported" in caplog.text


async def test_a_deletion_as_a_sweep_ends_repeats_no_span(receiver, monkeypatch):
    sent, sending, answer = [], asyncio.Event(), asyncio.Event()

    async def send(monitor, spans):
        sent.extend(spans)
        sending.set()
        await answer.wait()
        return True

    async def late_notes(names):
        found = await notes(names)
        if sending.is_set() and not answer.is_set():
            answer.set()
            await flushing  # which saves a position that this read has missed
        return found

    made, start = [], traces.Traces.start
    monkeypatch.setattr(traces.Traces, "start", lambda self: made.append(self) or start(self))
    monkeypatch.setattr(Monitor, "_send", send)
    async with AsyncLocalRuntime([SHOP]) as runtime:
        await runtime.session(SHOP, "ann").call("Hello")
        notes = made[0]._store.notes
        monkeypatch.setattr(made[0]._store, "notes", late_notes)
        flushing = asyncio.create_task(made[0].flush())
        await sending.wait()
        await runtime.session(SHOP, "ann").delete()

    assert [span.name for span in sent] == [AGENT, CHAT]


def test_a_sampler_that_goes_by_chance_is_asked_once_for_a_run():
    class EveryOther(StaticSampler):
        def should_sample(self, *arguments):
            return next(samplers).should_sample(*arguments)

    samplers = itertools.cycle([ALWAYS_ON, ALWAYS_OFF])
    provider = TracerProvider(EveryOther(None), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    caller = Trace(parent=f"00-{1:032x}-{2:016x}-01")

    delivery.feed(provider, [Span(name, 1, 3, 2, caller, 0, 0, {}) for name in (AGENT, CHAT)])

    assert [span.name for span in exporter.get_finished_spans()] == [AGENT, CHAT]


def test_the_command_splits_a_long_run_into_batches(receiver, stage, store, monkeypatch):
    converse(stage.script([call("lookup")]), store=store)
    receiver.bodies.clear()
    monkeypatch.setattr(traces, "SPANS_PER_BATCH", 3)

    CliRunner().invoke(cli, ["trace", "ann", "--store", str(store)])

    assert len(receiver.bodies) == 2


def test_the_command_sends_the_spans_of_a_turns_descendants(receiver, store):
    lead = using("lead", using("middle", echo("expert").as_tool()).as_tool())
    with LocalRuntime([lead], store=store) as runtime:
        first, _ = (runtime.session(lead, "ann").call(each) for each in ("One", "Two"))
    live, receiver.spans = {each.id for each in receiver.spans}, []

    CliRunner().invoke(cli, ["trace", "ann", "--store", str(store), "--turn", first.turn_id])
    assert len(receiver.spans) == len(live) / 2
    CliRunner().invoke(cli, ["trace", "ann", "--store", str(store)])
    assert {each.id for each in receiver.spans} == live
