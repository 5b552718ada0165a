"""The agent under test. Its model and tools do as the seed says, and tell the checker."""

import asyncio
import contextlib
import contextvars
import math
import re
from functools import partial

from perdure import (
    Agent,
    ExecutionConfig,
    GenerateOptions,
    ModelError,
    Permissions,
    ToolContext,
    tool,
)
from perdure.actors.agent.delegation import AgentTool
from perdure.harness import Compaction
from perdure.hooks import PostActing, PreCall, hook
from perdure.projections.family import Delegate
from perdure.projections.messages import Usage
from perdure.teams import Graph, Human, Loop, MsgHub, Parallel, Sequence, Workflow, transfer_to
from perdure.testing import FunctionModel, ToolCall
from perdure.testing.processes import CURRENT

HISTORY = contextvars.ContextVar("history")
QUICK = ExecutionConfig(timeout=2, max_attempts=2, initial_backoff=0.1)


async def model(messages, helpers=(), most=math.inf):
    history = HISTORY.get()
    random = history.random
    history.checker.model_called(messages)
    history.crash_point("before a reply")
    if len(messages) > most:
        raise ModelError("context length exceeded", status=400)
    for _ in range(random.randrange(3)):
        yield f"word{random.randrange(1000)} "
        await asyncio.sleep(random.random() * 0.03)
        history.crash_point("within a reply")
    if history.faults.strike("model error"):
        raise ModelError("overloaded", transient=random.random() < 0.8)
    if history.has_children:
        yield Usage(input_tokens=random.randrange(1, 1000))
    if helpers and random.random() < (0.8 if messages[-1].role == "user" else 0.15):
        for name in random.choices([*helpers, *helpers, "pay"], k=random.choice([1, 1, 2])):
            yield ToolCall(name, brief(history, name, messages))
    elif random.random() < (0.8 if messages[-1].role == "user" else 0.15):
        for each in random.choices(TOOLS, [4, 3, 2, 2, 1, 1], k=random.choice([1, 1, 2])):
            yield ToolCall(each.name)
    else:
        yield "Done"


async def speaking(messages, transfer):
    """It says nothing twice, and mostly has no use for a tool, so that a team's turn can end."""
    history = HISTORY.get()
    history.checker.model_called(messages)
    await asyncio.sleep(history.random.random() * 0.03)
    history.crash_point("within a reply")
    if history.faults.strike("model error"):
        raise ModelError("overloaded", transient=history.random.random() < 0.5)
    yield Usage(input_tokens=history.random.randrange(1, 1000))
    if (chance := history.random.random()) < 0.2:
        yield ToolCall(history.random.choice(TOOLS).name)
    elif transfer and chance < 0.6:
        yield ToolCall(f"transfer_to_{transfer}", {"reason": history.checker.new_message()})
    else:
        yield history.checker.new_message()


async def summing_up(_):
    await asyncio.sleep(HISTORY.get().random.random() * 0.05)
    HISTORY.get().crash_point("within a reply")
    yield "So far"


def brief(history, name, messages):
    if name == "pay":
        return {}
    arguments = {"message": history.checker.new_message()}
    handles = re.findall(r"session_id: (\S+)", " ".join(each.text for each in messages))
    if name != "ask_desk" and history.random.random() < (0.6 if handles else 0.05):
        arguments["session_id"] = history.random.choice(handles or ["unheard-of"])
    return arguments


async def work(context):
    history = HISTORY.get()
    history.crash_point("before an effect")
    receipt = history.checker.tool_ran(context.idempotency_key)
    history.crash_point("after an effect")
    if history.random.random() < 0.2:
        context.progress("busy")
    await asyncio.sleep(history.random.random() * history.random.choice([0.02, 0.1, 0.1, 3]))
    if history.faults.strike("tool error"):
        raise ConnectionError("the bank hung up")
    return receipt


@tool
async def pay(context: ToolContext):
    return await work(context)


@tool(idempotent=True)
async def look(context: ToolContext):
    return await work(context)


@tool(approval=True)
async def refund(context: ToolContext):
    return await work(context)


@tool
async def block(context: ToolContext):
    """As a thread does, it ends only by itself or with its process."""
    task = asyncio.create_task(work(context))
    while not task.done() and CURRENT.get().alive:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    return await task


@tool
async def confirm(context: ToolContext):
    receipt = await work(context)
    await context.ask("Really?")
    return receipt


@tool(external=True)
async def outside():
    raise AssertionError("an external tool's body never runs")


@hook(PreCall)
async def screen(event: PreCall):
    HISTORY.get().checker.hook_saw(event.messages)
    event.messages[:] = [each.with_text(f"{each.text}, screened") for each in event.messages]


@hook(PostActing)
async def linger(event: PostActing):
    await asyncio.sleep(0.01)


TOOLS = [pay, look, refund, block, confirm, outside]


def agent(name, hooks=(), helpers=(), most=math.inf):
    """A context of more than `most` messages overflows, and is compacted."""
    compaction = Compaction(keep_messages=2, model=FunctionModel(summing_up))
    return Agent(
        name,
        model=FunctionModel(partial(model, helpers=[each.name for each in helpers], most=most)),
        capabilities=[compaction] * (most < math.inf),
        tools=[*TOOLS, *helpers],
        hooks=hooks,
        permissions=Permissions(approval_timeout=1.5),
        options=GenerateOptions(execution=QUICK),
        tool_execution=QUICK,
        max_iterations=2,
    )


def speaker(name, transfer=None):
    return Agent(
        name,
        model=FunctionModel(partial(speaking, transfer=transfer)),
        capabilities=[transfer_to(transfer)] if transfer else [],
        tools=TOOLS,
        permissions=Permissions(approval_timeout=1.5),
        options=GenerateOptions(execution=QUICK),
        tool_execution=QUICK,
    )


AGENTS = [agent("clerk", hooks) for hooks in ([], [], [screen, linger])]
AGENTS.append(agent("clerk", [screen], most=5))
RUNNER = agent("runner")
DEPUTY = agent("deputy", helpers=[RUNNER.as_tool()])
DESK = AgentTool(RUNNER, Delegate(agent="runner", member="desk"), name="ask_desk")
FAMILY = [agent("clerk", helpers=[DEPUTY.as_tool(), DESK]), DEPUTY, RUNNER]

ANN, BOB = speaker("ann"), speaker("bob")
FLOW = Sequence(ANN, Parallel(BOB, pay), Loop(look, max_iterations=2), Human("Well?"))
STEPS = {"run_ann": 1, "run_bob": 1, "pay": 1, "look": 2, "ask_person": 1}
TEAMS = {
    "workflow": Workflow("clerk", FLOW, tool_execution=QUICK),
    "hub": MsgHub("clerk", [ANN, BOB]),
    "graph": Workflow("clerk", Graph(speaker("ann", "bob"), speaker("bob", "ann"), max_hops=3)),
}
