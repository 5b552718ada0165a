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
from ray.runtime_env import RuntimeEnv
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from perdure.actors import shortcut
from perdure.actors.channel import Endpoint, Exchange, Server
from perdure.actors.errors import ConfigurationError
from perdure.actors.fleet import SUPERVISOR, Fleet, Role
from perdure.actors.limits import GC_AFTER_ALLOCATIONS
from perdure.actors.settings import Charter
from perdure.actors.telemetry.context import show_log_ids
from perdure.eventstore.events import new_id
from perdure.eventstore.threads import in_daemon_thread

ISOLATED_CALL_CPUS = 0.1  # tools mostly wait, so ten to a core
ACTOR_CPUS = 0.1  # on a cluster, whose autoscaler adds no node for an actor that asks for none
FIRST_REOPEN_SECONDS = 0.2

_RESOURCE_OF = {"num_cpus": "CPU", "num_gpus": "GPU", "memory": "memory"}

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
        show_log_ids()
        self._server = Server(partial(self._start, charter, name))
        # A socket's path must be short. Ray has checked its own, whose name is as long as ours.
        node: Any = ray._private.worker._global_node
        self._path = Path(node.plasma_store_socket_name).with_name(new_id())
        self._listener = shortcut.Listener(self._server, self._path)

    async def _start(self, charter: Charter, name: str) -> object:
        raise NotImplementedError

    async def open(self, channel: str) -> tuple[str, str]:
        """Returns this node, and where a caller on it can take the shortcut."""
        self._server.open(channel)
        return _this_node(), str(self._path)

    async def exchange(self, channel: str, serial: int, requests: bytes) -> bytes:
        return await self._server.exchange(channel, serial, requests)


class RayFleet(Fleet):
    def __init__(self, charter: Charter) -> None:
        self._charter = charter
        self._namespace = charter.namespace
        self._where: Any = "SPREAD"
        if charter.node_id:
            self._where = NodeAffinitySchedulingStrategy(charter.node_id, soft=False)

    def spawn(self, role: Role, name: str, **wanted: Any) -> None:
        if wanted:
            _check_wanted(wanted, self._charter.node_id)
        remote: Any = ray.remote(pkgutil.resolve_name(_CLASSES[role]))
        remote.options(
            name=name,
            namespace=self._namespace,
            get_if_exists=True,
            lifetime="detached",
            max_restarts=-1,
            max_task_retries=0,  # a channel must learn that it broke
            enable_task_events=False,
            scheduling_strategy=self._where,
            **{"num_cpus": 0 if self._charter.node_id else ACTOR_CPUS, **wanted},
        ).remote(self._charter, name)

    def is_down(self, name: str) -> bool:
        try:
            id = self.handle(name)._actor_id.hex()
        except ValueError:
            return True
        # From the head, since what a handle has heard may be out of date.
        head: Any = ray._private.state.state
        return bool(head.actor_table(id).get("State") != "ALIVE")

    def run_task(self, wanted: Mapping[str, Any], function: Callable[..., Any], *args: Any) -> Any:
        """Run a function once, in a process that runs nothing else before or after."""
        remote: Any = ray.remote(max_calls=1, max_retries=0)(function)
        options = {"num_cpus": ISOLATED_CALL_CPUS, **wanted}
        # Resources may be on any node. Where no other can join, a lack of them must be an error
        # and not a wait, and Ray makes it one for a task that is tied to a node.
        if not (self._charter.detached and wanted.keys() - {"runtime_env"}):
            options["scheduling_strategy"] = self._where
        return remote.options(**options).remote(*args)

    def handle(self, name: str) -> Any:
        return ray.get_actor(name, namespace=self._namespace)

    def endpoint(self, name: str) -> Endpoint:
        @contextlib.asynccontextmanager
        async def open_channel(channel: str) -> AsyncIterator[Exchange]:
            # If Ray's head has died, this never returns.
            actor = await asyncio.wrap_future(in_daemon_thread(partial(self.handle, name)))
            node, path = await _open(actor, channel)
            exchange: Exchange = partial(actor.exchange.remote, channel)
            async with contextlib.AsyncExitStack() as exits:
                # Another node's socket may be within reach, but would not break when Ray gives
                # that node up.
                if node == _this_node():
                    with contextlib.suppress(OSError):
                        exchange = await exits.enter_async_context(shortcut.connect(path, channel))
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


def _this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def _check_wanted(wanted: Mapping[str, Any], node_id: str | None) -> None:
    try:
        ray.remote(**wanted)(Actor)
        RuntimeEnv(**wanted.get("runtime_env", {}))
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"Ray refuses what an agent asks for: {error}") from None
    if node_id is None:
        return  # a node that has it may yet join
    head: Any = ray._private.state.state
    has = head.total_resources_per_node()[node_id]
    amounts = {name: wanted.get(option) for option, name in _RESOURCE_OF.items()}
    for name, amount in (amounts | dict(wanted.get("resources") or {})).items():
        if amount and amount > has.get(name, 0):
            raise ConfigurationError(
                f"An agent asks for {amount} {name}, and this node has {has.get(name, 0):g}. Ask "
                "for less, or use a cluster with a store that all nodes reach, such as PostgreSQL."
            )


async def _open(actor: Any, channel: str) -> Any:
    """A call to a process that has just died fails only seconds after its successor is up."""
    patience = FIRST_REOPEN_SECONDS
    while True:
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(actor.open.remote(channel), patience)
        patience *= 1.5
