"""One store, one runtime: a driver starts the store's runtime, joins it, or is refused."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from perdure.actors.agent.parcel import Parcel
from perdure.actors.cluster import connection
from perdure.actors.cluster.connection import Cluster, Embedded
from perdure.actors.driver import Driver
from perdure.actors.settings import ONE_OFF, Charter, Settings
from perdure.eventstore.errors import PerdureError, StoreOwnedError
from perdure.eventstore.events import new_id
from perdure.eventstore.opening import Address
from perdure.eventstore.store import EventStore, Fence, SessionKey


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
                charter = await _claim(store, cluster, terms)
            await store.hold(charter.generation)
            if holder is None:
                await _erase_one_offs(store, [each.name for each in parcels], charter.generation)

        # This imports Ray, which is best left until its head is on the way up.
        from perdure.actors.cluster.fleet import RayFleet

        driver = Driver(store, charter, RayFleet(charter), cluster.embedded)
        exits.push_async_callback(driver.leave)
        await driver.register({each.name: each for each in parcels})
        yield driver


async def hold_alone(store: EventStore, agents: list[str], settings: Settings) -> Charter:
    """Claim a free store for a runtime that has no Ray, and that nobody can join."""
    async with store.ownership_lock():
        if (await store.owner()).alive:
            raise StoreOwnedError(f"A runtime holds the store {store.name}. Close that one first.")
        no_ray = Cluster("none: it is a LocalRuntime", "", None, outlives_drivers=False)
        charter = await _claim(store, no_ray, Terms(settings, None, False, False))
        await store.hold(charter.generation)
        await _erase_one_offs(store, agents, charter.generation)
    return charter


async def _connect(
    store: EventStore, address: str | None, holder: Holder | None, exits: contextlib.AsyncExitStack
) -> Cluster:
    join = holder.embedded if holder and holder.host == socket.gethostname() else None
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


def _refusal(store: EventStore, holder: Holder) -> StoreOwnedError:
    return StoreOwnedError(
        f"The store {store.name} is held by a runtime on another Ray ({holder.cluster}), started "
        f"by process {holder.pid} on {holder.host}. Connect to that Ray, stop that runtime, or "
        "pass take_over=True (--take-over)."
    )


async def _claim(store: EventStore, cluster: Cluster, terms: Terms) -> Charter:
    holder = Holder(
        host=socket.gethostname(),
        pid=os.getpid(),
        cluster=cluster.name,
        embedded=cluster.embedded,
        namespace=f"perdure-{new_id()}",
        node_id=cluster.node_id if store.local or cluster.embedded else None,
        detached=cluster.outlives_drivers and not terms.temporary_store,
        settings=terms.settings,
    )
    return holder.charter(store, await store.claim(holder.model_dump_json()))


async def _erase_one_offs(store: EventStore, agents: list[str], generation: int) -> None:
    """Their callers died with the last runtime, so they must not continue in this one."""
    for agent in agents:
        while page := await store.sessions(agent=agent, after=SessionKey(agent, ONE_OFF), limit=1):
            if not page[0].key.id.startswith(ONE_OFF):
                break
            await store.delete(Fence(page[0].id, page[0].epoch, generation))
