"""A local server that answers Chat Completions requests from a script."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support import PATIENCE_SECONDS

DONE = b"data: [DONE]\n\n"
DROP = object()  # close the connection in the middle of the body
STALL = object()  # send nothing more, and wait for the client to hang up


def delta(finish_reason=None, **fields):
    choice = {"index": 0, "delta": fields, "finish_reason": finish_reason}
    return {"id": "reply", "object": "chat.completion.chunk", "choices": [choice]}


def text(content):
    return delta(content=content)


def part(index=None, id=None, name=None, arguments=None):
    """A piece of a tool call, without the fields that are None."""

    def present(**fields):
        return {key: value for key, value in fields.items() if value is not None}

    return present(index=index, id=id, function=present(name=name, arguments=arguments) or None)


def calls(*parts):
    return delta(tool_calls=parts)


def usage(prompt, completion):
    return {"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": completion}}


class Request(NamedTuple):
    path: str
    authorization: str
    body: dict


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}/v1"
        self.requests = []
        self.replies = []
        self.hung_up = threading.Event()

    def will_stream(self, *frames):
        """Queue a reply. A dict is sent as an event, and bytes as they are."""
        self.replies.append((200, "text/event-stream", frames))

    def will_say(self, content):
        self.will_stream(text(content), delta("stop"), DONE)

    def will_refuse(self, status, message):
        body = json.dumps({"error": {"message": message}}).encode()
        self.replies.append((status, "application/json", [body]))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = PATIENCE_SECONDS

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(Request(self.path, self.headers["Authorization"], body))
        status, content_type, frames = self.server.replies.pop(0)
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        for frame in frames:
            if frame is STALL:
                self._wait_for_hang_up()
            if frame is STALL or frame is DROP:
                return
            data = frame if isinstance(frame, bytes) else f"data: {json.dumps(frame)}\n\n".encode()
            if not self._send(data):
                return
        self._send(b"")

    def _send(self, data):
        try:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        except ConnectionError:
            return False  # a client may leave at the first sign of an error
        return True

    def _wait_for_hang_up(self):
        with contextlib.suppress(ConnectionError):
            self.rfile.read(1)
        self.server.hung_up.set()

    def log_message(self, *_):
        pass
