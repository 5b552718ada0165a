"""What the process that starts a runtime decides for all of its actors."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from perdure.actors.limits import Limits
from perdure.eventstore.opening import Address

Placement = Literal["pooled", "dedicated"]

ONE_OFF = "perdure:one-off:"
"""The start of the id of a session that is not to outlive its caller."""

STOP_NOTE = "stop"
"""It holds the generation of a runtime that is asked to end, until that has drained."""


class Settings(NamedTuple):
    placement: Placement
    pool_size: int
    idle_seconds: float
    grace_seconds: float
    limits: Limits = Limits()
    max_pool_size: int = 0  # up to `pool_size`, the pool does not grow


class Charter(NamedTuple):
    """All that an actor needs to find its runtime, also after Ray has restarted it."""

    namespace: str
    node_id: str | None  # of the one node that can reach the store, unless all can
    store: Address
    generation: int
    detached: bool  # whether the runtime outlives its drivers
    settings: Settings


class Needs(NamedTuple):
    """What an agent asks for."""

    replicas: int = 1
    ray_options: Mapping[str, Any] = {}  # of each replica


Roster = dict[str, list[list[str]]]
"""Each agent's deployments, oldest first, as the actors that run them.

The last takes new work, and the others finish theirs.
"""
