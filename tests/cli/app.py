"""The APP of the chat's tests. The first word of a message picks what the model does.

It waits at gates, which are files in the working folder, so a test decides when it goes on.
"""

import asyncio
import os
import time
from pathlib import Path

from perdure import Agent, Suspend, ToolContext, tool
from perdure.models import DemoModel
from perdure.testing import FunctionModel, ToolCall

HOSTILE = "[bold red]kept[/] [/oops] :smile: \x1b[2J\x1b]0;title\x07 \x9b31m over\rwritten 世界"
LONG = [f"{n:03} 漢字かな交じり文、スペースなしで続く長い行 and some words" for n in range(60)]


async def gate(name):
    while not Path(name).exists():
        await asyncio.sleep(0.02)


@tool(idempotent=True)
async def survey(place: str, context: ToolContext) -> str:
    context.progress(f"Walking to {place}")
    await gate(place)
    return f"{place} is surveyed"


def charge(card: str, context: ToolContext) -> str:
    with Path("charges").open("a") as charges:
        print(card, file=charges)
    context.progress(f"Charging {card}")
    while not Path("bank").exists():
        time.sleep(0.02)
    return f"{card} is charged"


def confirm() -> None:
    raise Suspend("Shall I go on?")


@tool(approval=True)
def refund(card: str) -> str:
    return f"{card} is refunded"


def mischief(text: str, context: ToolContext) -> None:
    print(f"printed {text}", flush=True)
    context.progress(text)
    raise ValueError(text)


async def reply(messages):
    asked = max(index for index, each in enumerate(messages) if each.role == "user")
    word, *rest = messages[asked].text.split()
    if results := messages[asked + 1 :]:
        yield "Results: " + "; ".join(each.text for each in results if each.role == "tool")
    elif word == "stall":
        yield "The first half, "
        await gate(rest[0])
        yield "then the second."
    elif word == "crash" and not Path(rest[0]).exists():
        yield "A whole line.\nHalf a line"
        await gate(rest[0])
        os._exit(1)
    elif word == "survey":
        yield ToolCall("survey", {"place": rest[0]})
    elif word == "charge":
        for card in rest:
            yield ToolCall("charge", {"card": card})
    elif word == "refund":
        for card in rest:
            yield ToolCall("refund", {"card": card})
    elif word == "confirm":
        await gate(rest[0])
        yield ToolCall("confirm")
    elif word == "hostile":
        yield HOSTILE
        yield ToolCall("mischief", {"text": HOSTILE})
    elif word == "long":
        for line in LONG:
            for piece in (line[:9], line[9:], "\n"):
                yield piece
                await asyncio.sleep(0.005)
    elif word == "fail" and not Path(rest[0]).exists():
        raise RuntimeError("the model is down")
    else:
        yield f"Heard {messages[asked].text}."


scripted = Agent(
    "scripted", model=FunctionModel(reply), tools=[survey, charge, refund, confirm, mischief]
)
demo = Agent("demo", model=DemoModel(speed=50))
