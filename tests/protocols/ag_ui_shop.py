"""An agent for the AG-UI tests. A message such as `stock {"item": "tea"}` calls that tool."""

import asyncio
from collections import Counter

from perdure import (
    Agent,
    ExecutionConfig,
    GenerateOptions,
    ModelError,
    OutcomeUnknown,
    ToolContext,
    tool,
)
from perdure.hooks import PostReasoning, hook
from perdure.protocols.ag_ui import Frontend, StateChanged
from perdure.testing import FunctionModel, ToolCall

PAINT = {
    "name": "paint",
    "description": "Colour the page.",
    "parameters": {"type": "object", "properties": {"colour": {"type": "string"}}},
}


class Shop:
    def __init__(self):
        self.ran = Counter()
        self.reached, self.gate = asyncio.Event(), asyncio.Event()
        self.prompt = []

        @tool
        async def stock(item: str) -> str:
            self.ran["stock"] += 1
            return f"3 of {item}"

        @tool(idempotent=True)
        async def add(item: str, context: ToolContext) -> str:
            state = context.state(Frontend).state
            context.emit(StateChanged(state=state | {"cart": [*state.get("cart", []), item]}))
            return "added"

        @tool(idempotent=True)
        async def size(context: ToolContext) -> str:
            return await context.ask("Which size?", schema={"type": "string"})

        @tool(approval=True)
        async def pay(amount: int) -> str:
            self.ran["pay"] += 1
            return f"paid {amount}"

        @tool(approval=True, approval_timeout=0.05)
        async def bid() -> str:
            return "bid"

        @tool
        async def ship() -> str:
            raise OutcomeUnknown("The reply was lost.")

        @hook(PostReasoning)
        async def censor(event):
            if "secret" in event.reply.text:
                event.reply = event.reply.with_text("Redacted.")

        self.agent = Agent(
            "shop",
            model=FunctionModel(self.script),
            tools=[stock, add, size, pay, bid, ship],
            hooks=[censor],
            capabilities=[Frontend()],
            options=GenerateOptions(execution=ExecutionConfig(initial_backoff=0)),
        )

    async def script(self, messages):
        self.prompt, last = messages, messages[-1]
        self.ran["model"] += 1
        self.ran[last.text] += 1
        if last.role == "tool":
            yield f"Got {last.text}"
        elif "{" in last.text:
            for line in last.text.splitlines():
                yield ToolCall(*line.split(" ", 1))
        elif last.text == "fail":
            raise ModelError("No credit.", status=402)
        elif last.text == "flaky" and self.ran["flaky"] == 1:
            yield "Void"
            yield ToolCall("paint", {})
            await self.gate.wait()
            raise ModelError("Overloaded.", status=503)
        else:
            yield "You said "
            if last.text == "slow":
                self.reached.set()
                await self.gate.wait()
            yield last.text
