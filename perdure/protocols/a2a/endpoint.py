"""One agent's card and JSON-RPC address, on the SDK's dispatcher."""

import json
from collections.abc import AsyncIterable, AsyncIterator
from importlib.metadata import version
from typing import Any

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import DefaultServerCallContextBuilder, create_agent_card_routes
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils.errors import ContentTypeNotSupportedError
from sse_starlette import EventSourceResponse
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from perdure.actors.agent.agent import Agent
from perdure.protocols.a2a.handler import Handler
from perdure.protocols.a2a.inputs import INPUT_MODES
from perdure.server.guard import USER
from perdure.server.targets import Service

_JSON = ("application/json", "application/a2a+json")


class Endpoint:
    def __init__(self, service: Service, agent: Agent) -> None:
        self._agent = agent
        self._dispatcher = JsonRpcDispatcher(
            Handler(service, agent), _Contexts(), enable_v0_3_compat=True
        )

    def card(self, url: str, bearer: bool) -> a2a.AgentCard:
        name = self._agent.name
        about = self._agent.description or f"The agent {name}."
        card = a2a.AgentCard(
            name=name,
            description=about,
            version=version("perdure"),
            supported_interfaces=[
                a2a.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=each)
                for each in ("1.0", "0.3")
            ],
            capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
            default_input_modes=INPUT_MODES,
            default_output_modes=["text/plain", "application/json"],
            skills=[a2a.AgentSkill(id=name, name=name, description=about, tags=["chat"])],
        )
        if bearer:
            card.security_schemes["bearer"].http_auth_security_scheme.scheme = "Bearer"
            card.security_requirements.add().schemes["bearer"].SetInParent()
        return card

    async def show(self, card: a2a.AgentCard, request: Request) -> Response:
        [route] = create_agent_card_routes(card, cache_control="private, max-age=60")
        response: Response = await route.endpoint(request)
        return response

    async def call(self, request: Request) -> Response:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() not in _JSON:
            error = ContentTypeNotSupportedError("Send 'Content-Type: application/json'.")
            return JSONResponse(build_error_response(None, error), 415)
        try:
            await request.body()  # here, so that one too large gets 413 and not the SDK's 200
        except ClientDisconnect:
            return Response(status_code=400)  # nobody reads it, and it is no fault to log
        response = await self._dispatcher.handle_requests(request)
        if isinstance(response, EventSourceResponse):
            response.body_iterator = _marking_the_end(response.body_iterator)
        return response


class _Contexts(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state[USER] = request.scope[USER]  # the guard's word, never the message's
        return context


async def _marking_the_end(frames: AsyncIterable[Any]) -> AsyncIterator[Any]:
    """A 0.3 stream's last update is `final`, but the SDK says so only of a task that is over."""
    async for frame in frames:
        if '"final":false' in frame["data"]:
            result = (body := json.loads(frame["data"])).get("result", {})
            # Only a task at rest has a message in its status.
            if "final" in result and "message" in result["status"]:
                result["final"] = True
                frame["data"] = json.dumps(body)
        yield frame
