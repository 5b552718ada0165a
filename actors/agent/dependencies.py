"""An agent's `deps`: built on first use, inside its process, and kept until that ends."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from perdure.actors.agent import threads


class Dependencies:
    def __init__(self, build: Callable[[], Any] | None) -> None:
        self._build = build
        self._ready: asyncio.Future[Any] | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    async def get(self) -> Any:
        """After a failure, the next caller tries again."""
        if self._build is None:
            return None
        if self._ready is None or self._keeper is None or self._keeper.done():
            self._ready = asyncio.get_running_loop().create_future()
            self._keeper = asyncio.create_task(self._keep(self._build, self._ready))
        return await asyncio.shield(self._ready)

    async def close(self) -> None:
        self._closing.set()
        if self._keeper:
            await self._keeper

    async def _keep(self, build: Callable[[], Any], ready: asyncio.Future[Any]) -> None:
        """One task enters and leaves, as anyio's cancel scopes demand."""
        async with contextlib.AsyncExitStack() as exits:
            try:
                ready.set_result(await _enter(build, exits))
            except (Exception, SystemExit) as error:
                ready.set_exception(error if isinstance(error, Exception) else RuntimeError(error))
                return
            await self._closing.wait()


async def _enter(build: Callable[[], Any], exits: contextlib.AsyncExitStack) -> Any:
    bare = inspect.unwrap(build)  # with or without @contextmanager
    yields = inspect.isasyncgenfunction(bare) or inspect.isgeneratorfunction(bare)
    # By what it returns, since `lambda: database(url)` does not show that it yields.
    built = await threads.call(bare if yields else build)
    if inspect.isasyncgen(built):
        opener = contextlib.asynccontextmanager(lambda: built)
        return await threads.call(exits.enter_async_context, opener())
    if inspect.isgenerator(built):
        manager = contextlib.contextmanager(lambda: built)()
        value = await threads.call(manager.__enter__)
        exits.push_async_callback(threads.call, manager.__exit__, None, None, None)
        return value
    return built
