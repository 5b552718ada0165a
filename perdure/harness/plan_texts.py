"""Plans in words for the model, and as a checklist for people."""

from perdure.harness.notebook import Plan, Subtask
from perdure.projections.extensions import NoteEntry

_NO_PLAN = (
    "There is no current plan. If the request takes several steps, write one with create_plan "
    "before you start. Answer a simple request directly."
)
_CONFIRMED = (
    " The user is asked to approve that call, so do not ask them yourself. If they refuse it, do "
    "not carry the plan out."
)


def hint(plan: Plan | None, confirmed: bool) -> str:
    text = f"{outline(plan)}\n\n{_advice(plan)}" if plan else _NO_PLAN + _CONFIRMED * confirmed
    return f"<system-hint>\n{text}\n</system-hint>"


def outline(plan: Plan) -> str:
    """Enough to go on with after a compaction. It is stored at each step, so details stay out."""
    rows = [f"{at}. [{each.state}] {each.name}" for at, each in enumerate(plan.subtasks)]
    return "\n".join([in_full(f"Plan {plan.id}", plan), *rows])


def in_full(title: str, task: Plan | Subtask) -> str:
    parts = {
        "Description": task.description,
        "Expected outcome": task.expected_outcome,
        "Outcome": task.outcome,
    }
    rows = [f"{label}: {text}" for label, text in parts.items() if text]
    return "\n".join([f"{title} [{task.state}]: {task.name}", *rows])


def checklist(plan: Plan) -> list[NoteEntry]:
    """What a closed plan left open shows as abandoned, or it would seem to be under way."""
    return [
        NoteEntry(
            label=each.name,
            detail=each.outcome or None,
            state="abandoned" if each.is_open and not plan.is_open else each.state,
        )
        for each in plan.subtasks
    ]


def _advice(plan: Plan) -> str:
    if (index := plan.next_index) is None:
        return "No subtask is open. Call finish_plan with the outcome, then tell the user."
    subtask = plan.subtasks[index]
    step = (
        "Work on this subtask, and call finish_subtask with its outcome once it is done."
        if subtask.state == "in_progress"
        else "This subtask is next. Set it to in_progress with update_subtask_state, then do it."
    )
    return (
        f"{in_full(f'Subtask {index}', subtask)}\n\n{step} If the plan no longer fits, use "
        "revise_current_plan. If the user no longer wants it, abandon it with finish_plan."
    )
