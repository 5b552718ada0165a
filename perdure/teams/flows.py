"""What a planner is."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.options import check_sync
from perdure.actors.agent.planning import PlanError
from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import whole
from perdure.teams.scope import Scope
from perdure.teams.steps import Flow, Step

Part = Flow | Agent | Callable[..., Any]
"""An agent or a function stands for a `Step` that writes no key."""


class Next(NamedTuple):
    """Run these parts at once. When all have finished, the planner is asked again."""

    parts: Sequence[Flow]
    position: Any = None
    """JSON that it then gets back. None stands for the start, so it comes back as True."""
    input: Any = None
    """What the parts start from. By default the last result, or the list of the last results."""


class Done(NamedTuple):
    result: Any = None


class Planner(Flow, ABC):
    """Decides which of its parts run next. It keeps nothing itself: one object serves all sessions.

    Attributes:
        parts: By name. A second of the same name becomes `NAME 2`.
    """

    def __init__(self, *parts: Part, name: str | None = None) -> None:
        check_sync(self.plan, f"{type(self).__name__}'s plan")
        self.name = name or type(self).__name__
        self.parts: dict[str, Flow] = {}
        for flow in map(as_flow, parts):
            twin, numbers = copy.copy(flow), itertools.count(2)
            while twin.name in self.parts:
                twin.name = f"{flow.name} {next(numbers)}"
            self.parts[twin.name] = twin

    @abstractmethod
    def plan(self, scope: Scope, position: Any, results: list[Any]) -> Next | Done:
        """It may write to the scope, and that commits with its decision.

        Args:
            position: None at first, and then what the last `Next` held.
            results: At first the planner's input alone, and then those of the last `Next`'s parts.
        """

    def _steps(self) -> Iterator[Step]:
        for part in self.parts.values():
            yield from part._steps()

    def _part(self, name: str) -> Flow:
        """For a name that a position holds."""
        if name not in self.parts:
            raise changed(f"{self.name} no longer has a part named {name!r}")
        return self.parts[name]

    def _writes(self) -> set[str]:
        return {key for part in self.parts.values() for key in part._writes()}

    def _check(self, known: frozenset[str]) -> frozenset[str]:
        """For parts that may run in any order, and be given any values."""
        return known | self._writes()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {', '.join(self.parts)}>"


def as_flow(part: Part) -> Flow:
    if isinstance(part, Flow):
        return part
    if not (isinstance(part, Agent) or callable(part)) or isinstance(part, type):
        raise ConfigurationError(
            f"{part!r:.60} is no part of a workflow. Pass steps, planners, agents or functions, "
            "each as an argument of its own."
        )
    return Step(part)


def changed(how: str) -> PlanError:
    return PlanError(
        "WORKFLOW_CHANGED",
        f"The workflow was changed during this turn: {how}. Deploy the earlier one and resume, "
        "or send the request again.",
    )


def checked_bound(value: int, what: str, most: int = 1_000_000) -> int:
    return whole(value, what, 1, most)
