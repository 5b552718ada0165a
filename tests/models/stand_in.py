"""A local server that answers from a script, in the formats of OpenAI and Anthropic."""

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
    return {"id": "reply", "object": "chat.completion.chunk", "model": "small", "choices": [choice]}


def text(content):
    return delta(content=content)


def part(index=None, id=None, name=None, arguments=None):
    """A piece of a tool call, without the fields that are None."""

    def present(**fields):
        return {key: value for key, value in fields.items() if value is not None}

    return present(index=index, id=id, function=present(name=name, arguments=arguments) or None)


def calls(*parts):
    return delta(tool_calls=parts)


def usage(prompt, completion, **more):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, **more}
    return {"choices": [], "usage": counts}


def event(type, **fields):
    """Of Anthropic's stream."""
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode()


def opening(**usage):
    message = {"id": "msg", "type": "message", "role": "assistant", "model": "small", "content": []}
    usage = {"input_tokens": 1, "output_tokens": 1, **usage}
    return event("message_start", message={**message, "usage": usage})


def block(index, start, *deltas):
    return [
        event("content_block_start", index=index, content_block=start),
        *(event("content_block_delta", index=index, delta=each) for each in deltas),
        event("content_block_stop", index=index),
    ]


def text_block(index, *pieces):
    deltas = [{"type": "text_delta", "text": each} for each in pieces]
    return block(index, {"type": "text", "text": ""}, *deltas)


def thinking_block(index, thinking, signature):
    return block(
        index,
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": thinking},
        {"type": "signature_delta", "signature": signature},
    )


def call_block(index, id, name, *pieces):
    deltas = [{"type": "input_json_delta", "partial_json": each} for each in pieces]
    return block(index, {"type": "tool_use", "id": id, "name": name, "input": {}}, *deltas)


def closing(stop_reason="end_turn", **usage):
    usage = {"output_tokens": 1, **usage}
    return [
        event("message_delta", delta={"stop_reason": stop_reason}, usage=usage),
        event("message_stop"),
    ]


class Request(NamedTuple):
    path: str
    authorization: str
    body: dict
    headers: dict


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
        self.replies.append((200, {"Content-Type": "text/event-stream"}, frames))

    def will_say(self, content):
        """In the format that the request has."""
        self.replies.append(content)

    def will_refuse(self, status, message, headers=None, **fields):
        """Without `headers`, it asks to be tried again at once."""
        body = json.dumps({"error": {"message": message, **fields}}).encode()
        headers = {"Retry-After-Ms": "1"} if headers is None else headers
        self.replies.append((status, {"Content-Type": "application/json", **headers}, [body]))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = PATIENCE_SECONDS

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        given = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(Request(self.path, given.get("authorization"), body, given))
        status, headers, frames = self._next_reply()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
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

    def _next_reply(self):
        reply = self.server.replies.pop(0)
        if not isinstance(reply, str):
            return reply
        if "/messages" in self.path:
            frames = [opening(), *text_block(0, reply), *closing()]
        else:
            frames = [text(reply), delta("stop"), DONE]
        return 200, {"Content-Type": "text/event-stream"}, frames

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
