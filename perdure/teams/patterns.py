"""The planners whose order is written down."""

import copy
from collections.abc import Callable
from typing import Any

from perdure.actors import limits
from perdure.actors.agent.options import check_sync
from perdure.actors.agent.planning import PlanError
from perdure.actors.errors import ConfigurationError
from perdure.teams.flows import Done, Next, Part, Planner, checked_bound
from perdure.teams.scope import Scope
from perdure.teams.steps import Flow, Step


class Sequence(Planner):
    """Its parts in order. Its result is the last one's, or with none its input."""

    def plan(self, scope: Scope, position: Any, results: list[Any]) -> Next | Done:
        name = self._after(position)
        return Done(results[0]) if name is None else Next([self.parts[name]], name)

    def _after(self, name: str | None) -> str | None:
        """By name, so that a deploy may add and remove other parts."""
        names = [None, *self.parts, None]
        return names[names.index(name) + 1]

    def _check(self, known: frozenset[str]) -> frozenset[str]:
        for part in self.parts.values():
            known = part._check(known)
        return known

    def _answering(self, output: Any) -> Flow:
        typed = copy.copy(self)
        typed.parts = dict(self.parts)
        for name in list(self.parts)[-1:]:
            typed.parts[name] = self.parts[name]._answering(output)
        return typed


class Loop(Sequence):
    """Its parts in order, again and again.

    Args:
        until: Given the scope and the round, from 1. It is asked after each part.
        test_at_end: Ask it only after each round.
        max_iterations: After so many rounds it ends all the same.
    """

    def __init__(
        self,
        *parts: Part,
        until: Callable[[Scope, int], object] | None = None,
        max_iterations: int = 10,
        test_at_end: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(*parts, name=name)
        if not parts:
            raise ConfigurationError("A loop needs at least one part.")
        self._until = None if until is None else _predicate(until, "A loop's until")
        self._rounds = checked_bound(max_iterations, "max_iterations")
        self._test_at_end = test_at_end

    def plan(self, scope: Scope, position: Any, results: list[Any]) -> Next | Done:
        iteration, last = position or (1, None)
        name = self._after(last)
        asks = last is not None and (name is None or not self._test_at_end)
        if asks and self._until and self._until(scope, iteration):
            return Done(results[0])
        if name is None:
            if iteration >= self._rounds:
                return Done(results[0])
            iteration, name = iteration + 1, next(iter(self.parts))
        return Next([self.parts[name]], [iteration, name])

    def _answering(self, output: Any) -> Flow:
        return self  # it may end at any part, and its last part's reply feeds its first


class Parallel(Planner):
    """Its parts at once, each with the same input. Its result lists theirs, in their order.

    Args:
        concurrent: With False, one after another.
    """

    def __init__(self, *parts: Part, concurrent: bool = True, name: str | None = None) -> None:
        super().__init__(*parts, name=name)
        self._concurrent = concurrent

    def plan(self, scope: Scope, position: Any, results: list[Any]) -> Next | Done:
        if position is None:
            position = {"input": results[0], "left": self._chosen(scope), "results": []}
        else:
            position["results"] += results
        if not position["left"]:
            return Done(position["results"])
        count = len(position["left"]) if self._concurrent else 1
        now, position["left"] = position["left"][:count], position["left"][count:]
        parts = [self._part(name) for name in now]
        return Next(parts, position, position["input"])

    def _chosen(self, scope: Scope) -> list[str]:
        return list(self.parts)

    def _check(self, known: frozenset[str]) -> frozenset[str]:
        writers: dict[str, str] = {}
        for name, part in self.parts.items():
            for key in part._writes():
                if writers.setdefault(key, name) != name:
                    raise ConfigurationError(
                        f"{writers[key]!r} and {name!r} run side by side, and both write {key!r}. "
                        "Give each an output_key of its own."
                    )
        return known.union(*(part._check(known) for part in self.parts.values()))


class Conditional(Parallel):
    """Of its pairs of a condition and a part, all whose condition holds. It may be none."""

    def __init__(
        self, *branches: tuple[Callable[[Scope], object], Part], name: str | None = None
    ) -> None:
        if not all(isinstance(each, tuple) and len(each) == 2 for each in branches):
            raise ConfigurationError("Write Conditional((condition, part), (condition, part)).")
        super().__init__(*(part for _, part in branches), name=name)
        conditions = [_predicate(condition, "A condition") for condition, _ in branches]
        self._conditions = dict(zip(self.parts, conditions, strict=True))

    def plan(self, scope: Scope, position: Any, results: list[Any]) -> Next | Done:
        """With one branch the result is that one's, and with none the input."""
        decided = super().plan(scope, position, results)
        if isinstance(decided, Done) and len(decided.result) < 2:
            return Done((decided.result or results)[0])
        return decided

    def _chosen(self, scope: Scope) -> list[str]:
        return [name for name, holds in self._conditions.items() if holds(scope)]

    def _check(self, known: frozenset[str]) -> frozenset[str]:
        return known.union(*(part._check(known) for part in self.parts.values()))


class ParallelMap(Planner):
    """One step for each item of a list. Its result lists theirs, in the items' order.

    Args:
        over: The key of the list.
        item: The name under which the step reads its item. An agent without inputs is sent it.
        max_concurrency: It takes so many items at a time.
    """

    def __init__(
        self,
        step: Part,
        *,
        over: str,
        item: str = "item",
        output_key: str | None = None,
        max_concurrency: int = limits.CALLS_PER_REPLY,
        name: str | None = None,
    ) -> None:
        super().__init__(step, name=name)
        [part] = self.parts.values()
        if not isinstance(part, Step) or part.output_key:
            raise ConfigurationError(
                "A ParallelMap takes one step without an output_key, which every item would "
                "overwrite. Give that to the map, and make several steps a Workflow of their own."
            )
        self._step, self._over, self._item, self.output_key = part, over, item, output_key
        self._width = checked_bound(max_concurrency, "max_concurrency", limits.CALLS_PER_REPLY)

    def plan(self, scope: Scope, position: Any, results: list[Any]) -> Next | Done:
        done = [] if position is None else position + results
        if not isinstance(items := scope.get(self._over), list):
            found = "nothing" if items is None else f"a {type(items).__name__}"
            raise PlanError(
                "STEP_FAILED", f"{self.name} needs a list as {self._over!r}, not {found}."
            )
        if batch := items[len(done) : len(done) + self._width]:
            return Next([self._on(each) for each in batch], done)
        if self.output_key:
            scope[self.output_key] = done
        return Done(done)

    def _on(self, item: Any) -> Step:
        named = {self._item: item} if self._item in (*self._step.inputs, *self._step._wants) else {}
        # To `given`, None means that there is no message.
        return self._step.given("null" if item is None else item, **named)

    def _writes(self) -> set[str]:
        return {self.output_key} if self.output_key else set()

    def _check(self, known: frozenset[str]) -> frozenset[str]:
        if self._over not in known:
            raise ConfigurationError(f"{self.name} maps over {self._over!r}, which nothing writes.")
        self._step._check(known | {self._item})
        return known | self._writes()


def _predicate(function: Callable[..., object], what: str) -> Callable[..., object]:
    if not callable(function):
        raise ConfigurationError(f"{what} is a function of the scope, not {function!r:.60}.")
    check_sync(function, what)
    return function
