"""Behaves as the server of AgentScope Studio 1.0.9 does, towards a run."""

import asyncio
import threading
from typing import Annotated, Any, Literal

import socketio
from aiohttp import web
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from pydantic import BaseModel, Field, ValidationError, create_model


def shape(tag, **fields):
    return create_model(tag, type=Literal[tag], **fields)


Source = shape("url", url=str) | shape("base64", media_type=str, data=str)
Part = shape("text", text=str)
for kind in ("image", "audio", "video"):
    Part |= shape(kind, source=Source)
Block = (
    Part
    | shape("thinking", thinking=str)
    | shape("tool_use", id=str, name=str, input=dict)
    | shape("tool_result", id=str, name=str, output=str | list[Part])
)
Timestamp = Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}$")]


class Msg(BaseModel):
    id: str
    name: str
    role: str
    content: str | list[Block]
    metadata: Any
    timestamp: Timestamp


INPUTS = {
    "registerRun": create_model(
        "Run", id=str, project=str, name=str, timestamp=Timestamp, pid=int, status=str
    ),
    "pushMessage": create_model(
        "Push", runId=str, replyId=str, replyName=str, replyRole=str, msg=Msg
    ),
    "requestUserInput": create_model(
        "Ask", requestId=str, runId=str, agentId=str, agentName=str, structuredInput=dict | None
    ),
}


class StandIn:
    def __init__(self):
        self.runs, self.messages, self.requests, self.spans = {}, {}, {}, {}
        self.pushes = []  # repeats too, which `messages` hides
        self.answers = []  # each is given before the response to its request
        self.takes_traces = True
        self.broken, self.faults = False, 0
        self.status_for = lambda push: 200
        self._port = 0
        self._runner = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.start()
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self):
        self._run(self._start())

    def kill(self):
        """What it has stored stays, requests for input included."""
        self._run(self._kill())

    def close(self):
        self.kill()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def answer(self, text):
        """As the page does, it answers the oldest request."""
        self._run(self._answer(next(iter(self.requests)), text))

    def texts(self):
        blocks = [each for push in list(self.messages.values()) for each in push["msg"]["content"]]
        return [block["text"] for block in blocks if block["type"] == "text"]

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def _start(self):
        app, self._sockets = web.Application(), {}
        app.router.add_post("/trpc/{procedure}", self._call)
        app.router.add_post("/v1/traces", self._traces)
        self._io = socketio.AsyncServer(async_mode="aiohttp")
        self._io.on("connect", self._connected, "/python")
        self._io.on("disconnect", self._disconnected, "/python")
        self._io.attach(app)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        self._port = self._runner.addresses[0][1]

    async def _kill(self):
        if runner := self._runner:
            self._runner, self._sockets = None, {}
            for site in runner.sites:
                await site.stop()
            for connection in runner.server.connections:
                if connection.transport:
                    connection.transport.abort()
            await runner.cleanup()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _connected(self, sid, environ, auth):
        self._sockets[sid] = auth["run_id"]

    def _disconnected(self, sid, reason):
        run_id = self._sockets.pop(sid, None)
        self.requests = {id: each for id, each in self.requests.items() if each["runId"] != run_id}
        if run_id in self.runs:
            self.runs[run_id]["status"] = "done"

    async def _call(self, request):
        procedure, body = request.match_info["procedure"], await request.json()
        try:
            INPUTS[procedure].model_validate(body)
        except ValidationError as error:
            return failure(400, str(error))
        if self.broken:
            self.faults += 1
            return failure(500, "The disk is full")
        if procedure == "registerRun":
            self.runs[body["id"]] = body
        elif body["runId"] not in self.runs:
            return failure(400, f"Run with id {body['runId']} does not exist")
        elif procedure == "pushMessage":
            if (status := self.status_for(body)) != 200:
                return failure(status, "No")
            self.pushes.append(body)
            self.messages[body["msg"]["id"]] = body
        else:
            self.requests[body["requestId"]] = body
            if self.answers:
                await self._answer(body["requestId"], self.answers.pop(0))
        return web.json_response({"result": {}})

    async def _answer(self, request_id, answer):
        del self.requests[request_id]
        if isinstance(answer, str):
            answer = ([{"type": "text", "text": answer}], None)
        await self._io.emit("forwardUserInput", (request_id, *answer), namespace="/python")

    async def _traces(self, request):
        if not self.takes_traces:
            return failure(500, "No")
        if request.content_type != "application/x-protobuf":
            return failure(415, "Unsupported Media Type")
        for resource in TracesData.FromString(await request.read()).resource_spans:
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                values = {each.key: each.value.string_value for each in span.attributes}
                self.spans[span.span_id] = {
                    "name": span.name,
                    "parent": span.parent_span_id,
                    "run": values.get("gen_ai.conversation.id", "unknown"),
                }
        return web.json_response({"message": "Processed traces successfully"})


def failure(status, message):
    return web.json_response({"error": {"message": message}}, status=status)
