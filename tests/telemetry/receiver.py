"""An OTLP/HTTP receiver that decodes what it is sent with OpenTelemetry's own protobufs."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import wait_until


class Receiver:
    def __init__(self):
        self.spans, self.pushes, self.bodies, self.headers = [], [], [], []
        self.status = 200
        self.answering = threading.Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.headers.append(self.headers)
                receiver.answering.wait()
                if (status := receiver.status) == 200:
                    receiver._take(self.path, body)
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a sender that was killed
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def wait_for(self, name, count=1):
        wait_until(lambda: len(self.named(name)) >= count)
        return self.named(name)

    def points(self, name, push=-1):
        """Each with its labels' values."""
        [metric] = [each for each in self.pushes[push] if each.name == name]
        data = getattr(metric, metric.WhichOneof("data"))
        return {tuple(attributes(each).values()): each for each in data.data_points}

    def _take(self, path, body):
        self.bodies.append(body)
        if path == "/v1/metrics":
            [resource] = ExportMetricsServiceRequest.FromString(body).resource_metrics
            self.pushes.append(resource.scope_metrics[0].metrics)
            return
        assert path == "/v1/traces"
        self.spans += [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                state=span.trace_state,
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                error=span.status.message if span.status.code == 2 else None,
                attributes=attributes(span),
                service=attributes(resource.resource)["service.name"],
            )
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]


def attributes(holder):
    return {each.key: _plain(each.value) for each in holder.attributes}


def _plain(value):
    if (kind := value.WhichOneof("value")) == "array_value":
        return [_plain(each) for each in value.array_value.values]
    return getattr(value, kind)


def outline(spans, caller=""):
    """One trace as indented names. It fails on a duplicate, an orphan or a second trace."""
    assert len({span.trace for span in spans}) == 1
    assert len({span.id for span in spans}) == len(spans)

    def below(parent, depth):
        for span in sorted((s for s in spans if s.parent == parent), key=lambda s: s.start):
            cause = span.attributes.get("perdure.recovery.cause") or span.error
            yield "  " * depth + span.name + (f" ({cause})" if cause else "")
            yield from below(span.id, depth + 1)

    lines = list(below(caller, 0))
    assert len(lines) == len(spans), f"orphans beside {lines}"
    return lines
