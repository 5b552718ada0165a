"""An offline, deterministic model for trying things out. It needs no key."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence

from perdure.actors.agent.context import ToolContext
from perdure.actors.agent.model import ModelRequest, ToolCallChunk
from perdure.actors.agent.tools import tool
from perdure.actors.text import excerpt
from perdure.projections.messages import RETRIEVED, Message, Usage

NO_REPLY = "NO_REPLY"
CHAR_SECONDS = 0.012
SLOW_CHAR_SECONDS = 0.1
ARGUMENT_CHARS = 3
ARGUMENT_SECONDS = 0.2
PROGRESS_STEPS = 4
PROGRESS_SECONDS = 2.0
QUOTED_CHARS = 200

_Call = tuple[str, dict[str, str | int]]


class DemoModel:
    """Reports what it remembers.

    `/slow` works through three tools, `/ask` asks a question, and `/pay` wants a pretend payment
    approved. An agent with this model is given those tools.

    Args:
        speed: How many times faster than its usual, watchable pace it runs.
    """

    full_name = "demo"

    def __init__(self, speed: float = 1.0) -> None:
        self._speed = speed
        self.tools = (
            tool(self._demo_lookup, name="demo_lookup", read_only=True),
            tool(self._demo_verify, name="demo_verify", read_only=True),
            tool(self._ask_user, name="ask_user", external=True),
            tool(self._demo_payment, name="demo_payment", approval=True),
        )

    async def stream(self, request: ModelRequest) -> AsyncIterator[str | ToolCallChunk | Usage]:
        if (first := request.messages[0]).role == "system" and f"answer {NO_REPLY}" in first.text:
            yield NO_REPLY  # its stock phrases would be taken for facts
            return
        messages = [each for each in request.messages if RETRIEVED not in each.metadata]
        command, results, guidance = _current_turn(messages)
        name = command.split()[0].lower() if command and request.tools else ""
        calls: list[_Call] = []
        if name == "/slow":
            text, calls = _slow_step(len(results))
        elif name == "/ask" and not results:
            text = "I need something from you first."
            calls = [("ask_user", {"question": "What should I call you?"})]
        elif name == "/ask":
            text = f"Thank you. You answered: {_quote(results[-1].text)}"
        elif name == "/pay" and not results:
            text = "This payment is pretend, but it needs your approval like a real one."
            calls = [("demo_payment", {"amount": 12, "to": "the bakery"})]
        elif name == "/pay":
            text = f"Here is how it went: {_quote(results[-1].text)}"
        else:
            text = _recollection(messages, command)
        if guidance and not calls:
            text += f" Also noted: {'; '.join(_quote(each.text) for each in guidance)}"

        slow = name == "/slow"
        for character in text:
            await self._pause(SLOW_CHAR_SECONDS if slow else CHAR_SECONDS)
            yield character
        for index, (tool_name, arguments) in enumerate(calls):
            raw = json.dumps(arguments)
            for start in range(0, len(raw), ARGUMENT_CHARS):
                await self._pause(ARGUMENT_SECONDS if slow else CHAR_SECONDS)
                yield ToolCallChunk(index, tool_name, raw[start : start + ARGUMENT_CHARS])
        # It has no tokenizer, so its tokens are words.
        read = sum(len(message.text.split()) for message in request.messages)
        yield Usage(input_tokens=read, output_tokens=len(text.split()))

    async def _demo_lookup(self, topic: str, context: ToolContext) -> str:
        """Look a topic up, slowly."""
        await self._work(f"Reading about {topic}", context)
        return f"Notes on {topic}: it is rebuilt from the committed log."

    async def _demo_verify(self, topic: str, context: ToolContext) -> str:
        """Check a topic, slowly."""
        await self._work(f"Checking {topic}", context)
        return f"Checked {topic}: no gap and no repeat."

    async def _demo_payment(self, amount: float, to: str, context: ToolContext) -> str:
        """Pretend to pay someone, slowly. No money moves."""
        await self._work(f"Paying {to}", context)
        return f"Paid {amount:g} to {to}."

    def _ask_user(self, question: str) -> None:
        """Ask the user a question, and wait for the answer."""

    async def _work(self, doing: str, context: ToolContext) -> None:
        for step in range(1, PROGRESS_STEPS + 1):
            context.progress(f"{doing} ({step}/{PROGRESS_STEPS})")
            await self._pause(PROGRESS_SECONDS)

    async def _pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds / self._speed)


def _current_turn(messages: Sequence[Message]) -> tuple[str, list[Message], list[Message]]:
    """The latest submitted text, and the results and guidance since. So any step can resume."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message.role == "user" and not message.input_kind:
            since = messages[index + 1 :]
            results = [each for each in since if each.role == "tool"]
            said = [m for m in since if m.input_kind in ("steer", "inject")]
            return message.text, results, said
    return "", [], []


def _slow_step(results: int) -> tuple[str, list[_Call]]:
    if results == 0:
        topics = ("session history", "event resumption")
        calls: list[_Call] = [("demo_lookup", {"topic": topic}) for topic in topics]
        return "I will look up two things. Stop me, or kill me, at any time.", calls
    if results == 2:
        return "Both are in. Now I will check them.", [("demo_verify", {"topic": "recovery"})]
    return "All done: two lookups and one check, each recorded once.", []


def _recollection(messages: Sequence[Message], current: str) -> str:
    said = [message.text for message in messages if message.role == "user"]
    count = "1 user message" if len(said) == 1 else f"{len(said)} user messages"
    return (
        f"I have {count} in context. The earliest is {_quote(said[0])}. "
        f"The current one is {_quote(current or said[-1])}."
    )


def _quote(text: str) -> str:
    return f'"{excerpt(text, QUOTED_CHARS)}"'
