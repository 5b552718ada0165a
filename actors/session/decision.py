"""The scratch pad on which the rules write events."""

from collections.abc import Callable
from typing import NamedTuple

from perdure.actors.effects import Workers
from perdure.eventstore.events import Entry, Payload
from perdure.projections.events import TurnStopped, turn_key
from perdure.projections.state import FINISHED, SessionState, Turn, evolve


class World(NamedTuple):
    """All that the rules know beyond the log. It arrives as data, so a test can choose it."""

    agent: str
    now: int
    new_id: Callable[[], str]
    workers: Workers | None  # None while it is not known which are alive


class Decision:
    """Events, and the state that they lead to. Nothing here is real until it is committed."""

    def __init__(self, state: SessionState, world: World) -> None:
        self.state = state
        self.world = world
        self.entries: list[Entry] = []

    @property
    def turn(self) -> Turn:
        assert self.state.turn is not None
        return self.state.turn

    def emit(self, payload: Payload) -> None:
        """Add an event of the latest turn and run."""
        self.emit_for(self.turn.id, self.turn.run_id, payload)

    def emit_for(self, turn_id: str | None, run_id: str | None, payload: Payload) -> None:
        finishes = isinstance(payload, TurnStopped) and payload.status in FINISHED
        key = turn_key(turn_id) if finishes and turn_id else None
        entry = Entry(self.state.seq + 1, self.world.now, turn_id, run_id, payload, key)
        self.entries.append(entry)
        self.state = evolve(self.state, entry)
