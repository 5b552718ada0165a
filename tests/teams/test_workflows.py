"""Each pattern, with a crash at each of its commits."""

import json
from collections import Counter

import pytest

from perdure import ConfigurationError, tool
from perdure.teams import (
    Conditional,
    Done,
    Goal,
    Human,
    Loop,
    Next,
    Parallel,
    ParallelMap,
    Planner,
    Retry,
    Scope,
    Sequence,
    Step,
    Substitute,
    Supervisor,
    Workflow,
)
from perdure.testing import LocalRuntime, ToolCall
from tests.teams.cast import (
    Review,
    agent,
    crashing,
    double,
    echo,
    failure_of,
    heard,
    invert,
    review,
    using,
    writing,
)

A, B, C = map(echo, "abc")


@tool(idempotent=True)
def words(request: str):
    return request.split()


class Twice(Planner):
    def plan(self, scope, position, results):
        scope["asked"] = scope.get("asked", 0) + 1
        return Done(results[0]) if position == 2 else Next([self.parts["a"]], (position or 0) + 1)


class Awaiting(Planner):
    async def plan(self, scope, position, results): ...


def greedy(scope: Scope): ...


def choosing(messages):
    text = messages[-1].text
    if text.startswith("Score"):
        return json.dumps({"first": 0.1, "second": 0.9})
    if text.startswith("Sum up"):
        return "a summary"
    choice = ("nobody", {})
    if "b answered" in text:
        choice = ("done", {"response": "All is well"})
    elif "a answered" in text:
        choice = ("b", {"topic": "tea"})
    elif "no agent named" in text:
        choice = ("a", {"request": "look"})
    return ToolCall("generate_response", {"agent_name": choice[0], "arguments": choice[1]})


def supervisor(**options):
    model = agent("unused", choosing).model
    return Supervisor(A, Step(B, prompt="On {topic}"), model=model, **options)


def revising(**options):
    write = Step(A, inputs=["draft"], output_key="draft")
    steps = (write, Step(review, output_key="review"), Step(B, inputs=["draft"]))
    return Loop(
        *steps, until=lambda scope, _: "review" in scope and scope["review"].score > 1, **options
    )


DRAFT = {"inputs": {"draft": str}}
PATTERNS = {
    "pipeline": (Sequence(A, B, A), {}, "a(b(a(1 2)))", "aba"),
    "empty pipeline": (Sequence(), {}, "1 2", ""),
    "fan-out": (Parallel(A, Sequence(B, C)), {}, '["a(1 2)","c(b(1 2))"]', "abc"),
    "fan-out in turn": (Parallel(A, B, concurrent=False), {}, '["a(1 2)","b(1 2)"]', "ab"),
    "loop": (revising(), DRAFT | {"result": "draft"}, "a(a(1 2))", "aab"),
    "conditional": (Conditional((len, A), (lambda _: False, B)), {}, "a(1 2)", "a"),
    "no branch": (Conditional((lambda _: False, B)), {}, "1 2", ""),
    "map": (
        Sequence(
            Step(words, output_key="words"),
            ParallelMap(double, over="words", output_key="doubled", max_concurrency=1),
            ParallelMap(A, over="doubled"),
        ),
        {},
        '["a(2)","a(4)"]',
        "aa",
    ),
    "goal": (
        Goal(
            writing(C, "long way", "x"),
            writing(B, "x", "y"),
            writing(C, "request", "long way"),
            writing(A, "request", "x"),
            output_key="y",
        ),
        {},
        "b(a(1 2))",
        "ab",
    ),
    "supervisor": (supervisor(), {}, "b(On tea)", "ab"),
    "optional": (Sequence(A, Step(B, inputs=["absent"], optional=True)), {}, "a(1 2)", "a"),
    "own planner": (Twice(A), {"result": lambda scope: scope["asked"]}, "3", "aa"),
    "nested": (Sequence(Workflow("inner", Sequence(A, B)), C), {}, "c(b(a(1 2)))", "abc"),
}


@pytest.mark.parametrize(("flow", "options", "text", "runs"), PATTERNS.values(), ids=PATTERNS)
def test_a_crash_at_any_commit_repeats_no_finished_step(flow, options, text, runs):
    workflow = Workflow("flow", flow, **options)
    for runtime in crashing(workflow):
        assert runtime.session(workflow, "ann").call("1 2").text == text

        called = Counter(each.agent for each in runtime.sessions() if each.agent in ("a", "b", "c"))
        assert called == Counter(runs)


@pytest.mark.parametrize(
    ("loop", "text"),
    [(revising(test_at_end=True), "b(a(a(1 2)))"), (Loop(A, max_iterations=2), "a(a(1 2))")],
)
def test_a_loops_options(loop, text):
    with LocalRuntime([workflow := Workflow("flow", loop, **DRAFT)]) as runtime:
        assert runtime.call(workflow, "1 2").text == text


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"result": "summary"}, "All is well"),
        ({"result": "scored", "memory": "both"}, "All is well"),
        ({"memory": "summarization"}, "b(On tea)"),
        ({"max_invocations": 2}, "a(look)"),
    ],
)
def test_a_supervisors_options(options, text):
    with LocalRuntime([workflow := Workflow("flow", supervisor(**options))]) as runtime:
        assert runtime.call(workflow, "Help").text == text


def test_a_human_step_suspends_and_continues_across_any_crash():
    flow = Sequence(Step(A, output_key="draft"), Human("Is {draft} good?", output_key="ok"), B)
    lead = using("lead", Workflow("flow", flow).as_tool())
    for runtime in crashing(lead):
        chat = runtime.session(lead, "ann")
        [request] = chat.call("tea").pending
        assert request.call.input == {"question": "Is a(tea) good?"}

        assert chat.respond(request.request_id, "yes").wait().text == "lead(b(yes))"
        assert heard(runtime, A) == [["tea"]]


def mend(failure):
    failure.scope["n"] = 4
    return Retry()


@pytest.mark.parametrize(("handler", "text"), [(mend, "0.25"), (lambda _: Substitute(9), "9")])
def test_an_error_handler_retries_or_substitutes_across_any_crash(handler, text):
    workflow = Workflow("flow", invert, inputs={"n": int}, on_error=handler)
    for runtime in crashing(workflow):
        assert runtime.session(workflow, "ann").call("0").text == text


def test_retries_are_bounded():
    attempts = []
    again = lambda failure: attempts.append(failure.attempts) or Retry()  # noqa: E731
    workflow = Workflow("flow", invert, inputs={"n": int}, on_error=again, max_retries=2)
    with LocalRuntime([workflow]) as runtime:
        assert failure_of(runtime.call, workflow, "0")[0] == "STEP_FAILED"
    assert attempts == [1, 2, 3]


def test_failures_are_raised_together_and_a_resume_repeats_only_them():
    broken = [True]

    def flaky():
        if broken:
            raise ConnectionError("down")
        return "up"

    workflow = Workflow("flow", Parallel(flaky, A, tool(flaky, name="other")))
    with LocalRuntime([workflow]) as runtime:
        chat = runtime.session(workflow, "ann")
        reason, error = failure_of(chat.call, "x")
        assert (reason, error.count("ConnectionError: down")) == ("STEP_FAILED", 2)
        broken.clear()

        assert chat.resume().wait().text == '["up","a(x)","up"]'
        assert heard(runtime, A) == [["x"]]


def test_inputs_and_the_output_are_typed():
    def add(left: int, right: Review) -> Review:
        return Review(score=left + right.score)

    workflow = Workflow("flow", add, inputs={"left": int, "right": Review}, output=Review)
    with LocalRuntime([workflow]) as runtime:
        outcome = runtime.call(workflow, '{"left": 1, "right": {"score": 2}}')

        assert outcome.output == Review(score=3)
        for wrong in ("hello", '{"left": 1}', '{"left": "x", "right": {"score": 2}}'):
            assert failure_of(runtime.call, workflow, wrong)[0] == "INVALID_INPUT"


def test_a_pipelines_output_type_applies_to_its_last_agent():
    judge = agent("judge", lambda _: ToolCall("generate_response", {"score": 1}))
    pipeline = Workflow("flow", Sequence(A, judge), output=Review)
    unfit = Workflow("unfit", Parallel(A), output=Review)
    with LocalRuntime([pipeline, unfit]) as runtime:
        assert runtime.call(pipeline, "x").output == Review(score=1)

        reason, error = failure_of(runtime.call, unfit, "x")
        assert (reason, "generate_response" in error) == ("INVALID_OUTPUT", False)
    Workflow("lists", Sequence(Step(A, output=list[int]), Step(A, output=list[str])))


def test_one_calls_output_type_reaches_the_last_agent_of_nested_pipelines():
    def judging(messages):
        typed = ToolCall("generate_response", {"value": ["1"]})
        return typed if messages[-1].text == "a(plain)" else "plain"

    judge = agent("judge", judging)
    pipeline = Workflow("flow", Sequence(judge, Workflow("inner", Sequence(A, judge))))
    with LocalRuntime([pipeline]) as runtime:
        assert runtime.session(pipeline, "ann").call("x", output=list[str]).output == ["1"]


def test_one_calls_output_type_is_for_that_call_alone():
    def judging(messages):
        return "Fine" if len(messages) == 1 else ToolCall("generate_response", {"score": 1})

    pipeline = Workflow("flow", Sequence(A, agent("judge", judging)))
    with LocalRuntime([pipeline]) as runtime:
        chat = runtime.session(pipeline, "ann")

        assert chat.call("x", output=Review).output == Review(score=1)
        assert chat.call("x").text == "Fine"


def test_an_agent_is_sent_a_null_item_and_not_the_whole_list():
    workflow = Workflow("flow", ParallelMap(A, over="items"), inputs={"items": list})
    with LocalRuntime([workflow]) as runtime:
        assert runtime.call(workflow, "[1, null]").text == '["a(1)","a(null)"]'


def test_a_goal_joins_many_independent_steps_and_avoids_a_circle():
    keys = [f"part {number}" for number in range(20)]
    parts = [writing(A, "request", key) for key in keys]
    goal = Goal(writing(C, "all", keys[0]), writing(B, keys, "all"), *parts, output_key="all")

    first = goal.plan(Scope({"request": "x"}), None, ["x"])

    assert (first.parts[0].name, len(first.position), first.position[-1]) == ("a", 20, "b")


def test_a_functions_text_is_shown_in_quotes_only_if_it_reads_as_json():
    def same(item: str):
        return item

    texts = ['Say "hi"\nto Zoë', "", "44", '"hi"', "NaN"]
    workflow = Workflow("flow", ParallelMap(same, over="texts"), inputs={"texts": list})
    with LocalRuntime([workflow]) as runtime:
        chat = runtime.session(workflow, "ann")

        assert json.loads(chat.call(json.dumps(texts)).text) == texts
        shown = [each.text for each in chat.snapshot().messages if each.role == "tool"]
        assert shown == [*texts[:2], *map(json.dumps, texts[2:])]


def test_a_functions_text_stays_text_and_too_long_a_result_is_an_error():
    def repeat(n: int):
        return "4" * n

    workflow = Workflow("flow", Step(repeat, output_key="text"), inputs={"n": int})
    with LocalRuntime([workflow]) as runtime:
        (chat := runtime.session(workflow, "ann")).call("2")

        assert chat.state(workflow.scope)["text"] == "44"
        assert "tool_result_chars" in failure_of(chat.call, "200000")[1]


@pytest.mark.parametrize(
    ("define", "problem"),
    [
        (lambda: Workflow("w", Sequence(review, Step(A, output_key="draft"))), "reads 'draft'"),
        (lambda: Workflow("w", Parallel(Step(A, output_key="draft"), review)), "reads 'draft'"),
        (lambda: Workflow("w", Parallel(*[Step(A, output_key="x")] * 2)), "both write 'x'"),
        (lambda: Workflow("w", A, result="x"), "nothing writes"),
        (lambda: Workflow("w", Goal(writing(A, "y", "x"), output_key="x")), "No order"),
        (lambda: Workflow("w", ParallelMap(A, over="x")), "nothing writes"),
        (lambda: Workflow("w", Sequence(A, echo("a"))), "Two different steps"),
        (lambda: Sequence([A, B]), "argument of its own"),
        (lambda: Step(A, prompt="{request.__class__}"), "a brace twice"),
        (lambda: Loop(A, max_iterations=0), "whole number"),
        (Awaiting, "Awaiting's plan"),
        (lambda: Step(greedy), "Name the keys"),
    ],
)
def test_a_wrong_graph_is_refused_when_it_is_defined(define, problem):
    with pytest.raises(ConfigurationError, match=problem):
        define()


def test_a_deploy_continues_or_fails_with_a_named_reason(tmp_path):
    def deployed(*parts):
        return LocalRuntime([Workflow("flow", Sequence(*parts))], store=tmp_path / "s.db")

    with deployed(A, Human("Well?"), B) as runtime:
        [request] = runtime.session("flow", "ann").call("x").pending
    with deployed(A, B) as runtime:
        answered = runtime.session("flow", "ann").respond(request.request_id, "yes")
        assert failure_of(answered.wait)[0] == "WORKFLOW_CHANGED"
    with deployed(B, Human("Well?"), C) as runtime:
        assert runtime.session("flow", "ann").resume().wait().text == "c(yes)"
