"""An A2A server made of the official SDK's own parts, on loopback."""

import asyncio
import socket
import threading
import time

import uvicorn
from a2a import types
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route


def until(condition):
    deadline = time.monotonic() + 20
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


class Script(AgentExecutor):
    """A task does what its first message says."""

    def __init__(self, peer):
        self.peer = peer

    async def execute(self, context, queue):
        peer, text = self.peer, context.get_user_input()
        peer.heard.append(context.message)
        if text == "hello":
            return await queue.enqueue_event(new_text_message("hi", context_id=context.context_id))
        if text == "dawdle":
            await peer.opened("reply")
        task = context.current_task or new_task_from_user_message(context.message)
        await queue.enqueue_event(task)
        update, order = TaskUpdater(queue, task.id, task.context_id), task.history[0].parts[0].text

        def say(text):
            return update.new_agent_message([new_text_part(text)])

        if context.current_task and text == "late":
            await peer.opened("uptake")
        await update.start_work(say("On it."))
        if order in ("slow", "dawdle"):
            await peer.opened("work")
        if order == "ask" and text in ("ask", "what?"):
            return await update.requires_input(say("Which city?"))
        if ending := {"fail": "failed", "reject": "reject", "auth": "requires_auth"}.get(order):
            return await getattr(update, ending)(say(f"No: {peer.token}"))
        if order.startswith("rate"):
            await update.add_artifact([new_data_part({"score": 3})])
        elif order == "files":
            parts = [types.Part(url="urn:a"), types.Part(raw=b"abc", filename="b.png")]
            await update.add_artifact([new_text_part("See"), *parts])
            await update.add_artifact([types.Part(raw=b"notes", media_type="text/plain")])
        elif order == "status":
            return await update.complete(say("Only this."))
        else:
            await update.add_artifact([new_text_part("did ")], "a")
            await update.add_artifact([new_text_part(text)], "a", append=True)
        return await update.complete()

    async def cancel(self, context, queue):
        self.peer.cancelled.append(context.task_id)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


class Handler(DefaultRequestHandler):
    """Notes what is sent. The SDK does not deduplicate, so this can."""

    async def on_message_send(self, params, context):
        peer, id = self.agent_executor.peer, params.message.message_id
        peer.sent.append(id)
        if not (peer.deduplicates and id in peer.replies):
            peer.replies[id] = asyncio.ensure_future(super().on_message_send(params, context))
        return await asyncio.shield(peer.replies[id])


class Peer:
    def __init__(self):
        self.reset()
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.tasks = InMemoryTaskStore()
        self._handler = Handler(Script(self), self.tasks, self.card())
        routes = create_jsonrpc_routes(self._handler, "/", enable_v0_3_compat=True)
        routes += [Route("/.well-known/agent-card.json", self._card)]
        self._app = Starlette(routes=[*routes, *create_rest_routes(self._handler)])
        config = uvicorn.Config(
            self._guard, interface="asgi3", lifespan="off", log_config=None, ws="none"
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        self._thread.start()

    def reset(self):
        self.heard, self.sent, self.cancelled, self.versions = [], [], [], set()
        self.replies, self.gates, self.refused = {}, set(), 0
        self.token, self.status, self.served, self.deduplicates = None, None, None, False

    @property
    def texts(self):
        return [each.parts[0].text for each in self.heard]

    def card(self, streaming=True, binding="JSONRPC"):
        interface = {"url": self.url, "protocol_binding": binding, "protocol_version": "1.0"}
        return types.AgentCard(
            name="peer",
            description="Does as told.",
            version="1",
            supported_interfaces=[interface],
            capabilities={"streaming": streaming},
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[{"id": "do", "name": "do", "description": "Does.", "tags": ["do"]}],
        )

    def old_card(self):
        can = {"streaming": True}
        return {"name": "peer", "url": self.url, "protocolVersion": "0.3.0", "capabilities": can}

    async def opened(self, gate):
        while gate not in self.gates:
            await asyncio.sleep(0.005)

    def forget(self, task_id):
        deleting = self.tasks.delete(task_id, ServerCallContext())
        asyncio.run_coroutine_threadsafe(deleting, self._loop).result()

    def close(self):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()

    async def _serve(self):
        self._loop = asyncio.get_running_loop()
        await self._server.serve([self._socket])
        await self._handler.aclose()

    async def _card(self, request):
        return JSONResponse(self.served or MessageToDict(self.card()))

    async def _guard(self, scope, receive, send):
        headers, status = dict(scope["headers"]), self.status
        if self.token and headers.get(b"authorization") != f"Bearer {self.token}".encode():
            status = 401
        if scope["method"] == "POST":
            self.versions.add(headers[b"a2a-version"].decode())
        self.refused += bool(status)
        await (JSONResponse({}, status) if status else self._app)(scope, receive, send)
