"""Calling a tool as a worker would."""

from types import SimpleNamespace

from perdure import Agent, ToolContext
from perdure.actors.agent.acting import Act
from perdure.actors.agent.custom import Ledger, Reducers
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.jobs import Job
from perdure.actors.agent.line import JobLine
from perdure.actors.effects import RunTool
from perdure.projections.messages import ToolUse
from perdure.projections.state import Dispatch


def define(*tools, model="demo", **settings):
    return Definition(Agent("helper", model=model, tools=tools, **settings), [model])


def context(report=print):
    ledger, line = Ledger(Reducers({}, ()), {}), SimpleNamespace(progress=report)
    return ToolContext("chat", "t1", "alice", None, ledger, "c1", "log:c1", line)


async def act(agent, use, context):
    effect = RunTool(Dispatch(1, "w1"), use, "t1", False, False, stop=False, abandoned=False)
    job = Job(effect, lambda: None)
    return await Act(agent, effect, context, JobLine(job), job).run((), isolate=None)


async def call(function, /, **arguments):
    """How a call of this tool ends."""
    agent = define(function)
    [tool] = agent.agent.tools
    return await act(agent, ToolUse(id="c1", name=tool.name, input=arguments), context())
