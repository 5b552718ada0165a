"""The API as its users see it: over a socket, through an ordinary client."""

import contextlib
import json
import uuid
from urllib.parse import quote

from tests.support import wait_until


def refusal(response):
    assert response.headers["content-type"] == "application/json"
    return response.status_code, response.json()["error"]


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


class Chat:
    """One session's routes."""

    def __init__(self, http, id):
        self.http = http
        self.id = id
        self.path = f"api/sessions/{quote(id, safe='')}"

    def get(self, route="", **params):
        return self.http.get(self.path + route, params=params)

    def post(self, route, **body):
        return self.http.post(self.path + route, json=body)

    def delete(self):
        return self.http.delete(self.path)

    def snapshot(self, **params):
        return ok(self.get(**params))

    def submit(self, message):
        return ok(self.post("/turns", request_id=uuid.uuid4().hex, message=message))

    def until(self, status):
        """The snapshot, once the session has this status."""
        return wait_until(lambda: (now := self.snapshot())["status"] == status and now)

    def call(self, message):
        self.submit(message)
        return self.until("completed")

    def texts(self):
        blocks = [item["content"][-1] for item in self.snapshot()["items"]]
        return [(block.get("output") or [block])[0].get("text") for block in blocks]

    @contextlib.contextmanager
    def stream(self, after=None, headers=None, **params):
        params |= {} if after is None else {"after": after}
        url = f"{self.path}/stream"
        with self.http.stream("GET", url, params=params, headers=headers) as response:
            assert response.status_code == 200, response.read()
            assert response.headers["content-type"].startswith("text/event-stream")
            stream = Stream(response)
            assert next(stream.blocks) == ": connected"
            yield stream


class Stream:
    def __init__(self, response):
        self.blocks = self._split(response)
        self.last_id = None

    def __iter__(self):
        for block in self.blocks:
            if not block.startswith(":"):
                fields = dict(line.split(": ", 1) for line in block.split("\n"))
                assert (set(fields), fields["event"]) == ({"id", "event", "data"}, "committed")
                self.last_id = fields["id"]
                yield json.loads(fields["data"])

    def through(self, type):
        """The frames up to and including the next of this type."""
        frames = []
        for frame in self:
            frames.append(frame)
            if frame["type"] == type:
                return frames
        raise AssertionError(f"the stream ended before {type}")

    @staticmethod
    def _split(response):
        rest = ""
        for text in response.iter_text():
            *blocks, rest = (rest + text).split("\n\n")
            yield from blocks
