"""The real actors and store in the test's own process, so it can share variables."""

import asyncio
import contextlib

from perdure import Agent, AsyncSession, Limits, ToolCallChunk
from perdure.actors.driver import Driver
from perdure.actors.errors import closed_error
from perdure.actors.membership import hold_alone
from perdure.actors.settings import Settings
from perdure.actors.supervisor.placement import host_name
from perdure.eventstore.store import SessionKey
from perdure.models import resolve
from perdure.testing import FunctionModel
from perdure.testing.fleet import LocalFleet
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
    """One runtime, whose agent each `start` replaces."""

    def __init__(self, store):
        self.store = store
        self._fleet = self._driver = None

    async def start(self, model, grace=5, limits=None, **settings):
        """Any earlier actors die first, as if killed. Returns the session."""
        self._agent = Agent("helper", model=model, **settings)
        definition = resolve(self._agent)
        if self._fleet is None:
            terms = Settings("pooled", 1, 30, grace, limits or Limits())
            self._agents = {"helper": lambda: definition}
            charter = await hold_alone(self.store, [], terms)
            self._fleet = LocalFleet(charter, self.store, self._agents)
            self._driver = Driver(self.store, charter, self._fleet)
            await self._driver.register({"helper": "helper"})
        else:
            self._agents["helper"] = lambda: definition
            for name in self._fleet.names():
                self._fleet.crash(name)
            await self._driver.check()
        return self.session("chat")

    @property
    def worker(self):
        return self._service("agent")

    @property
    def host(self):
        return self._service("session")

    async def restart_session_actor(self):
        self._fleet.crash(host_name(0))

    def session(self, id, user=None):
        return AsyncSession(self._driver, SessionKey("helper", id), user, self._agent)

    def kill(self):
        if self._fleet:
            self._driver.router.close(closed_error())
            self._fleet.disband()

    def _service(self, role):
        [actor] = [each for each in self._fleet.actors.values() if each.role == role]
        return actor.server._service.result()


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
