"""Small agents, and a way to run a scenario with a crash at each of its commits."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from pydantic import BaseModel

from perdure import Agent, TurnFailedError, Usage, tool
from perdure.teams import Step
from perdure.testing import FunctionModel, LocalRuntime, ToolCall, every_crash


def agent(name, reply, **options):
    """`reply` takes the messages, and gives a text, a call or a list of calls."""

    async def model(messages):
        said = reply([each for each in messages if each.role != "system"])
        for piece in said if isinstance(said, list) else [said]:
            yield piece
        yield Usage(input_tokens=1, output_tokens=1)

    return Agent(name, model=FunctionModel(model), **options)


def echo(name, **options):
    return agent(name, lambda messages: f"{name}({messages[-1].text})", **options)


def using(name, *tools, **options):
    """It calls each of its tools once, an agent with the message, and says what they gave."""

    def reply(messages):
        if messages[-1].role == "user":
            asked = {"message": messages[-1].text}
            return [ToolCall(t.name, asked if t.name.startswith("call_") else {}) for t in tools]
        results = [each.text.rpartition("\n\n")[2] for each in messages[-len(tools) :]]
        return f"{name}({', '.join(results)})"

    return agent(name, reply, tools=tools, **options)


def heard(runtime, agent):
    """What each of an agent's sessions was told, in order."""
    sessions = [runtime.session(agent, each.id) for each in runtime.sessions(agent)]
    return [[m.text for m in each.snapshot().messages if m.role == "user"] for each in sessions]


def crashing(*agents):
    """The runtimes' stores are copies of an empty one, which is quicker than making each."""
    with TemporaryDirectory() as folder:
        LocalRuntime([], store=(empty := Path(folder, "empty.db"))).close()
        for number, crash in enumerate(every_crash()):
            store = shutil.copy(empty, Path(folder, f"{number}.db"))
            with LocalRuntime(agents, store=store, crash=crash) as runtime:
                yield runtime


class Review(BaseModel):
    score: int


@tool(idempotent=True)
def review(draft: str) -> Review:
    return Review(score=draft.count("a("))


@tool(idempotent=True)
def double(item: int):
    return 2 * item


@tool(idempotent=True)
def invert(n: int):
    return 1 / n


def writing(step, reads, writes):
    return Step(step, inputs=reads, output_key=writes)


def failure_of(call, *args):
    with pytest.raises(TurnFailedError) as raised:
        call(*args)
    return raised.value.outcome.reason, raised.value.outcome.error
