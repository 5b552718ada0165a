"""The planner that finds its own order."""

from collections import deque
from typing import Any

from perdure.actors.agent.planning import PlanError
from perdure.actors.errors import ConfigurationError
from perdure.teams.flows import Done, Next, Part, Planner
from perdure.teams.scope import Scope
from perdure.teams.steps import Step

SEARCHED_SETS = 100_000


class Goal(Planner):
    """Runs the fewest steps that lead to a key, going by their inputs and their output keys.

    What one of its steps writes is made anew in each turn, whatever an earlier one left.
    """

    def __init__(self, *steps: Part, output_key: str, name: str | None = None) -> None:
        super().__init__(*steps, name=name)
        self.output_key = output_key
        self._options = [each for each in self.parts.values() if isinstance(each, Step)]
        if len(self._options) < len(steps) or not all(each.output_key for each in self._options):
            raise ConfigurationError("Each part of a Goal is a Step with an output_key.")

    def plan(self, scope: Scope, position: Any, results: list[Any]) -> Next | Done:
        if position is None and (position := self._path(frozenset(scope))) is None:
            raise PlanError("NO_PATH", self._no_path(frozenset(scope)))
        if not position:
            return Done(scope.get(self.output_key))
        return Next([self._part(position[0])], position[1:])

    def _path(self, present: frozenset[str]) -> list[str] | None:
        """Backwards from the goal, so that only a choice between steps makes the search branch."""
        start = present - self._writes()
        possible = _in_order(self._options, start)
        tries: deque[list[Step]] = deque([[]])
        for _ in range(SEARCHED_SETS):
            if not tries:
                break
            chosen = tries.popleft()
            needed = [self.output_key, *(key for step in chosen for key in step.inputs)]
            had = start | {step.output_key for step in chosen}
            if lacking := [key for key in needed if key not in had]:
                tries += ([*chosen, step] for step in possible if step.output_key == lacking[0])
                continue
            path = _in_order([step for step in self._options if step in chosen], start)
            if len(path) == len(chosen):  # or else some wait for each other
                return [step.name for step in path]
        return None

    def _no_path(self, present: frozenset[str]) -> str:
        keys = ", ".join(sorted(present - self._writes())) or "nothing"
        return (
            f"No order of the steps of {self.name} leads from {keys} to {self.output_key!r} "
            f"(at most {SEARCHED_SETS:,} sets of steps are tried)."
        )

    def _check(self, known: frozenset[str]) -> frozenset[str]:
        if self._path(known) is None:
            raise ConfigurationError(self._no_path(known))
        return super()._check(known)


def _in_order(steps: list[Step], present: frozenset[str]) -> list[Step]:
    """Those that can run, each after what it reads, and otherwise as they were given."""
    left, ordered = list(steps), []
    while step := next((each for each in left if present.issuperset(each.inputs)), None):
        left.remove(step)
        ordered.append(step)
        present |= step._writes()
    return ordered
