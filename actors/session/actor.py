"""The Ray actor that sessions live in. It runs no user code."""

from perdure.actors.cluster.fleet import Actor, RayFleet
from perdure.actors.router import Router
from perdure.actors.session.host import SessionHost
from perdure.actors.settings import Charter


class SessionActor(Actor):
    async def _start(self, charter: Charter, name: str) -> SessionHost:
        store = await charter.store.open()
        fleet = RayFleet(charter)
        return SessionHost(charter, store, fleet, Router(fleet))
