"""Who may ask: checked before a request's body is read or a route is chosen."""

import hmac
import inspect
import ipaddress
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import cast

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from perdure.actors.text import as_text
from perdure.server.problems import problem

USER = "perdure.user"
"""The scope's key for the request's user."""

UserOf = Callable[[Request], str | Awaitable[str | None] | None]


@dataclass
class Guard:
    app: ASGIApp
    user: UserOf | None
    token: str | None
    hosts: Collection[str]
    origins: Collection[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope)
        try:
            self._check_host(request)
            if not _is_public(scope):
                self._check_origin(request)
                self._check_token(request)
                scope[USER] = await self.user_of(request)
        except HTTPException as refusal:
            answer = problem(refusal.status_code, as_text(refusal.detail), refusal.headers)
            return await answer(scope, receive, send)
        return await self.app(scope, receive, send)

    def _check_host(self, request: Request) -> None:
        """A page whose name is made to resolve to loopback passes as our own, but has no secret."""
        host = request.headers.get("host", "")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not (self.token or self.user or is_loopback(name) or name.lower() in self.hosts):
            raise HTTPException(
                403,
                f"The Host {host!r:.80} is refused. Without a token or a user function, this "
                "server answers only to loopback and to the names in create_app(hosts=[...]).",
            )

    def _check_origin(self, request: Request) -> None:
        origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
        # The browser's own verdict comes first, because a proxy may have rewritten Host.
        if site in ("same-origin", "none") or origin in self.origins:
            return
        host = request.headers.get("host", "").lower()
        if site is None and (origin is None or origin.lower().partition("://")[2] == host):
            return
        raise HTTPException(
            403,
            f"A page of another Origin ({origin or site!r:.80}) may not use this API. "
            "To allow one, name it in create_app(origins=[...]).",
        )

    def _check_token(self, request: Request) -> None:
        if self.token is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(), self.token.encode())
        if scheme.lower() != "bearer" or not matches:
            raise HTTPException(
                401,
                "The token is missing or wrong. Send it as 'Authorization: Bearer TOKEN'.",
                {"WWW-Authenticate": "Bearer"},
            )

    async def user_of(self, request: Request) -> str | None:
        if self.user is None:
            return None
        asynchronous = inspect.iscoroutinefunction(self.user)
        name = self.user(request) if asynchronous else await run_in_threadpool(self.user, request)
        if inspect.isawaitable(name):
            name = await name
        # No user would mean every user.
        if name is None or name == "":
            raise HTTPException(401, "Nobody is signed in. Sign in, and try again.")
        if not isinstance(name, str):
            raise TypeError(f"The user function must return a string or None, not {type(name)}.")
        return name


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _is_public(scope: Scope) -> bool:
    """These hold nothing of any session. The page has to load before it can ask for a token."""
    path = cast(str, scope["path"]).removeprefix(scope.get("root_path", ""))
    public = path in ("", "/", "/healthz", "/openapi.json") or path.startswith("/static/")
    return public and scope["method"] in ("GET", "HEAD")
