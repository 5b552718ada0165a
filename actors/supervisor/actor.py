"""The Ray actor that the supervisor lives in."""

from perdure.actors.cluster.fleet import Actor, RayFleet
from perdure.actors.settings import Charter
from perdure.actors.supervisor.supervisor import Supervisor


class SupervisorActor(Actor):
    async def _start(self, charter: Charter, name: str) -> Supervisor:
        store = await charter.store.open()
        if charter.detached:
            await store.hold(charter.generation)
        return Supervisor(charter, store, RayFleet(charter))
