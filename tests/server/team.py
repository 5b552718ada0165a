"""Workflows around an agent that the tests serve anyway, so that they start few more actors."""

from perdure.teams import Human, ParallelMap, Sequence, Step, Workflow
from tests.teams.cast import using


def desk(agent):
    """Its lead passes the message on to `agent`, and then a person has the last word."""
    draft = Step(using("lead", agent.as_tool()), output_key="draft", remember=True)
    review = Human("Is {request} done?", output_key="verdict", name="review")
    return Workflow("desk", Sequence(draft, review))


def fan(agent):
    return Workflow("fan", ParallelMap(agent, over="items"), inputs={"items": list[str]})
