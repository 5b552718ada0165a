import pytest

from perdure.actors.errors import InputError
from perdure.actors.session import commands as cmd
from perdure.projections.items import Items
from tests.rules.story import calling, gated, safe


def card(story):
    return next(item for item in Items(story.entries).all() if item.kind == "tool")


def test_a_gated_call_waits_without_being_dispatched():
    story = calling(gated("c1"))
    story.kill_worker()

    assert story.payloads("tool/dispatch") == []
    assert story.pending == [("c1", "confirmation")]
    assert (story.outcome.status, story.outcome.reason) == ("suspended", "PERMISSION_ASKING")


def test_an_approved_call_runs_in_a_new_run_of_the_same_turn():
    story = calling(gated("c1", amount=5))

    assert story.judge("c1", True) == [
        "tool/decision",
        "interaction/resolved",
        "turn/resumed",
        "run/start",
        "tool/dispatch",
    ]
    story.returns("c1", "paid")
    assert story.context[-1] == "c1: paid"


def test_a_denied_call_never_runs_and_the_model_is_told_why():
    story = calling(gated("c1"))
    story.judge("c1", False, "Too much")

    assert story.payloads("tool/dispatch") == []
    assert card(story).status == "denied"
    assert story.context[-1] == (
        "c1: The user denied this call, so it did not run. Their reason: Too much"
    )


@pytest.mark.parametrize(("arguments", "text"), [({"amount": 3}, '{"amount":3}'), ({}, "{}")])
def test_edited_arguments_are_what_runs_and_shows_and_the_model_is_told(arguments, text):
    story = calling(gated("c1", amount=5))
    story.judge("c1", True, arguments=arguments)

    assert story.tools["c1"].call.input == arguments == card(story).tool_calls[0].input
    story.returns("c1", "paid")
    assert story.context[-1] == f"c1: The user changed the arguments to {text}.\npaid"


def test_the_same_arguments_are_no_edit():
    story = calling(gated("c1", amount=5))
    story.judge("c1", True, arguments={"amount": 5})
    story.returns("c1", "paid")

    assert story.context[-1] == "c1: paid"


def test_other_calls_of_the_reply_do_not_wait():
    story = calling(gated("c1"), safe("c2"))

    assert list(story.tools) == ["c2"]
    story.judge("c1", True)
    assert list(story.tools) == ["c1", "c2"]


def test_each_verdict_reaches_its_own_call_and_counts_once():
    story = calling(gated("c1"), gated("c2"), gated("c3"))
    first, second, third = (each.request_id for each in story.state.pending)

    story.judge(third, True)
    with pytest.raises(InputError, match="already settled"):
        story.judge(third, True)
    story.judge(second, False)
    story.judge(first, True)

    assert [each.tool_call_id for each in story.payloads("tool/dispatch")] == ["c3", "c1"]
    assert story.results == {"c2": "denied"}


def test_a_cancelled_approval_cannot_run_its_tool():
    story = calling(gated("c1"))
    story.cancel()

    with pytest.raises(InputError, match="already settled"):
        story.judge("c1", True)
    assert story.context[-1] == "c1: The turn was cancelled before this call started."


def test_an_approval_is_no_leave_to_run_twice():
    story = calling(gated("c1"))
    story.judge("c1", True)
    story.kill_worker()

    assert story.pending == [("c1", "unknown_outcome")]
    with pytest.raises(InputError, match="reconcile it"):
        story.judge("c1", True)


def test_text_is_no_verdict_and_a_verdict_is_no_answer():
    story = calling(gated("c1"), safe("c2"))
    story.asks("c2")

    with pytest.raises(InputError, match="True, False, Approve"):
        story.respond("c1", "yes")
    with pytest.raises(InputError, match="True, False, Approve"):
        story.reconcile("c1", "rerun")
    with pytest.raises(InputError, match="with an answer"):
        story.judge("c2", True)
    story.command(cmd.Respond("c2", "true", cmd.Verdict(True)))
    assert story.results == {"c2": "success"}
