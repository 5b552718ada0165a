"""A run in Studio, for asyncio."""

import asyncio
import json
import logging
from collections.abc import Callable
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Self

from perdure.actors import validation
from perdure.actors.errors import ConfigurationError, InputError, StateError
from perdure.actors.telemetry import environment
from perdure.actors.validation import require
from perdure.checks import checked_id, checked_timeout
from perdure.eventstore.errors import PerdureError
from perdure.operations.runner import Runner
from perdure.operations.sink import SinkError
from perdure.protocols.studio import user
from perdure.protocols.studio.user import UserInput
from perdure.reading import SessionInfo
from perdure.runtime import AsyncRuntime

if TYPE_CHECKING:
    from perdure.protocols.studio.link import Link

URL = "http://localhost:3000"
PROJECT = "UnnamedProject"
NAME = "UnnamedRun"
INPUT_SECONDS = 1800.0
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 5
CLOSE_SECONDS = 5

logger = logging.getLogger("perdure")


class AsyncStudio:
    """Shows a runtime's sessions as one run. Use it with `async with`, or `start` and `close`.

    Args:
        runtime: One that has started. Closing it closes this first.
        project: With `name` and the store, it makes the run's id, so a restart continues the run.
        include: Says which sessions to show. By default, all of the store's.
        traces: Whether to send spans too.
        rebuild: Send everything again, for a Studio that has lost it.
    """

    def __init__(
        self,
        runtime: AsyncRuntime,
        url: str = URL,
        *,
        project: str = PROJECT,
        name: str = NAME,
        include: Callable[[SessionInfo], bool] | None = None,
        traces: bool = True,
        rebuild: bool = False,
    ) -> None:
        require("Studio", "studio", "socketio", "aiohttp")
        if not isinstance(runtime, AsyncRuntime):
            raise ConfigurationError("AsyncStudio takes an AsyncRuntime, and Studio a Runtime.")
        if include is not None and not callable(include):
            raise ConfigurationError("include is a function of a SessionInfo.")
        self._runtime = runtime
        self._url = validation.url(url, "Studio's url", URL)
        self._project = checked_id(project, "project")
        self._name = checked_id(name, "run name")
        self._include = include
        self._traces = traces and environment.setting("SDK_DISABLED") != "true"
        self._rebuild = rebuild
        self._store = store = runtime._driver.store
        # A remote store's URL may hold a password.
        self.run_id: str = _digest(project, name, store.url if store.local else store.name)
        self._link: Link | None = None
        self._replaced = False
        self._failing = False

    async def start(self) -> None:
        """Register the run and follow the store, in the background: Studio may be down."""
        from perdure.protocols.studio.link import Link
        from perdure.protocols.studio.sink import StudioSink

        if self._link is not None:
            return
        self._link = link = Link(self._url, self.run_id, self._project, self._name)
        name = f"studio-{_digest(self._url, self.run_id)}"
        self._sink = StudioSink(name, self._store, link, self._include, self._traces)
        self._follower = asyncio.create_task(self._follow(link))
        self._runtime._exits.push_async_callback(self.close)

    async def ask(
        self,
        name: str = "User",
        *,
        schema: dict[str, Any] | None = None,
        timeout: float | None = INPUT_SECONDS,
    ) -> UserInput:
        """What a person says in Studio. If it is down, or after `timeout`, at the terminal.

        With a JSON Schema, Studio shows a form. Raises `EOFError` if the terminal's input ends.
        """
        said = await self._ask_studio(name, schema, timeout)
        return said or await user.from_terminal_in_thread(name, schema)

    async def close(self) -> None:
        """Send what is committed, for up to 5 s, and end the run. The rest waits in the log."""
        link, self._link = self._link, None
        if link is None:
            return
        try:
            async with asyncio.timeout(CLOSE_SECONDS):
                async with self._sink.pushing:
                    await self._stop_following()
                if not self._replaced:
                    await self._deliver(link, follow=False)
        except (PerdureError, TimeoutError) as error:
            cause = str(error) or f"It took over {CLOSE_SECONDS} s."
            logger.warning("Studio gets the rest at the next start. %s", cause)
        finally:
            await self._stop_following()
            await link.close()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask_studio(
        self, name: str, schema: dict[str, Any] | None, timeout: float | None
    ) -> UserInput | None:
        if self._link is None:
            raise StateError("This Studio is not open. Ask inside its `with` block.")
        if not isinstance(schema, dict | None):
            raise InputError("schema is a JSON Schema, such as Model.model_json_schema().")
        name = checked_id(name, "name")
        return await user.from_studio(self._link, name, schema, checked_timeout(timeout))

    async def _follow(self, link: "Link") -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            try:
                await self._deliver(link, follow=True)
            except PerdureError as error:
                # Without a cause it is a take-over, and taking the name back would never end.
                if isinstance(error, SinkError) and error.__cause__ is None:
                    self._replaced = True
                    logger.warning("Another Studio object sends this run now, so this one stops.")
                    return
                if not self._failing:
                    self._failing, pause = True, FIRST_PAUSE_SECONDS
                    logger.warning("Messages for Studio wait in the log. %s", error)
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def _stop_following(self) -> None:
        self._follower.cancel()
        await asyncio.wait([self._follower])

    async def _deliver(self, link: "Link", *, follow: bool) -> None:
        await link.connect()
        runner = Runner(self._store, self._sink, dry_run=False, progress=self._progressed)
        await runner.run(follow=follow, rebuild=self._rebuild)

    def _progressed(self, *_: object) -> None:
        self._failing = self._rebuild = False


def _digest(*parts: str) -> str:
    return blake2b(json.dumps(parts).encode(), digest_size=12).hexdigest()
