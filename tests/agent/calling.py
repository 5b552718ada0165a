"""Calling a tool as a worker would."""

from perdure.actors.agent.acting import act
from perdure.actors.agent.agent import Agent
from perdure.actors.agent.definition import Definition
from perdure.actors.agent.signature import ToolContext
from perdure.projections.messages import ToolUse


def define(*tools, model="demo", instructions=""):
    agent = Agent("helper", model=model, instructions=instructions, tools=tools)
    by_name = {each.name: each for each in agent.tools}
    return Definition(agent.name, model, instructions, by_name, agent.max_iterations)


def context(report=print):
    return ToolContext("log:c1", "c1", "t1", "chat", "alice", report)


async def call(function, /, **arguments):
    """How a call of this tool ends."""
    agent = define(function)
    [name] = agent.tools
    return await act(agent, ToolUse(id="c1", name=name, input=arguments), context())
