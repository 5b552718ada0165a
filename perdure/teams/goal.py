"""The planner that finds its own order."""

from collections import deque
from typing import Any

from perdure.actors.agent.planning import PlanError
from perdure.actors.errors import ConfigurationError
from perdure.teams.flows import Done, Next, Part, Planner
from perdure.teams.scope import Scope
from perdure.teams.steps import Step

SEARCHED_STATES = 100_000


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
        start = present - self._writes()
        useful, paths, frontier = self._useful(), {start: list[str]()}, deque([start])
        while frontier and len(paths) < SEARCHED_STATES:
            if self.output_key in (keys := frontier.popleft()):
                return paths[keys]
            for step in useful:
                if keys.issuperset(step.inputs) and (more := keys | step._writes()) not in paths:
                    paths[more] = [*paths[keys], step.name]
                    frontier.append(more)
        return None

    def _useful(self) -> list[Step]:
        wanted = {self.output_key}
        for _ in self._options:
            wanted |= {
                k for each in self._options if each.output_key in wanted for k in each.inputs
            }
        return [each for each in self._options if each.output_key in wanted]

    def _no_path(self, present: frozenset[str]) -> str:
        keys = ", ".join(sorted(present - self._writes())) or "nothing"
        return (
            f"No order of the steps of {self.name} leads from {keys} to {self.output_key!r} "
            f"(at most {SEARCHED_STATES:,} sets of keys are tried)."
        )

    def _check(self, known: frozenset[str]) -> frozenset[str]:
        if self._path(known) is None:
            raise ConfigurationError(self._no_path(known))
        return super()._check(known)
