"""The fleet on Ray: named actors, and the little that Ray's head remembers for them."""

import asyncio
import contextlib
import gc
import pickle
import pkgutil
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.experimental import internal_kv as kv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from perdure.actors import shortcut
from perdure.actors.channel import Endpoint, Exchange, Server
from perdure.actors.fleet import SUPERVISOR, Fleet, Role
from perdure.actors.settings import Charter
from perdure.eventstore.events import new_id
from perdure.eventstore.threads import in_daemon_thread

GC_AFTER_ALLOCATIONS = 50_000
ISOLATED_CALL_CPUS = 0.1  # tools mostly wait, so ten to a core
FIRST_REOPEN_SECONDS = 0.2

# By name, since each of these modules imports this one.
_CLASSES: dict[Role, str] = {
    "supervisor": "perdure.actors.supervisor.actor:SupervisorActor",
    "session": "perdure.actors.session.actor:SessionActor",
    "agent": "perdure.actors.agent.actor:AgentActor",
}


class Actor:
    """Serves channels to the service that `_start` returns. Ray restarts it under the same name."""

    def __init__(self, charter: Charter, name: str) -> None:
        # A turn makes thousands of objects and hardly a cycle. By default the collector would go
        # through all of Ray and every session's context several times a second.
        gc.freeze()
        gc.set_threshold(GC_AFTER_ALLOCATIONS)
        self._server = Server(partial(self._start, charter, name))
        # A socket's path must be short. Ray has checked its own, whose name is as long as ours.
        node: Any = ray._private.worker._global_node
        self._path = Path(node.plasma_store_socket_name).with_name(new_id())
        self._listener = shortcut.Listener(self._server, self._path)

    async def _start(self, charter: Charter, name: str) -> object:
        raise NotImplementedError

    async def open(self, channel: str) -> str:
        """Returns where a caller on this machine can take the shortcut."""
        self._server.open(channel)
        return str(self._path)

    async def exchange(self, channel: str, serial: int, requests: bytes) -> bytes:
        return await self._server.exchange(channel, serial, requests)


class RayFleet(Fleet):
    def __init__(self, charter: Charter) -> None:
        self._charter = charter
        self._namespace = charter.namespace
        self._node: Any = "SPREAD"
        if charter.node_id:
            self._node = NodeAffinitySchedulingStrategy(charter.node_id, soft=False)

    def spawn(self, role: Role, name: str) -> None:
        remote: Any = ray.remote(pkgutil.resolve_name(_CLASSES[role]))
        remote.options(
            name=name,
            namespace=self._namespace,
            get_if_exists=True,
            lifetime="detached",
            num_cpus=0,
            max_restarts=-1,
            max_task_retries=0,  # a channel must learn that it broke
            enable_task_events=False,
            scheduling_strategy=self._node,
        ).remote(self._charter, name)

    def run_task(self, wanted: Mapping[str, Any], function: Callable[..., Any], *args: Any) -> Any:
        """Run a function once, in a process that runs nothing else before or after."""
        remote: Any = ray.remote(max_calls=1, max_retries=0)(function)
        options = {"num_cpus": ISOLATED_CALL_CPUS, **wanted}
        # Resources may be on any node. Where no other can join, a lack of them must be an error
        # and not a wait, and Ray makes it one for a task that is tied to a node.
        if not (self._charter.detached and wanted.keys() - {"runtime_env"}):
            options["scheduling_strategy"] = self._node
        return remote.options(**options).remote(*args)

    def handle(self, name: str) -> Any:
        return ray.get_actor(name, namespace=self._namespace)

    def endpoint(self, name: str) -> Endpoint:
        @contextlib.asynccontextmanager
        async def open_channel(channel: str) -> AsyncIterator[Exchange]:
            # If Ray's head has died, this never returns.
            actor = await asyncio.wrap_future(in_daemon_thread(partial(self.handle, name)))
            path = await _open(actor, channel)
            async with contextlib.AsyncExitStack() as exits:
                try:
                    exchange = await exits.enter_async_context(shortcut.connect(path, channel))
                except OSError:
                    exchange = partial(actor.exchange.remote, channel)
                yield exchange

        return open_channel

    def names(self) -> list[str]:
        actors: Any = ray.util.list_named_actors(all_namespaces=True)
        return [actor["name"] for actor in actors if actor["namespace"] == self._namespace]

    def kill(self, name: str) -> None:
        with contextlib.suppress(ValueError):  # it is gone already
            ray.kill(self.handle(name))
        self.forget(name)

    def disband(self) -> None:
        kv._internal_kv_del("", del_by_prefix=True, namespace=self._namespace)
        # The supervisor goes last, since it may be the caller.
        for name in sorted(self.names(), key=lambda name: name == SUPERVISOR):
            self.kill(name)

    def remember(self, name: str, value: object) -> None:
        kv._internal_kv_put(name, pickle.dumps(value), namespace=self._namespace)

    def forget(self, name: str) -> None:
        kv._internal_kv_del(name, namespace=self._namespace)

    def recall(self, name: str) -> Any:
        stored = kv._internal_kv_get(name, namespace=self._namespace)
        return stored and pickle.loads(stored)


async def _open(actor: Any, channel: str) -> str:
    """A call to a process that has just died fails only seconds after its successor is up."""
    patience = FIRST_REOPEN_SECONDS
    while True:
        with contextlib.suppress(TimeoutError):
            return str(await asyncio.wait_for(actor.open.remote(channel), patience))
        patience *= 1.5
