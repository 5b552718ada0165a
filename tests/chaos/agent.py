"""The agent under test. Its model and tools write down what they were really given and did."""

import asyncio
import json
import os
import random
import secrets
import time
from pathlib import Path

from perdure import Agent, ToolContext, tool
from perdure.actors.agent.delegation import AgentTool
from perdure.projections.family import Delegate
from perdure.testing import FunctionModel, ToolCall
from tests.chaos import journal
from tests.chaos.checker.evidence import query
from tests.chaos.habits import OWN_TOOLS
from tests.chaos.system import AGENT, FOLDER_VARIABLE

WORD_SECONDS = 0.02
CALL_SECONDS = (0.05, 0.4)


def folder():
    return Path(os.environ[FOLDER_VARIABLE])


async def follow_script(messages):
    """The submitted message lists the tools that each reply calls."""
    start = max(at for at, each in enumerate(messages) if each.role == "user" and not each.metadata)
    script = json.loads(messages[start].text)
    outline = [
        [each.role, each.id, [block.id for block in (*each.tool_calls, *each.tool_results)]]
        for each in messages
    ]
    journal.append(folder() / journal.CONTEXTS, session=script["session"], messages=outline)
    attempt = secrets.token_hex(2)  # so that two attempts at a reply cannot pass for one
    for number in range(random.randint(3, 10)):
        yield f" {attempt}.{number}"
        await asyncio.sleep(WORD_SECONDS)
    replies = script["replies"][sum(each.role == "assistant" for each in messages[start:]) :]
    for name in replies[0] if replies else ():
        if name in OWN_TOOLS:
            yield ToolCall(name, {"amount": random.randrange(1000)})
        else:
            # A child's id is not known yet, so the checker finds its session by this message.
            brief = {"session": secrets.token_hex(6), "replies": [[random.choice(OWN_TOOLS)]]}
            yield ToolCall(name, {"message": json.dumps(brief)})


def take_effect(name, amount, context):
    """The log's head places the effect among the commits, which no two clocks could do."""
    [(head,)] = query(
        folder(), "SELECT head FROM perdure_logs WHERE session_id = ?1", context.session_id
    )
    receipt = secrets.token_hex(6)
    journal.append(
        folder() / journal.LEDGER,
        session=context.session_id,
        call=context.call_id,
        tool=name,
        arguments={"amount": amount},
        key=context.idempotency_key,
        head=head,
        pid=os.getpid(),
        receipt=receipt,
    )
    context.progress(receipt)
    return receipt


def charge(amount: int, context: ToolContext):
    """Blocking, and not safe to repeat."""
    receipt = take_effect("charge", amount, context)
    time.sleep(random.uniform(*CALL_SECONDS))
    return receipt


@tool(idempotent=True)
async def lookup(amount: int, context: ToolContext):
    """Safe to repeat."""
    receipt = take_effect("lookup", amount, context)
    await asyncio.sleep(random.uniform(*CALL_SECONDS))
    return receipt


@tool(approval=True)
async def refund(amount: int, context: ToolContext):
    """Needs approval, and is not safe to repeat."""
    receipt = take_effect("refund", amount, context)
    await asyncio.sleep(random.uniform(*CALL_SECONDS))
    return receipt


# Its children are sessions of the same agent, so that every fault of its actor can hit them.
delegate = AgentTool(None, Delegate(agent=AGENT), name="delegate")
teller = Agent(AGENT, model=FunctionModel(follow_script), tools=[charge, lookup, refund, delegate])
