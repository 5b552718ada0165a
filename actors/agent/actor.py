"""The Ray actor that holds one agent's definition and runs its code."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError

from perdure.actors import limits
from perdure.actors.agent import strays
from perdure.actors.agent.acting import Ending, act
from perdure.actors.agent.definition import Definition, Parcel, dies_loading, unpack
from perdure.actors.agent.signature import ToolContext
from perdure.actors.agent.worker import AgentWorker
from perdure.actors.cluster.fleet import Actor, Fleet
from perdure.actors.effects import CutOff
from perdure.actors.errors import ConfigurationError
from perdure.actors.settings import Charter
from perdure.actors.text import as_text
from perdure.eventstore.opening import open_store
from perdure.projections.messages import ToolUse


class AgentActor(Actor):
    async def _start(self, charter: Charter, name: str) -> AgentWorker:
        store = await open_store(charter.store_url, create=False)
        self._fleet = Fleet(charter)
        self._name = name
        self._isolated: dict[str, Callable[[object], None]] = {}
        self._parcel: Parcel = self._fleet.recall(name)
        strays.kill_marked(name)
        strays.hide_sockets()
        agent = self._load()
        strays.mark_children(name)
        loop = (asyncio.get_running_loop(), threading.current_thread())
        threading.Thread(target=_keep_running, args=loop, daemon=True).start()
        return AgentWorker(agent, store, charter.settings, self._isolate)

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
        """A note from an isolated call."""
        if report := self._isolated.get(idempotency_key):
            report(note)

    async def _isolate(self, call: ToolUse, context: ToolContext) -> Ending:
        key = context.idempotency_key
        self._isolated[key] = context.progress
        relay = partial(_relay, self._fleet.handle(self._name), key)
        tag = f"{self._name}/{key}/"
        context = replace(context, _report=relay)
        task = self._fleet.run_task(_run_alone, self._parcel, tag, call, context)
        try:
            ending: Ending = await task
            return ending
        except asyncio.CancelledError:
            ray.cancel(task, force=True)
            ending = CutOff("stopped")
        except RayError:
            ending = CutOff("crashed")
        finally:
            self._isolated.pop(key, None)
        await asyncio.to_thread(strays.kill_marked, tag)
        return ending


def _keep_running(loop: asyncio.AbstractEventLoop, rays_thread: threading.Thread) -> None:
    """`sys.exit()` in any task of a tool's stops the loop, and Ray would leave it stopped."""
    rays_thread.join()
    while True:
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _run_alone(parcel: Parcel, tag: str, call: ToolUse, context: ToolContext) -> Ending:
    strays.hide_sockets()
    agent = unpack(parcel)
    strays.mark_children(tag)
    return asyncio.run(act(agent, call, context))


def _relay(actor: Any, key: str, note: object) -> None:
    # Waiting keeps the notes in order, and ahead of the result.
    actor.progress.remote(key, as_text(note)).future().result()
