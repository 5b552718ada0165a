"""Plans as values: what a session keeps of them, and the order in which subtasks proceed."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, StringConstraints

from perdure.actors.agent.custom import CustomEvent

SUBTASKS = 200
HISTORY = 100

State = Literal["todo", "in_progress", "done", "abandoned"]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Prose = Annotated[str, StringConstraints(max_length=4000)]


class _Task(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    description: str = ""
    expected_outcome: str = ""
    state: State = "todo"
    outcome: str = ""

    @property
    def is_open(self) -> bool:
        return self.state in ("todo", "in_progress")

    def _with(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Subtask(_Task):
    """One step of a plan."""


class Plan(_Task):
    """Only the first open subtask can be in progress."""

    id: str
    subtasks: tuple[Subtask, ...]

    @property
    def next_index(self) -> int | None:
        """Of the first subtask that is neither done nor abandoned."""
        return next((at for at, each in enumerate(self.subtasks) if each.is_open), None)

    def _at(self, index: int) -> Subtask:
        if index not in range(count := len(self.subtasks)):
            raise ValueError(f"There is no subtask {index}. The plan has {count}, counted from 0.")
        return self.subtasks[index]

    def _check_turn(self, index: int) -> None:
        if (first := self.next_index) is not None and first < index:
            raise ValueError(
                f"Subtasks proceed in order. First finish or abandon subtask {first}, "
                f"{self.subtasks[first].name!r}."
            )

    def _spliced(self, start: int, end: int, *new: Subtask) -> Self:
        plan = self._with(subtasks=(*self.subtasks[:start], *new, *self.subtasks[end:]))
        first = plan.next_index
        # One that was added or reopened further up takes the turn.
        subtasks = tuple(
            each._with(state="todo") if each.state == "in_progress" and at != first else each
            for at, each in enumerate(plan.subtasks)
        )
        begun = any(each.state != "todo" for each in subtasks)
        return plan._with(subtasks=subtasks, state="in_progress" if begun else "todo")

    def _marked(self, index: int, state: State, outcome: str = "") -> Self:
        subtask = self._at(index)
        if state in ("in_progress", "done"):
            self._check_turn(index)
        return self._spliced(index, index + 1, subtask._with(state=state, outcome=outcome))


class PlanSaved(CustomEvent):
    """The whole plan, so that replay does not depend on the rules that changed it."""

    type = "plan/saved"
    required = False
    plan: Plan


@dataclass(frozen=True)
class Notebook:
    """A session's plans."""

    current: Plan | None = None
    history: tuple[Plan, ...] = ()
    """The latest that were finished or abandoned, oldest first."""
    created: int = 0

    def __deepcopy__(self, memo: object) -> Self:
        return self  # nothing in it can change, and each step and call would copy it

    def _after(self, plan: Plan) -> "Notebook":
        others = tuple(each for each in self.history if each.id != plan.id)
        created = max(self.created, int(plan.id))
        if plan.is_open:
            return Notebook(plan, others, created)
        return Notebook(None, (*others, plan)[-HISTORY:], created)
