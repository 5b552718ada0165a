"""Plans proceed in order, wait for approval, and lose nothing in a crash."""

import pytest

from perdure import Agent, Approve, ConfigurationError, Deny, ToolGroup
from perdure.harness.notebook import HISTORY, Notebook, Plan
from perdure.harness.plans import Plans
from perdure.testing import FunctionModel, LocalRuntime, ToolCall
from tests.teams.cast import crashing


def trip(*subtasks, name="Trip"):
    steps = [{"name": each, "description": f"About {each}"} for each in subtasks]
    return {"name": name, "description": "Oslo", "expected_outcome": "Booked", "subtasks": steps}


def create(*subtasks, **more):
    return ToolCall("create_plan", trip(*subtasks, **more))


def mark(index, state):
    return ToolCall("update_subtask_state", {"subtask_idx": index, "state": state})


def finish(index):
    return ToolCall("finish_subtask", {"subtask_idx": index, "subtask_outcome": f"Did {index}"})


def revise(index, action, name=None):
    subtask = name and {"name": name}
    arguments = {"subtask_idx": index, "action": action, "subtask": subtask}
    return ToolCall("revise_current_plan", arguments)


def close(state):
    return ToolCall("finish_plan", {"state": state, "outcome": "Over"})


class Planner:
    """Its model makes the given calls in one reply, and then says what they gave."""

    def __init__(self, capability):
        self.agent = Agent("planner", model=FunctionModel(self.reply), capabilities=[capability])

    async def reply(self, messages):
        self.hints = [each.text for each in messages if each.text.startswith("<system-hint>")]
        said = messages[: len(messages) - len(self.hints)]
        if said[-1].role == "user" and self.calls:
            for call in self.calls:
                yield call
        else:
            yield "\n".join(each.text for each in said[-len(self.calls) :])

    def join(self, runtime):
        self.chat = runtime.session(self.agent, "chat")

    def do(self, *calls):
        self.calls = calls
        return self.chat.call("Go")

    def shown(self):
        notes = [each.note for each in self.chat.snapshot().items if each.note]
        assert {each.topic for each in notes} <= {"plan"}
        return [" ".join(f"{row.label}:{row.state}" for row in each.entries) for each in notes]


@pytest.fixture
def planner(request):
    planner = Planner(getattr(request, "param", None) or Plans(4, need_user_confirm=False))
    with LocalRuntime([planner.agent]) as runtime:
        planner.join(runtime)
        yield planner


def test_subtasks_proceed_in_order_and_each_step_has_one_hint(planner):
    assert "no current plan" in planner.do(finish(0)).text
    assert "create_plan" in planner.hints[0]
    assert "First finish or abandon subtask 0" in planner.do(create("a", "b", "c"), finish(1)).text
    assert "Set it to in_progress" in planner.hints[0]
    assert "in order" in planner.do(mark(0, "in_progress"), mark(2, "in_progress")).text
    assert "no subtask -1" in planner.do(mark(-1, "todo")).text

    planner.do(mark(1, "abandoned"), finish(0))
    [hint] = planner.hints
    assert "0. [done] a\n1. [abandoned] b\n2. [in_progress] c\n" in hint
    assert "About c" in hint
    planner.do(finish(2))
    assert "Call finish_plan" in planner.hints[0]
    assert planner.shown() == [
        "a:todo b:todo c:todo",
        "a:in_progress b:todo c:todo",
        "a:in_progress b:abandoned c:todo",
        "a:done b:abandoned c:in_progress",
        "a:done b:abandoned c:done",
    ]
    assert not any("system-hint" in each.text for each in planner.chat.snapshot().messages)


def test_a_plan_is_revised_and_read(planner):
    planner.do(create("a", "b"), finish(0), revise(1, "revise", "B"), revise(2, "add", "c"))
    assert planner.shown()[-1] == "a:done B:in_progress c:todo"
    assert "1 to 4 subtasks" in planner.do(revise(1, "add", "x"), revise(0, "add", "y")).text
    assert planner.shown()[-1] == "a:done x:todo B:todo c:todo"
    assert "give it as `subtask`" in planner.do(revise(0, "revise")).text
    assert "no subtask 4" in planner.do(revise(4, "delete")).text

    said = planner.do(
        revise(3, "delete"),
        ToolCall("update_plan_info", {"name": "Tour"}),
        ToolCall("get_subtask_count"),
        ToolCall("view_subtasks", {"subtask_idx": [0]}),
    )
    assert said.text.endswith(
        "Subtasks: 3, done: 1, todo: 2\nSubtask 0 [done]: a\nDescription: About a\nOutcome: Did 0"
    )
    assert planner.chat.state(Plans()).current.name == "Tour"


def test_a_replaced_plan_is_kept_and_can_be_taken_up_again(planner):
    planner.do(create("a", "b"), finish(0), create("c", name="Other"), finish(0), close("done"))
    assert planner.shown()[2] == "a:done b:abandoned"
    history = planner.do(ToolCall("view_historical_plans")).text
    assert history.startswith("Plan 2 [done]: Other")
    assert "Plan 1 [abandoned]: Trip" in history

    said = planner.do(*(ToolCall("recover_historical_plan", {"plan_id": id}) for id in ("9", 1)))
    assert "There are: 1, 2." in said.text
    assert planner.shown()[-1] == "a:done b:in_progress"
    notebook = planner.chat.state(Plans())
    assert (notebook.current.id, [each.id for each in notebook.history]) == ("1", ["2"])


def test_history_is_bounded():
    notebook = Notebook()
    for number in range(1, HISTORY + 2):
        notebook = notebook._after(Plan(id=str(number), name="a", subtasks=(), state="done"))

    assert (len(notebook.history), notebook.history[0].id) == (HISTORY, "2")


@pytest.mark.parametrize("planner", [Plans(max_subtasks=2)], indirect=True)
def test_no_plan_exists_until_a_person_approves_it(planner):
    assert len(planner.agent.tools) == 10
    assert "1 to 2 subtasks" in planner.do(create("a", "b", "c")).text

    [request] = planner.do(create("a", "b"), finish(0)).pending
    assert request.kind == "confirmation"
    assert request.reason == "Carry out the plan 'Trip'?\n1. a\n2. b"
    assert "Too dear" in planner.chat.respond(request.request_id, Deny("Too dear")).wait().text
    assert (planner.chat.state(Plans()), planner.shown()) == (Notebook(), [])

    [request] = planner.do(create("a", "b")).pending
    planner.chat.respond(request.request_id, Approve(arguments=trip("b"))).wait()
    assert planner.shown() == ["b:todo"]


@pytest.mark.parametrize("planner", [ToolGroup("g", "G", capabilities=[Plans()])], indirect=True)
def test_there_is_no_hint_without_the_tools(planner):
    planner.do()

    assert planner.hints == []


def test_a_crash_at_any_commit_loses_and_repeats_nothing():
    planner = Planner(Plans())
    for runtime in crashing(planner.agent):
        planner.join(runtime)
        [request] = planner.do(create("a"), revise(1, "add", "b"), finish(0)).pending
        assert planner.chat.respond(request.request_id, True).wait().status == "completed"

        assert planner.shown() == ["a:todo", "a:todo b:todo", "a:done b:in_progress"]
        [hint] = planner.hints
        assert "Plan 1 [in_progress]" in hint
        assert "0. [done] a\n1. [in_progress] b\n\n" in hint


@pytest.mark.parametrize("options", [{"max_subtasks": 0}, {"need_user_confirm": "no"}])
def test_wrong_options_are_named(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Plans(**options)
