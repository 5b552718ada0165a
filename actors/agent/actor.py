"""The Ray actor that holds one agent's definition and runs its code."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError

from perdure.actors import forks
from perdure.actors.agent import strays
from perdure.actors.agent.acting import Ending, act
from perdure.actors.agent.definition import Definition, Parcel, unpack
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
        self._fleet = Fleet(charter)
        self._name = name
        self._isolated: dict[str, Callable[[object], None]] = {}
        self._parcel: Parcel = self._fleet.recall(name)
        strays.kill_marked(name)
        forks.hide_open_sockets()
        agent: Definition | ConfigurationError
        try:
            agent = unpack(self._parcel)
        except ConfigurationError as error:
            agent = error
        strays.mark_children(name)
        store = await open_store(charter.store_url, create=False)
        return AgentWorker(agent, store, charter.settings, self._isolate)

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


def _run_alone(parcel: Parcel, tag: str, call: ToolUse, context: ToolContext) -> Ending:
    forks.hide_open_sockets()
    agent = unpack(parcel)
    strays.mark_children(tag)
    return asyncio.run(act(agent, call, context))


def _relay(actor: Any, key: str, note: object) -> None:
    # Waiting keeps the notes in order, and ahead of the result.
    actor.progress.remote(key, as_text(note)).future().result()
