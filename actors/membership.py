"""One store, one runtime: a driver starts the store's runtime, joins it, or is refused."""

import asyncio
import contextlib
import logging
import os
import socket
import zlib
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from perdure.actors import notices
from perdure.actors.agent.parcel import Parcel
from perdure.actors.cluster import connection
from perdure.actors.cluster.connection import Cluster, Embedded
from perdure.actors.driver import DRAIN_SLACK_SECONDS, Driver
from perdure.actors.fleet import ROSTER
from perdure.actors.settings import ONE_OFF, STOP_NOTE, Charter, Settings
from perdure.actors.supervisor.supervisor import SCAN_SECONDS
from perdure.actors.telemetry import traces
from perdure.actors.telemetry.monitor import TelemetryConfig
from perdure.eventstore.errors import PerdureError, StoreOwnedError
from perdure.eventstore.events import new_id
from perdure.eventstore.opening import Address
from perdure.eventstore.store import EventStore, Fence, SessionKey
from perdure.projections.descendants import children_of

CLUSTERS_MAX_POOL_SIZE = 16  # its connections fit in the 100 that PostgreSQL allows by default
STOP_POLL_SECONDS = 0.1

logger = logging.getLogger("perdure")


class Holder(BaseModel):
    """What a claim says of its runtime, for whoever opens the store next. It holds no secret."""

    host: str
    pid: int
    cluster: str
    embedded: Embedded | None
    namespace: str
    node_id: str | None
    detached: bool
    settings: Settings

    def charter(self, store: EventStore, generation: int) -> Charter:
        return Charter(
            self.namespace,
            self.node_id,
            Address.of(store),
            generation,
            self.detached,
            self.settings,
        )


class Terms(NamedTuple):
    """What a driver asks for. One that joins gets the settings that are in force."""

    settings: Settings
    address: str | None
    take_over: bool
    temporary_store: bool
    telemetry: TelemetryConfig | None = None
    deploy: bool = True  # whether to replace agents that the runtime has already


@contextlib.asynccontextmanager
async def take_part(
    store: EventStore, parcels: Sequence[Parcel], terms: Terms
) -> AsyncIterator[Driver]:
    """Be a driver of the store's runtime, with these agents registered."""
    async with contextlib.AsyncExitStack() as exits:
        async with store.ownership_lock():
            owner = await store.owner()
            holder = None
            if owner.alive and not terms.take_over:
                holder = Holder.model_validate_json(owner.holder)
            cluster = await _connect(store, terms.address, holder, exits)
            if holder:
                charter = holder.charter(store, owner.generation)
            else:
                if store.local and not cluster.embedded:
                    _check_not_split(store, cluster, terms.take_over)
                charter = await _claim(store, cluster, terms)
            await store.hold(charter.generation)
            if holder is None:
                await _erase_one_offs(store, [each.name for each in parcels], charter.generation)

        # This imports Ray, which is best left until its head is on the way up.
        from perdure.actors.cluster.fleet import RayFleet

        driver = Driver(store, charter, fleet := RayFleet(charter), cluster.embedded)
        exits.push_async_callback(driver.leave)
        if not terms.deploy:
            driver.adopted = {each.name for each in parcels} & set(fleet.recall(ROSTER) or ())
            parcels = [each for each in parcels if each.name not in driver.adopted]
        await driver.register(
            {each.name: each for each in parcels},
            {e.name: e.needs for e in parcels},
            terms.telemetry,
        )
        yield driver


async def hold_alone(
    store: EventStore,
    agents: list[str],
    settings: Settings,
    telemetry: TelemetryConfig | None = None,
) -> Charter:
    """Claim a free store for a runtime that has no Ray, and that nobody can join."""
    async with store.ownership_lock():
        if (await store.owner()).alive:
            raise StoreOwnedError(f"A runtime holds the store {store.name}. Close that one first.")
        no_ray = Cluster("none: it is a LocalRuntime", "", None, outlives_drivers=False)
        charter = await _claim(store, no_ray, Terms(settings, None, False, False, telemetry))
        await store.hold(charter.generation)
        await _erase_one_offs(store, agents, charter.generation)
    return charter


async def stop(store: EventStore) -> bool:
    """End the store's runtime, wherever it is, once its tools have had their grace period.

    False if it had none.
    """
    async with store.ownership_lock():
        if (owner := await store.owner()).alive:
            grace = Holder.model_validate_json(owner.holder).settings.grace_seconds
            await store.write_notes({STOP_NOTE: str(owner.generation)})
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SCAN_SECONDS + grace + DRAIN_SLACK_SECONDS):
                    while await store.notes([STOP_NOTE]):
                        await asyncio.sleep(STOP_POLL_SECONDS)
        # This tells its drivers, and fences one that hangs or whose supervisor is restarting.
        await store.claim("")
        await store.write_notes({STOP_NOTE: None})
    return owner.alive


async def _connect(
    store: EventStore, address: str | None, holder: Holder | None, exits: contextlib.AsyncExitStack
) -> Cluster:
    here = holder is not None and holder.host == socket.gethostname()
    if holder and store.local and not here:
        raise _elsewhere(store, holder.host)
    join = holder.embedded if holder and here else None
    if holder and not join and not connection.is_chosen(address):
        raise _refusal(store, holder)
    connecting = asyncio.ensure_future(asyncio.to_thread(connection.connect, address, join))
    try:
        cluster = await asyncio.shield(connecting)
    except asyncio.CancelledError:
        # The thread cannot be called back, so undo its work once it is done.
        with contextlib.suppress(PerdureError):
            await connecting
            connection.disconnect()
        raise
    exits.callback(connection.disconnect)
    if holder and holder.cluster != cluster.name:
        raise _refusal(store, holder)
    return cluster


def _check_not_split(store: EventStore, cluster: Cluster, take_over: bool) -> None:
    """On two nodes one path is two files, and each would get some of the sessions."""
    nodes, namespaces = connection.survey()
    for namespace in namespaces:
        same_path = namespace.startswith(_namespace_prefix(store))
        if same_path and cluster.node_id not in namespace and not take_over:
            raise _elsewhere(store, "another node of this cluster")
    if nodes > 1:
        logger.warning(
            "The store %s is on this node's disk, so all actors run on this node. "
            "Use PostgreSQL or Redis to spread them over the cluster.",
            store.name,
        )


def _namespace_prefix(store: EventStore) -> str:
    return f"perdure-{zlib.crc32(store.name.encode(errors='replace')):08x}-"


def _elsewhere(store: EventStore, where: str) -> StoreOwnedError:
    return StoreOwnedError(
        f"The store {store.name} has a runtime on {where}, and only one machine can use a store "
        "of this kind. Run this there, or use PostgreSQL or Redis."
    )


def _refusal(store: EventStore, holder: Holder) -> StoreOwnedError:
    return StoreOwnedError(
        f"The store {store.name} is held by a runtime on another Ray ({holder.cluster}), started "
        f"by process {holder.pid} on {holder.host}. Connect to that Ray, stop that runtime, or "
        "pass take_over=True (--take-over)."
    )


async def _claim(store: EventStore, cluster: Cluster, terms: Terms) -> Charter:
    pinned = store.local or cluster.embedded is not None
    most = 0 if pinned else CLUSTERS_MAX_POOL_SIZE
    holder = Holder(
        host=socket.gethostname(),
        pid=os.getpid(),
        cluster=cluster.name,
        embedded=cluster.embedded,
        namespace=f"{_namespace_prefix(store)}{cluster.node_id}-{new_id()}",
        node_id=cluster.node_id if pinned else None,
        detached=cluster.outlives_drivers and not terms.temporary_store,
        settings=terms.settings._replace(max_pool_size=terms.settings.max_pool_size or most),
    )
    if not (terms.telemetry and terms.telemetry.traces):
        await traces.switch_off(store)
    return holder.charter(store, await store.claim(holder.model_dump_json()))


async def _erase_one_offs(store: EventStore, agents: list[str], generation: int) -> None:
    """Their callers died with the last runtime, so they must not continue in this one."""
    for agent in agents:
        while page := await store.sessions(agent=agent, after=SessionKey(agent, ONE_OFF), limit=1):
            if not page[0].key.id.startswith(ONE_OFF):
                break
            for log in (logs := [page[0]]):
                logs += await children_of(store, log)
            # Children first: nothing runs yet, and after a crash here they can still be found.
            for log in reversed(logs):
                await notices.announce(store, log.key, log.id)
                await store.delete(Fence(log.id, log.epoch, generation))
                await traces.forget(store, log.id)
