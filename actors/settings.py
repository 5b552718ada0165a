"""What the process that starts a runtime decides for all of its actors."""

from typing import Literal, NamedTuple

from perdure.actors.limits import Limits
from perdure.eventstore.opening import Address

Placement = Literal["pooled", "dedicated"]

ONE_OFF = "perdure:one-off:"
"""The start of the id of a session that is not to outlive its caller."""


class Settings(NamedTuple):
    placement: Placement
    pool_size: int
    idle_seconds: float
    grace_seconds: float
    limits: Limits = Limits()


class Charter(NamedTuple):
    """All that an actor needs to find its runtime, also after Ray has restarted it."""

    namespace: str
    node_id: str | None  # of the one node that can reach the store, unless all can
    store: Address
    generation: int
    detached: bool  # whether the runtime outlives its drivers
    settings: Settings


Roster = dict[str, list[str]]
"""The actors of each agent, oldest first. The last takes new work; the others finish theirs."""
