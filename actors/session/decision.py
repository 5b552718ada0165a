"""The scratch pad on which the rules write events."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from perdure.actors.effects import Workers
from perdure.actors.limits import Limits
from perdure.eventstore.events import Entry, Payload
from perdure.projections.events import MediaStored, TurnStopped, media_key, turn_key
from perdure.projections.state import FINISHED, SessionState, Turn, evolve


class World(NamedTuple):
    """All that the rules know beyond the log. It arrives as data, so a test can choose it."""

    agent: str
    now: int
    new_id: Callable[[], str]
    workers: Workers | None
    """With None, nothing is dispatched or given up as lost. So it is while they are unknown."""
    stored_media: Collection[str] = ()  # the keys of those in the input that the log holds already
    limits: Limits = Limits()
    log_id: str = ""


class Decision:
    """Events, and the state that they lead to. Nothing here is real until it is committed."""

    def __init__(self, state: SessionState, world: World) -> None:
        self.state = state
        self.world = world
        self.entries: list[Entry] = []
        self.turns: list[Turn | None] = []  # the latest, as it was before each entry

    @property
    def turn(self) -> Turn:
        assert self.state.turn is not None
        return self.state.turn

    def after(self, seconds: float) -> int:
        return self.world.now + round(seconds * 1000)

    def emit(self, payload: Payload) -> None:
        """Add an event of the latest turn and run."""
        turn = self.turn
        self.emit_for(turn.id, turn.run_id, payload)

    def emit_all(self, payloads: Iterable[Payload]) -> None:
        for payload in payloads:
            self.emit(payload)

    def emit_for(self, turn_id: str | None, run_id: str | None, payload: Payload) -> None:
        key = None
        if isinstance(payload, TurnStopped) and payload.status in FINISHED and turn_id:
            key = turn_key(turn_id)
        elif isinstance(payload, MediaStored):
            key = media_key(payload.id)
            if key in self.world.stored_media or any(key == each.key for each in self.entries):
                return
        entry = Entry(self.state.seq + 1, self.world.now, turn_id, run_id, payload, key)
        self.entries.append(entry)
        self.turns.append(self.state.turn)
        self.state = evolve(self.state, entry)
