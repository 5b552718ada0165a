"""Which path leads to which agent. The SDK takes a second to import, so it waits for a request."""

import asyncio
import importlib
from typing import TYPE_CHECKING
from urllib.parse import quote

from fastapi import FastAPI, Request, Response

from perdure.actors.agent.agent import Agent, pick_agent
from perdure.actors.errors import InputError
from perdure.server.problems import NotFoundError
from perdure.server.targets import Service

if TYPE_CHECKING:
    from a2a.types import AgentCard

    from perdure.protocols.a2a.endpoint import Endpoint

CARD = "/.well-known/agent-card.json"


class Routes:
    def __init__(self, service: Service, url: str | None, bearer: bool) -> None:
        self._service = service
        self._url = url
        self._bearer = bearer
        self._endpoints: dict[str, Endpoint] = {}

    async def card(self, agent: Agent, request: Request | None = None) -> "AgentCard":
        base = self._url or ""
        if request and not base:
            root = quote(request.scope.get("root_path", ""))
            base = f"{request.base_url.scheme}://{request.base_url.netloc}{root}"
        path = "/" if agent is self._service.agents[0] else f"/agents/{quote(agent.name)}/"
        return (await self._endpoint(agent)).card(base.rstrip("/") + path, self._bearer)

    async def show_card(self, request: Request) -> Response:
        agent = self._agent(request)
        return await (await self._endpoint(agent)).show(await self.card(agent, request), request)

    async def call(self, request: Request) -> Response:
        return await (await self._endpoint(self._agent(request))).call(request)

    def _agent(self, request: Request) -> Agent:
        try:
            return pick_agent(self._service.agents, request.path_params.get("agent"))
        except InputError as error:  # here the name is part of the path
            raise NotFoundError(str(error)) from None

    async def _endpoint(self, agent: Agent) -> "Endpoint":
        if agent.name not in self._endpoints:
            module = await asyncio.to_thread(importlib.import_module, f"{__package__}.endpoint")
            self._endpoints[agent.name] = module.Endpoint(self._service, agent)
        return self._endpoints[agent.name]


def add_routes(app: FastAPI, *, url: str | None = None, bearer: bool = False) -> Routes:
    """`app` comes from `guarded_app`, whose checks then cover these routes too."""
    routes = Routes(app.state.service, url, bearer)
    for path in (CARD, "/agents/{agent}" + CARD):
        app.add_route(path, routes.show_card, ["GET"], include_in_schema=False)
    # Clients do not follow the redirect that would add the slash.
    for path in ("/", "/agents/{agent}/", "/agents/{agent}"):
        app.add_route(path, routes.call, ["POST"], include_in_schema=False)
    return routes
