"""Workflows around an agent that the tests serve anyway, so that they start few more actors."""

from perdure.teams import Human, MsgHub, ParallelMap, Sequence, Step, Workflow
from tests.teams.cast import echo, using


def desk(agent):
    """Its lead passes the message on to `agent`, and then a person has the last word."""
    draft = Step(using("lead", agent.as_tool()), output_key="draft", remember=True)
    review = Human("Is {request} done?", output_key="verdict", name="review")
    return Workflow("desk", Sequence(draft, review))


def room(agent):
    return MsgHub("room", [echo("ann"), agent])


def fan(agent):
    return Workflow("fan", ParallelMap(agent, over="items"), inputs={"items": list[str]})
