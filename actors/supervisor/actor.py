"""The Ray actor that the supervisor lives in."""

from perdure.actors.cluster.fleet import Actor, RayFleet
from perdure.actors.settings import Charter
from perdure.actors.supervisor.supervisor import Supervisor
from perdure.eventstore.opening import open_store


class SupervisorActor(Actor):
    async def _start(self, charter: Charter, name: str) -> Supervisor:
        store = await open_store(charter.store_url, create=False)
        if charter.detached:
            await store.hold(charter.generation)
        return Supervisor(charter, store, RayFleet(charter))
