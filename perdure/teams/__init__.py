"""Agents that are made of agents. `docs/teams.md` and `docs/workflows.md` are the manual."""

from perdure.teams.engine import Failure, Retry, Substitute
from perdure.teams.flows import Done, Next, Planner
from perdure.teams.goal import Goal
from perdure.teams.graph import Graph, transfer_to
from perdure.teams.hub import MsgHub
from perdure.teams.patterns import Conditional, Loop, Parallel, ParallelMap, Sequence
from perdure.teams.scope import Invocation, Remark, Scope
from perdure.teams.steps import Flow, Human, Step
from perdure.teams.supervisor import Supervisor
from perdure.teams.workflow import Workflow

__all__ = [
    "Conditional",
    "Done",
    "Failure",
    "Flow",
    "Goal",
    "Graph",
    "Human",
    "Invocation",
    "Loop",
    "MsgHub",
    "Next",
    "Parallel",
    "ParallelMap",
    "Planner",
    "Remark",
    "Retry",
    "Scope",
    "Sequence",
    "Step",
    "Substitute",
    "Supervisor",
    "Workflow",
    "transfer_to",
]
