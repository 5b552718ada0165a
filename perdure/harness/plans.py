"""A plan notebook: ten tools, and a hint before each step."""

from typing import Literal

from pydantic import BaseModel

from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.custom import reducer
from perdure.actors.agent.hooks import PreReasoning, hook
from perdure.actors.agent.tools import tool
from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import whole
from perdure.harness import plan_texts
from perdure.harness.notebook import SUBTASKS, Name, Notebook, Plan, PlanSaved, Prose, Subtask
from perdure.projections.messages import INPUT_KIND, Message

__all__ = ["Notebook", "Plan", "PlanSaved", "Plans", "Subtask"]

# A change is only an event, so it is safe to repeat. Side by side, two would start from one state.
_changes = tool(idempotent=True, sequential=True)
_reads = tool(read_only=True)


class NewSubtask(BaseModel):
    name: Name
    description: Prose = ""
    expected_outcome: Prose = ""

    def _made(self) -> Subtask:
        return Subtask(**self.model_dump())


class Plans(Capability):
    """`session.state(plans)` gives the session's `Notebook`.

    Args:
        max_subtasks: Of one plan. At most, and by default, 200.
        need_user_confirm: `create_plan` waits for a person's approval.
    """

    name = "Plans"
    initial_state = Notebook()

    def __init__(self, max_subtasks: int | None = None, need_user_confirm: bool = True) -> None:
        self._most = SUBTASKS if max_subtasks is None else max_subtasks
        whole(self._most, "max_subtasks", 1, SUBTASKS)
        if not isinstance(need_user_confirm, bool):
            raise ConfigurationError("need_user_confirm is True or False.")
        self._confirmed = need_user_confirm
        approval = need_user_confirm and self._question
        super().__init__(
            tools=[tool(_changes(self._create_plan), name="create_plan", approval=approval)]
        )

    @reducer(PlanSaved)
    def _saved(self, notebook: Notebook, event: PlanSaved) -> Notebook:
        return notebook._after(event.plan)

    @hook(PreReasoning)
    async def _plan_hint(self, event: PreReasoning) -> None:
        if "create_plan" in event.tools:  # not while its group is put away
            hint = Message.user(
                plan_texts.hint(self._notebook(event.context).current, self._confirmed)
            )
            event.messages.append(hint.model_copy(update={"metadata": {INPUT_KIND: "hint"}}))

    async def _create_plan(
        self,
        name: Name,
        description: Prose,
        expected_outcome: Prose,
        subtasks: list[NewSubtask],
        context: ToolContext,
    ) -> str:
        """Write a plan for a task of several steps. It replaces the current one.

        Args:
            name: A few words.
            description: The goal and its constraints.
            expected_outcome: How to tell that it has been reached.
            subtasks: The steps, in the order in which they are to be done.
        """
        self._check_count(len(subtasks))
        plan = Plan(
            id=str(self._notebook(context).created + 1),
            name=name,
            description=description,
            expected_outcome=expected_outcome,
            subtasks=tuple(each._made() for each in subtasks),
        )
        return self._switch(context, plan)

    @_changes
    async def update_plan_info(
        self,
        context: ToolContext,
        name: Name | None = None,
        description: Prose | None = None,
        expected_outcome: Prose | None = None,
    ) -> str:
        """Change the current plan's name, description or expected outcome."""
        given = {"name": name, "description": description, "expected_outcome": expected_outcome}
        if not (changes := {key: each for key, each in given.items() if each is not None}):
            raise ValueError("Give a name, a description or an expected_outcome.")
        self._save(context, self._current(context)._with(**changes))
        return f"Changed: {', '.join(changes)}."

    @_changes
    async def revise_current_plan(
        self,
        context: ToolContext,
        subtask_idx: int,
        action: Literal["add", "revise", "delete"],
        subtask: NewSubtask | None = None,
    ) -> str:
        """Add, replace or delete a subtask of the current plan.

        Args:
            subtask_idx: From 0. An added subtask goes before it; the count of subtasks appends.
            subtask: The new one, unless the action is delete.
        """
        plan, at = self._current(context), subtask_idx
        if action != "add" or at != len(plan.subtasks):
            plan._at(at)
        if action == "delete":
            plan = plan._spliced(at, at + 1)
        elif subtask is None:
            raise ValueError(f"To {action} a subtask, give it as `subtask`.")
        elif action == "add":
            self._check_count(len(plan.subtasks) + 1)
            plan = plan._spliced(at, at, subtask._made())
        else:
            state = "in_progress" if plan.subtasks[at].state == "in_progress" else "todo"
            plan = plan._spliced(at, at + 1, subtask._made()._with(state=state))
        self._save(context, plan)
        return plan_texts.outline(plan)

    @_changes
    async def update_subtask_state(
        self,
        context: ToolContext,
        subtask_idx: int,
        state: Literal["todo", "in_progress", "abandoned"],
    ) -> str:
        """Start, abandon or reopen a subtask. To mark it done, use finish_subtask.

        Args:
            subtask_idx: From 0.
        """
        self._save(context, self._current(context)._marked(subtask_idx, state))
        return f"Subtask {subtask_idx} is {state}."

    @_changes
    async def finish_subtask(
        self, context: ToolContext, subtask_idx: int, subtask_outcome: Prose
    ) -> str:
        """Mark a subtask as done, and start the next.

        Args:
            subtask_idx: From 0.
            subtask_outcome: What came of it: the findings themselves, or where they are.
        """
        plan = self._current(context)._marked(subtask_idx, "done", subtask_outcome)
        then = "No subtask is open."
        if (following := plan.next_index) is not None:
            plan = plan._marked(following, "in_progress")
            then = f"Subtask {following}, {plan.subtasks[following].name!r}, is in_progress."
        self._save(context, plan)
        return f"Subtask {subtask_idx} is done. {then}"

    @_reads
    async def view_subtasks(
        self, context: ToolContext, subtask_idx: list[int] | None = None
    ) -> str:
        """The details and outcomes of the current plan's subtasks.

        Args:
            subtask_idx: Which ones, from 0. By default, all.
        """
        plan = self._current(context)
        wanted = dict.fromkeys(subtask_idx or range(len(plan.subtasks)))
        texts = [plan_texts.in_full(f"Subtask {at}", plan._at(at)) for at in wanted]
        return "\n\n".join(texts) or "The plan has no subtasks."

    @_reads
    async def get_subtask_count(self, context: ToolContext) -> str:
        """How many subtasks the current plan has, and in which states."""
        states = [each.state for each in self._current(context).subtasks]
        counts = [f"{state}: {states.count(state)}" for state in dict.fromkeys(states)]
        return ", ".join([f"Subtasks: {len(states)}", *counts])

    @_changes
    async def finish_plan(
        self, context: ToolContext, state: Literal["done", "abandoned"], outcome: Prose
    ) -> str:
        """Close the current plan, and move it to the history.

        Args:
            outcome: What was achieved, or why it is abandoned.
        """
        self._save(context, plan := self._current(context)._with(state=state, outcome=outcome))
        return f"Plan {plan.id} is {state}."

    @_reads
    async def view_historical_plans(self, context: ToolContext) -> str:
        """The plans that were finished or abandoned in this conversation, latest first."""
        history = reversed(self._notebook(context).history)
        texts = [plan_texts.in_full(f"Plan {each.id}", each) for each in history]
        return "\n\n".join(texts) or "There are no earlier plans."

    @_changes
    async def recover_historical_plan(self, context: ToolContext, plan_id: str | int) -> str:
        """Take an earlier plan up again where it was left. It replaces the current one.

        Args:
            plan_id: Its number in view_historical_plans.
        """
        history = {each.id: each for each in self._notebook(context).history}
        if (plan := history.get(str(plan_id))) is None:
            known = ", ".join(history) or "none"
            raise ValueError(f"No earlier plan has the id {plan_id!r:.60}. There are: {known}.")
        return self._switch(context, plan._with(state="in_progress", outcome=""))

    def _question(self, name: str, subtasks: list[NewSubtask]) -> str | bool:
        if not 1 <= len(subtasks) <= self._most:
            return False  # the call is about to fail, so nobody is asked
        rows = [f"{number}. {each.name}" for number, each in enumerate(subtasks, 1)]
        return "\n".join([f"Carry out the plan {name!r}?", *rows])

    def _check_count(self, count: int) -> None:
        if not 1 <= count <= self._most:
            raise ValueError(f"A plan has 1 to {self._most} subtasks, and this would have {count}.")

    def _notebook(self, context: Context) -> Notebook:
        notebook: Notebook = context.state(self)
        return notebook

    def _current(self, context: Context) -> Plan:
        if (plan := self._notebook(context).current) is None:
            raise ValueError(
                "There is no current plan. Use create_plan or recover_historical_plan."
            )
        return plan

    def _switch(self, context: Context, plan: Plan) -> str:
        replaced = ""
        if old := self._notebook(context).current:
            self._save(
                context, old._with(state="abandoned", outcome=f"Replaced by plan {plan.id}.")
            )
            replaced = f" Plan {old.id} is abandoned."
        self._save(context, plan)
        return f"Plan {plan.id}, {plan.name!r}, is now the current plan.{replaced}"

    def _save(self, context: Context, plan: Plan) -> None:
        context.emit(PlanSaved(plan=plan))
        context.show(plan.name, plan_texts.checklist(plan), topic="plan")
