"""A process of clients that use HTTP: `over_http URL FOLDER SEED NAME...`. No fault hits it."""

import asyncio
import contextlib
import json
import sys
from pathlib import Path

import httpx

from tests.chaos.client import SNAPSHOT_ITEMS, NoAnswerError, RefusedError, run_clients


class HttpConnection:
    def __init__(self, http):
        self._http = http

    async def send(self, session, command):
        route, body = _request_for(command)
        async with self._request("POST", f"{session}/{route}", json=body) as response:
            return json.loads(await response.aread())

    async def snapshot(self, session):
        async with self._request("GET", session, params={"limit": SNAPSHOT_ITEMS}) as response:
            snapshot = json.loads(await response.aread())
        return snapshot | {"pending": [frame["data"] for frame in snapshot["pending"]]}

    async def follow(self, session, cursor):
        headers = {"Last-Event-ID": cursor} if cursor else {}
        async with self._request("GET", f"{session}/stream", headers=headers) as response:
            fields = {}
            async for line in response.aiter_lines():
                if line:
                    name, _, fields[name] = line.partition(": ")
                    continue
                if fields.get("event") == "error":
                    raise RuntimeError(f"The stream of {session} failed: {fields['data']}")
                if fields.get("event") == "committed":
                    place = {"cursor": fields["id"], "eventId": fields["id"].partition("~")[0]}
                    yield {"kind": "frame", **json.loads(fields["data"]), **place}
                fields = {}

    @contextlib.asynccontextmanager
    async def _request(self, method, path, **options):
        try:
            async with self._http.stream(method, f"api/sessions/{path}", **options) as response:
                if response.status_code != 200:
                    kinds = {400: RefusedError, 409: RefusedError, 503: NoAnswerError}
                    body = (await response.aread()).decode()
                    kind = kinds.get(response.status_code, RuntimeError)
                    raise kind(f"{method} {path}: {response.status_code} {body}")
                yield response
        except httpx.TransportError as error:
            raise NoAnswerError(type(error).__name__) from None


def _request_for(command):
    id = command["id"]
    match command["verb"]:
        case "submit":
            return "turns", {"request_id": id, "message": command["message"]}
        case "steer" | "inject" as route:
            return route, {"request_id": id, "message": command["message"]}
        case "interrupt":
            return "interrupt", {"run_id": command["run"]}
        case "resume":
            return f"turns/{command['turn']}/resume", None
        case "cancel":
            return "cancel", {"turn_id": command["turn"]}
        case "approve":
            verdict = {"approved": command["approved"], "reason": id}
            return "approvals", {"request_id": command["request"], **verdict}
        case "reconcile":
            return "reconcile", {"call_id": command["request"], "reason": id, **command["decision"]}


async def main(url, folder, seed, *names):
    # With no timeout, a request that hangs shows as a stuck client, where a retry would hide it.
    async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=None) as http:
        await run_clients(HttpConnection(http), Path(folder), seed, *names)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
