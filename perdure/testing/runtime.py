"""The runtime with its actors in this process."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.model import Model
from perdure.actors.driver import Driver
from perdure.actors.errors import closed_error
from perdure.actors.limits import CLOSE_SECONDS, Limits
from perdure.actors.membership import hold_alone
from perdure.actors.settings import Charter
from perdure.blocking import Runtime
from perdure.eventstore.codec import Codec
from perdure.eventstore.opening import MEMORY
from perdure.eventstore.store import Append, EventStore
from perdure.models import resolve
from perdure.runtime import GRACE_SECONDS, AsyncRuntime
from perdure.testing.crashes import Crash
from perdure.testing.fleet import LocalFleet
from perdure.testing.models import with_models


class AsyncLocalRuntime(AsyncRuntime):
    """An `AsyncRuntime` that needs no Ray. Models, tools and hooks share the caller's variables.

    Args:
        crash: A commit at which every actor dies and starts again.
        models: By an agent's name, sub-agents' too, what replaces its model and its fallbacks.
    """

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        *,
        store: str | os.PathLike[str] = MEMORY,
        codec: Codec | None = None,
        grace_seconds: float = GRACE_SECONDS,
        limits: Limits | None = None,
        crash: Crash | None = None,
        models: Mapping[str, Model | str] | None = None,
    ) -> None:
        super().__init__(
            agents,
            store=store,
            codec=codec,
            pool_size=1,
            grace_seconds=grace_seconds,
            limits=limits,
        )
        self._crash = crash
        self._family = with_models(self._family, {} if models is None else models)
        self._agents = self._family[: len(self._agents)]

    async def restart(self) -> None:
        """Kill every actor now. They start again, and know only what was committed."""
        if self._started is None:
            raise closed_error()
        self._fleet.crash_all()

    async def __aexit__(self, *raised: object) -> None:
        _blame(self._crash, raised[1])
        await self.close()

    async def _enter(self) -> Driver:
        agents = {resolve(agent).name: partial(resolve, agent) for agent in self._family}
        store = await self._open_store()
        charter = await hold_alone(store, list(agents), self._terms.settings, self._terms.telemetry)
        self._fleet = _CrashingFleet(charter, store, agents, self._crash)
        self._exits.push_async_callback(self._fleet.wait_for_the_dead)
        driver = Driver(store, charter, self._fleet)
        self._exits.push_async_callback(driver.leave)
        await driver.register({name: name for name in agents}, telemetry=self._terms.telemetry)
        return driver


class LocalRuntime(Runtime):
    """A `Runtime` that needs no Ray. `AsyncLocalRuntime` documents it."""

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        *,
        store: str | os.PathLike[str] = MEMORY,
        codec: Codec | None = None,
        grace_seconds: float = GRACE_SECONDS,
        limits: Limits | None = None,
        crash: Crash | None = None,
        models: Mapping[str, Model | str] | None = None,
    ) -> None:
        self._local = AsyncLocalRuntime(
            agents,
            store=store,
            codec=codec,
            grace_seconds=grace_seconds,
            limits=limits,
            crash=crash,
            models=models,
        )
        self._crash = crash
        self._start(self._local)

    def restart(self) -> None:
        """Kill every actor now. They start again, and know only what was committed."""
        self._loop.run(self._local.restart())

    def __exit__(self, *raised: object) -> None:
        _blame(self._crash, raised[1])
        self.close()


class _CrashingFleet(LocalFleet):
    def __init__(
        self,
        charter: Charter,
        store: EventStore,
        agents: Mapping[str, Callable[[], Definition]],
        crash: Crash | None,
    ) -> None:
        super().__init__(charter, store, agents)
        self._crash = crash
        self._commits = 0

    def crash_all(self) -> None:
        for name in self.names():
            self.crash(name)

    async def wait_for_the_dead(self) -> None:
        """A blocking tool's thread cannot be killed, so this gives up on it."""
        if tasks := [task for actor in self.dead for task in actor.tasks]:
            await asyncio.wait(tasks, timeout=CLOSE_SECONDS)

    async def _use_store(self, method: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        if args and isinstance(append := args[0], Append):
            self._commits += 1
            if (crash := self._crash) and crash.commit == self._commits:
                if crash.when == "after":
                    await super()._use_store(method, append)
                crash.events = tuple(record.type for record in append.records)
                self.crash_all()
                raise asyncio.CancelledError
        return await super()._use_store(method, *args, **keywords)


def _blame(crash: Crash | None, error: object) -> None:
    if crash and crash.events and isinstance(error, BaseException):
        error.add_note(f"This was with crash={crash}, a commit of {', '.join(crash.events)}.")
