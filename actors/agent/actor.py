"""The Ray actor that holds one agent's definition and runs its code."""

import asyncio
import contextlib
import threading
from typing import Any

from perdure.actors import limits
from perdure.actors.agent import subprocesses
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.isolation import Isolation
from perdure.actors.agent.parcel import Parcel, dies_loading, unpack
from perdure.actors.agent.worker import AgentWorker
from perdure.actors.cluster.fleet import Actor, RayFleet
from perdure.actors.errors import ConfigurationError
from perdure.actors.settings import Charter
from perdure.actors.telemetry import tools


class AgentActor(Actor):
    async def _start(self, charter: Charter, name: str) -> AgentWorker:
        store = await charter.store.open()
        self._fleet = RayFleet(charter)
        self._name = name
        self._parcel: Parcel = self._fleet.recall(name)
        self._isolation = Isolation(self._fleet, name, self._parcel)
        subprocesses.kill_marked(name)
        subprocesses.hide_sockets()
        agent = self._load()
        tools.provide()
        subprocesses.mark_children(name)
        loop = (asyncio.get_running_loop(), threading.current_thread())
        threading.Thread(target=_keep_running, args=loop, daemon=True).start()
        return AgentWorker(agent, store, charter.settings, self._isolation.run)

    def _load(self) -> Definition | ConfigurationError:
        """Loading runs the user's imports, which can kill the process. So it counts its tries."""
        counter = f"{self._name}/loads"
        if (failed := self._fleet.recall(counter) or 0) >= limits.LOAD_ATTEMPTS:
            self._fleet.forget(counter)
            return dies_loading(self._parcel.name)
        self._fleet.remember(counter, failed + 1)
        try:
            return unpack(self._parcel)
        except ConfigurationError as error:
            return error
        finally:
            self._fleet.forget(counter)

    async def progress(self, idempotency_key: str, note: str) -> None:
        await self._isolation.progress(idempotency_key, note)

    async def ask(self, idempotency_key: str, question: str, schema: Any) -> str:
        return await self._isolation.ask(idempotency_key, question, schema)


def _keep_running(loop: asyncio.AbstractEventLoop, rays_thread: threading.Thread) -> None:
    """`sys.exit()` in any task of a tool's stops the loop, and Ray would leave it stopped."""
    rays_thread.join()
    while True:
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
