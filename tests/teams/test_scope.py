"""What a scope holds, and what keeping it costs."""

import functools
import json

import pytest

from perdure import Approve, ConfigurationError, InputError, tool
from perdure.teams import (
    Conditional,
    Parallel,
    ParallelMap,
    Retry,
    Scope,
    Sequence,
    Step,
    Workflow,
)
from perdure.teams.changes import applied, between
from perdure.testing import LocalRuntime
from tests.teams.cast import (
    Review,
    agent,
    double,
    echo,
    failure_of,
    invert,
    review,
    writing,
)

A = echo("a")


def test_a_scope_persists_and_is_saved_loaded_and_evicted(tmp_path):
    flow = Sequence(writing(A, "request", "draft"), Step(review, output_key="review"))
    workflow = Workflow("flow", flow, state={"visits": 0})
    with LocalRuntime([workflow], store=tmp_path / "s.db") as runtime:
        runtime.session(workflow, "a_b:c").call("tea")
    with LocalRuntime([workflow], store=tmp_path / "s.db") as runtime:
        scope = runtime.session(workflow, "a_b:c").state(workflow.scope)
        assert scope == {
            "visits": 0,
            "request": "tea",
            "draft": "a(tea)",
            "review": Review(score=1),
        }
        assert [(each.step, each.output) for each in scope.invocations] == [
            ("a", "a(tea)"),
            ("review", {"score": 1}),
        ]
        assert [(e.speaker, e.text) for e in scope.context] == [(None, "tea"), ("a", "a(tea)")]

        loaded = Scope.from_json(scope.to_json(), types=[Review])
        loaded.update(request="coffee", visits=None)
        (copy := runtime.session(workflow, "copy")).emit(workflow.restore(loaded))
        copy.call("milk")

        assert (len(copy.state(workflow.scope).invocations), "visits" in loaded) == (4, False)
        assert copy.delete()
        assert [each.id for each in runtime.sessions(workflow)] == ["a_b:c"]


def test_a_scope_holds_only_json_and_its_own_types():
    text = Scope({"review": Review(score=1)}, types=[Review]).to_json()

    with pytest.raises(InputError, match="holds a Review"):
        Scope.from_json(text)
    with pytest.raises(ConfigurationError, match="add that class"):
        Scope({"review": Review(score=1)})
    with pytest.raises(InputError, match="no JSON form"):
        Scope({"lock": object()})


def test_the_scope_keeps_what_a_failed_turn_did_finish():
    branches = Conditional(
        (lambda scope: not scope["n"], Step(A, output_key="sent")), (len, invert)
    )
    workflow = Workflow("flow", branches, inputs={"n": int})
    with LocalRuntime([workflow]) as runtime:
        failure_of((chat := runtime.session(workflow, "ann")).call, "0")
        chat.call("4")

        scope = chat.state(workflow.scope)
        assert scope == {"n": 4, "sent": "a(0)"}
        assert [each.step for each in scope.invocations] == ["a", "invert"]
        assert [each.text for each in scope.context] == ["0", "a(0)", "4"]


def test_a_step_whose_arguments_a_person_changed_gives_its_own_result():
    step = Step(tool(double.function, approval=True), output_key="doubled")
    workflow = Workflow("flow", step, inputs={"item": int})
    with LocalRuntime([workflow]) as runtime:
        [request] = (chat := runtime.session(workflow, "ann")).call("5").pending
        chat.respond(request.request_id, Approve(arguments={"item": 3})).wait()

        scope = chat.state(workflow.scope)
        assert (scope["doubled"], scope.invocations[0].input) == (6, {"item": 3})


def test_a_maps_log_grows_only_as_its_list_does():
    def pad(item: int):
        return "x" * 2000

    mapping = ParallelMap(pad, over="items", max_concurrency=2)
    workflow = Workflow("flow", mapping, inputs={"items": list})
    with LocalRuntime([workflow]) as runtime:
        sizes = []
        for count in (10, 40):
            (chat := runtime.session(workflow, str(count))).call(json.dumps([0] * count))
            sizes.append(sum(len(str(each.payload)) for each in chat.events()))

    assert sizes[1] < 4.5 * sizes[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [([1], [True, 2]), ({"a": 1, "b": 2}, {"b": 2, "a": 1}), ([[1, 2]], [[1]]), (None, {"a": []})],
)
def test_a_positions_changes_give_it_back_exactly(old, new):
    before = json.dumps(old)
    rebuilt = functools.reduce(lambda held, change: applied(change, held), between(old, new), old)

    assert (json.dumps(old), json.dumps(rebuilt)) == (before, json.dumps(new))


def test_a_fan_out_takes_a_long_message_and_sends_it_again_on_a_retry():
    lengths = []

    def measure(messages):
        lengths.append(len(messages[-1].text))
        return str(1 // (len(lengths) - 1))  # the first call fails

    workflow = Workflow("flow", Parallel(*[agent("m", measure)] * 6), on_error=lambda _: Retry())
    with LocalRuntime([workflow]) as runtime:
        runtime.call(workflow, "x" * 200_000)

    assert lengths == [200_000] * 7
