"""An ASGI app that speaks A2A and nothing else."""

import asyncio
import contextlib
import inspect
import logging
import re
from collections.abc import AsyncIterator, Callable, Collection
from typing import TYPE_CHECKING

from starlette.types import Receive, Scope, Send

from perdure.actors import validation
from perdure.actors.errors import ConfigurationError
from perdure.runtime import AsyncRuntime

if TYPE_CHECKING:
    from a2a.types import AgentCard

    from perdure.server.guard import UserOf

logger = logging.getLogger("perdure")


def is_installed() -> bool:
    return validation.is_installed("a2a", version_1_of="a2a-sdk")


def check_installed() -> None:
    validation.require("A2A", "a2a", "a2a", version_1_of="a2a-sdk")


class A2AServer:
    """A runtime's agents for A2A 1.0 and 0.3 clients, to run or to mount in an app of your own.

    Args:
        url: Where clients reach this app, for the cards. By default, where each request came to.
        on_ready: Is given each agent's card by `lifespan`, once turns can run. It may be async.
        user: As for `create_app`. So are `token`, `hosts` and `origins`.
    """

    def __init__(
        self,
        runtime: AsyncRuntime,
        *,
        url: str | None = None,
        on_ready: "Callable[[AgentCard], object] | None" = None,
        user: "UserOf | None" = None,
        token: str | None = None,
        hosts: Collection[str] = (),
        origins: Collection[str] = (),
    ) -> None:
        # An agent's actor may import this package, and has no use for a web framework.
        from perdure.protocols.a2a.routes import add_routes
        from perdure.server.app import guarded_app

        check_installed()
        if not (url is None or (isinstance(url, str) and re.fullmatch(r"https?://[^\s?#]+", url))):
            raise ConfigurationError("url is an address such as 'https://example.com/a2a'.")
        if not (on_ready is None or (callable(on_ready) and url)):
            raise ConfigurationError("on_ready is a function that takes a card, and it needs url.")
        self._runtime = runtime
        self._on_ready = on_ready
        self._app = guarded_app(
            runtime, user, token, hosts, origins, openapi_url=None, lifespan=self.lifespan
        )
        self._routes = add_routes(self._app, url=url, bearer=token is not None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Calls `on_ready`. It also starts and closes the runtime, unless that is open already."""
        async with contextlib.AsyncExitStack() as exits:
            if self._runtime._started is None:
                await exits.enter_async_context(self._runtime)
            # Not awaited: a registry may fetch the card, and nothing is served until this yields.
            announcing = asyncio.create_task(self._announce())
            try:
                yield
            finally:
                announcing.cancel()
                await asyncio.wait([announcing])

    async def _announce(self) -> None:
        if self._on_ready is None:
            return
        for agent in self._runtime._agents:
            try:
                card = await self._routes.card(agent)
                result = await asyncio.to_thread(self._on_ready, card)
                if inspect.isawaitable(result):
                    await result
            except Exception:
                logger.exception("on_ready failed for %s, which is served all the same", agent.name)
