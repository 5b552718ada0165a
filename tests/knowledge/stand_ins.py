"""Local servers that answer as Mem0's and Bailian's documents say that they do."""

import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

from tests.support import PATIENCE_SECONDS

KEY = "m0-a-very-secret-key"
ACCESS_KEY_ID, ACCESS_KEY_SECRET = "LTAI-the-key-id", "the-access-key-secret"
STALL = None, None


class Request(NamedTuple):
    path: str
    query: dict
    headers: dict
    body: Any


class StandIn(ThreadingHTTPServer):
    """Set `answer` to a function from a request to a status and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.released = threading.Event()

    def always(self, status, body):
        self.answer = lambda request: (status, body)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        url, data = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        self.server.requests.append(Request(url.path, query, headers, json.loads(data or "null")))
        status, body = self.server.answer(self.server.requests[-1])
        if status is None:
            self.server.released.wait(PATIENCE_SECONDS)
            return
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Mem0Service:
    """It keeps what users say word for word, and every memory matches every query."""

    def __init__(self, api_type):
        self.hosted = api_type == "platform"
        self.rows = []

    def __call__(self, request):
        header, key = ("authorization", f"Token {KEY}") if self.hosted else ("x-api-key", KEY)
        if request.headers.get(header) != key:
            return 401, {"detail": f"Invalid API key: {request.headers.get(header)}"}
        if request.path == ("/v3/memories/add/" if self.hosted else "/memories"):
            return self._add(request.body)
        if request.path == ("/v3/memories/search/" if self.hosted else "/search"):
            return self._search(request.body)
        return 404, {"detail": "Not Found"}

    def _add(self, body):
        ids = {name: body[name].strip() for name in body if name.endswith("_id")}
        if not ids or any(len(id.split()) != 1 for id in ids.values()):
            return 400, {"detail": "Invalid id"}
        said = [each["content"] for each in body["messages"] if each["role"] == "user"]
        new = [{"id": "m", "memory": each, "metadata": body["metadata"], **ids} for each in said]
        self.rows += new
        return 200, {"event_id": "e", "status": "PENDING"} if self.hosted else {"results": new}

    def _search(self, body):
        if "user_id" in body or not body["query"].strip():
            return 400, {"error": "400 Bad Request"}
        wanted = [
            (name, id.strip())
            for each in body["filters"].get("AND", [body["filters"]])
            for name, id in each.items()
        ]
        rows = [row for row in self.rows if all(id in ("*", row.get(name)) for name, id in wanted)]
        return 200, {"results": [{**row, "score": 0.3} for row in rows[: body["top_k"]]]}


def bailian(*nodes):
    def answer(request):
        if request.headers["authorization"] != _signed(request):
            message = f"Signature does not match: {request.headers['authorization']}"
            return 400, {"Code": "SignatureDoesNotMatch", "Message": message, "RequestId": "r"}
        action = request.path, request.headers["x-acs-action"], request.headers["x-acs-version"]
        if action != ("/ws-1/index/retrieve", "Retrieve", "2023-12-29"):
            return 404, {"Code": "InvalidAction.NotFound", "Message": "No such API."}
        return 200, {"Success": True, "Code": "Success", "Status": "200", "Data": {"Nodes": nodes}}

    return answer


def _signed(request):
    """Alibaba Cloud's signature, version 3."""
    names = request.headers["authorization"].split("SignedHeaders=")[1].split(",")[0]
    canonical = [
        "POST",
        request.path,
        "&".join(f"{name}={quote(each, safe='')}" for name, each in sorted(request.query.items())),
        "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";")),
        names,
        request.headers["x-acs-content-sha256"],
    ]
    text = "ACS3-HMAC-SHA256\n" + hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    mac = hmac.new(ACCESS_KEY_SECRET.encode(), text.encode(), "sha256").hexdigest()
    return f"ACS3-HMAC-SHA256 Credential={ACCESS_KEY_ID},SignedHeaders={names},Signature={mac}"
