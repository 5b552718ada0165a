"""The real session loop, worker and store in the test's own process, so it can share variables."""

import asyncio
import contextlib
from types import SimpleNamespace

from perdure import Agent, AsyncSession, ToolCallChunk
from perdure.actors.agent.worker import AgentWorker
from perdure.actors.channel import Server
from perdure.actors.errors import MovedError
from perdure.actors.session.host import SessionHost
from perdure.actors.settings import Settings
from perdure.eventstore.store import SessionKey
from perdure.models import resolve
from perdure.testing import FunctionModel
from tests.support import PATIENCE_SECONDS


class Script(FunctionModel):
    """Gives these replies, then "Done". Each is a piece or a list of them, or an exception.

    Among the pieces, an exception is raised and an `asyncio.Event` is waited for.
    """

    def __init__(self, *replies):
        super().__init__(self._reply)
        self.replies = list(replies)
        self.requests = []

    async def stream(self, request):
        self.requests.append(request)
        async with contextlib.aclosing(super().stream(request)) as pieces:
            async for piece in pieces:
                yield piece

    async def _reply(self, messages):
        reply = self.replies.pop(0) if self.replies else "Done"
        for piece in reply if isinstance(reply, list) else [reply]:
            if isinstance(piece, BaseException):
                raise piece
            if isinstance(piece, asyncio.Event):
                await piece.wait()
            else:
                yield piece

    def said(self, request=-1):
        return [f"{each.role}: {each.text}" for each in self.requests[request].messages]

    def offered(self, request=-1):
        return [each.name for each in self.requests[request].tools]


def signed_call(name, signature):
    return ToolCallChunk(0, name, "{}", {"signature": signature})


class Local:
    def __init__(self, store):
        self.store = store
        self.router = self
        self._host = None

    async def start(self, model, grace=5, **settings):
        """Any earlier session actor and worker die first, as if killed. Returns the session."""
        self.kill()
        self._agent = Agent("helper", model=model, **settings)
        settings = Settings("pooled", 1, 30, grace)
        self.worker = AgentWorker(resolve(self._agent), self.store, settings, isolate=None)
        self._server = Server(lambda: asyncio.sleep(0, self.worker))
        await self.restart_session_actor()
        return self.session("chat")

    async def restart_session_actor(self):
        self._kill_host()
        self._host = SessionHost(self.store, await self.store.claim("test"), 30, self._endpoint)
        await self._host.enrol({"helper": ["actor"]})
        for key in await self.store.due(2**62):
            await self._host.adopt(key)

    def session(self, id, user=None):
        return AsyncSession(self, SessionKey("helper", id), user, self._agent.output)

    def kill(self):
        if self._host:
            self._kill_host()
            for desk in self.worker._desks.values():
                for job in desk.jobs.values():
                    job.cancel()

    def _kill_host(self):
        if host := self._host:
            for session in list(host._sessions.values()):
                session.close(MovedError())
            host._links.update({})

    async def to_session(self, key, ask):
        while True:
            with contextlib.suppress(MovedError):
                await (host := self._host).adopt(key)
                return await ask(SimpleNamespace(ask=lambda method, *args: method(host, *args)))
            await asyncio.sleep(0.01)

    def _endpoint(self, actor):
        @contextlib.asynccontextmanager
        async def open_channel(channel):
            (server := self._server).open(channel)
            yield lambda *exchange: asyncio.ensure_future(server.exchange(channel, *exchange))

        return open_channel


async def logged(chat, type):
    return [event.payload async for event in chat.events() if event.type == type]


async def results(chat):
    """Each result's state and text, in the order in which they came."""
    messages = (await chat.snapshot(limit=5000)).messages
    return [(result.state, result.text) for each in messages for result in each.tool_results]


async def until(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not (await value if asyncio.iscoroutine(value := condition()) else value):
            await asyncio.sleep(0.005)
