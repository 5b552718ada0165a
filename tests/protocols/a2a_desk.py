"""An agent for A2A clients to talk to."""

import asyncio
from pathlib import Path

from perdure import Agent, ToolContext, tool
from perdure.testing import FunctionModel, ToolCall


def weather(city: str) -> str:
    """Today's weather."""
    return f"Sunny in {city}"


@tool(external=True)
def ask_user(question: str) -> None:
    """Ask the user."""


@tool(approval=True)
def pay(amount: int) -> str:
    """Pay."""
    return f"Paid {amount}"


@tool(idempotent=True)
async def paint(context: ToolContext) -> str:
    """Paint, in a colour that it asks for."""
    return f"Painted {await context.ask('Which colour?')}"


async def opened(gate):
    while not Path(gate).exists():
        await asyncio.sleep(0.01)


async def charge(gate: str) -> str:
    """Charge a card, once the file `gate` exists."""
    Path(f"{gate}.reached").touch()
    await opened(gate)
    return "Charged"


async def script(messages):
    last = messages[-1]
    word, _, rest = last.text.partition(" ")
    calls = {
        "weather": [ToolCall("weather", {"city": rest})],
        "ask": [ToolCall("ask_user", {"question": each}) for each in rest.split("|")],
        "pay": [ToolCall("pay", {"amount": 12})],
        "paint": [ToolCall("paint")],
        "charge": [ToolCall("charge", {"gate": rest})],
    }
    if last.role == "tool":
        yield "Got: "
        yield ", ".join(each.text for each in messages[-2:] if each.role == "tool")
    elif word in calls:
        yield "One moment."
        for call in calls[word]:
            yield call
    elif word == "hold":
        if not (tried := Path(f"{rest}.tried")).exists():
            tried.touch()
            yield "A first attempt"
        await opened(rest)
        yield "Done."
    elif word == "fail":
        yield "So far so good"
        raise ValueError("Out of ink")
    else:
        yield " / ".join(each.text for each in messages if each.role == "user")


desk = Agent(
    "desk",
    model=FunctionModel(script),
    description="Answers at the desk.",
    tools=[weather, ask_user, pay, paint, charge],
)
