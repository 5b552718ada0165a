"""Putting the ASGI app together."""

import asyncio
import re
from collections.abc import Collection
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.security import HTTPBearer

from perdure.actors.errors import ConfigurationError, UnavailableError
from perdure.runtime import AsyncRuntime
from perdure.server import children, commands, markdown, reads
from perdure.server.assets import Assets
from perdure.server.feeds import Feeds
from perdure.server.guard import Guard, UserOf
from perdure.server.intake import Intake
from perdure.server.metrics import router as metrics_router
from perdure.server.problems import answer_problems
from perdure.server.schemas import Health, Problem
from perdure.server.targets import SESSIONS, EncodedIds, Service

HEALTH_SECONDS = 5

# Given as a model, it would take each route's media type, which for a stream is not JSON.
_PROBLEM = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"content": _PROBLEM, "description": "Refused. Nothing was stored."},
    "5XX": {"content": _PROBLEM, "description": "The runtime or its store is not available."},
}


def create_app(
    runtime: AsyncRuntime,
    *,
    user: UserOf | None = None,
    token: str | None = None,
    hosts: Collection[str] = (),
    origins: Collection[str] = (),
    metrics: bool | None = None,
) -> FastAPI:
    """The API and the page for a runtime's agents, to run or to mount in an app of your own.

    Args:
        runtime: You start and close it, on the server's event loop. Until then the API answers 503.
        user: Names a request's user, who then reaches only their own sessions. It may be async.
            None refuses the request, and so does an `HTTPException`.
        token: Require `Authorization: Bearer TOKEN`.
        hosts: Names to answer to besides loopback. With `user` or `token`, any name will do.
        origins: Other sites whose pages may use the API, such as `https://app.example.com`.
        metrics: Whether to serve `/metrics`. By default unless `user` is given, since every user
            could read it.
    """
    app = guarded_app(runtime, user, token, hosts, origins)
    service: Service = app.state.service

    # The guard checks the token. This only tells the OpenAPI document of it.
    described = [Depends(HTTPBearer(auto_error=False))] if token else []
    for router in (reads.router, children.router, commands.router):
        app.include_router(router, prefix=SESSIONS, dependencies=described)
    if user is None if metrics is None else metrics:
        app.include_router(metrics_router, dependencies=described)
    app.include_router(markdown.router, prefix="/api", include_in_schema=False)

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", responses={503: {"model": Problem}})
    async def health() -> Health:
        """200 while turns can run, and otherwise 503."""
        try:
            await asyncio.wait_for(service.driver.check(), HEALTH_SECONDS)
        except TimeoutError:
            raise UnavailableError("The runtime's actors do not answer.") from None
        return Health()

    assets = Assets()
    app.mount("/static", assets)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def page(request: Request) -> Response:
        return await assets.get_response("index.html", request.scope)

    return app


def guarded_app(
    runtime: AsyncRuntime,
    user: UserOf | None,
    token: str | None,
    hosts: Collection[str],
    origins: Collection[str],
    **options: Any,
) -> FastAPI:
    """An app with every check and limit, and no routes yet. `options` are FastAPI's."""
    check_arguments(runtime, user, token)
    hosts = _checked_list(hosts, r"[a-z0-9_.-]+", "hosts", "chat.example.com")
    origins = _checked_list(origins, r"[a-z-]+://[^/A-Z*]+", "origins", "https://app.example.com")
    app = FastAPI(
        title="perdure",
        version=version("perdure"),
        responses=_PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
        # Both of these pages load their code from another host.
        docs_url=None,
        redoc_url=None,
        # Its records of refused requests could hold what users wrote.
        telemetry={"logs": False},
        **options,
    )
    app.state.service = Service(runtime, Feeds())
    answer_problems(app)
    app.add_middleware(Intake, limits=lambda: runtime._limits)
    app.add_middleware(Guard, user=user, token=token, hosts=hosts, origins=origins)
    app.add_middleware(EncodedIds)
    return app


def check_arguments(runtime: object, user: object, token: object) -> None:
    if not isinstance(runtime, AsyncRuntime) or not runtime._agents:
        raise ConfigurationError("Serving takes an AsyncRuntime with at least one agent.")
    if not (user is None or callable(user)):
        raise ConfigurationError("user is a function that takes a request and names its user.")
    if not (token is None or (isinstance(token, str) and re.fullmatch(r"[!-~]+", token))):
        raise ConfigurationError("A token is one word of ASCII letters, digits or punctuation.")


def _checked_list(given: object, pattern: str, name: str, example: str) -> frozenset[str]:
    if isinstance(given, str) or not (
        isinstance(given, Collection)
        and all(isinstance(each, str) and re.fullmatch(pattern, each) for each in given)
    ):
        raise ConfigurationError(f"{name} is a list such as [{example!r}], in lower case.")
    return frozenset(given)
