"""Which agent and session a request is about, and on whose behalf."""

from dataclasses import dataclass
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Query, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from perdure.actors.agent.agent import Agent, pick_agent
from perdure.actors.driver import Driver
from perdure.eventstore.store import SessionKey
from perdure.runtime import AsyncRuntime
from perdure.server.feeds import Feeds
from perdure.server.guard import USER
from perdure.server.views import Views
from perdure.session import AsyncSession
from perdure.teams.workflow import Workflow

SESSIONS = "/api/sessions"


@dataclass
class Service:
    runtime: AsyncRuntime
    feeds: Feeds

    @property
    def agents(self) -> list[Agent]:
        """Those that this runtime was given, not those of others that share its store."""
        return self.runtime._agents

    @property
    def driver(self) -> Driver:
        return self.runtime._driver


@dataclass
class Caller:
    service: Service
    agent: Agent
    user: str | None


@dataclass
class Target:
    caller: Caller
    key: SessionKey
    session: AsyncSession
    views: Views

    @property
    def workflow(self) -> Workflow | None:
        agent = self.session._definition
        return agent if isinstance(agent, Workflow) else None


async def _caller(
    request: Request,
    agent: Annotated[str | None, Query(description="By default the first.")] = None,
) -> Caller:
    service: Service = request.app.state.service
    return Caller(service, pick_agent(service.agents, agent), request.scope[USER])


ForCaller = Annotated[Caller, Depends(_caller)]


async def _target(
    caller: ForCaller, session_id: Annotated[str, Path(description="Percent-encoded.")]
) -> Target:
    # Bytes that are not UTF-8 become surrogates, which no id may hold.
    id = unquote(session_id, errors="surrogateescape")
    session = caller.service.runtime.session(caller.agent, id, user=caller.user)
    key = SessionKey(session.agent, session.id)
    return Target(caller, key, session, Views(caller.service.driver.store, key, caller.user))


ForSession = Annotated[Target, Depends(_target)]


@dataclass
class EncodedIds:
    """ASGI decodes a path before it is routed, which would split an id that holds a slash."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Only the part that is ours: a parent app may have rewritten what comes before it.
        _, ours, raw = (scope.get("raw_path") or b"").rpartition(f"{SESSIONS}/".encode())
        tail = raw.decode(errors="surrogateescape")
        if ours and "%" in tail and scope["path"].endswith(decoded := unquote(tail)):
            scope = {**scope, "path": scope["path"].removesuffix(decoded) + tail}
        await self.app(scope, receive, send)
