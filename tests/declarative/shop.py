"""The Python that the tests' files, and the manual's, name."""

from pydantic import BaseModel

from perdure import Agent
from perdure.teams import Done, Next, Planner, Substitute
from perdure.testing import FunctionModel, ToolCall


class Review(BaseModel):
    score: int


def price(item: str) -> int:
    return len(item)


def refund(item: str) -> str:
    return "refunded"


def review(draft: str) -> Review:
    return Review(score=len(draft))


def words(request: str) -> list[str]:
    return request.split()


def broken() -> str:
    raise RuntimeError("broken")


def excuse(failure):
    return Substitute("sorry")


def second_round(scope, iteration):
    return iteration == 2


async def eventually(scope):
    return True


class Repeat(Planner):
    def __init__(self, part, *, times):
        super().__init__(part)
        self.times = times

    def plan(self, scope, position, results):
        if position == self.times:
            return Done(results[0])
        return Next(list(self.parts.values()), (position or 0) + 1)


def _model(reply):
    async def stream(messages):
        yield reply(messages[-1].text)

    return FunctionModel(stream)


def _choose(text):
    name = "done" if "answered" in text else "b"
    return ToolCall("generate_response", {"agent_name": name})


a = _model(lambda text: f"a({text})")
b = _model(lambda text: f"b({text})")
chooser = _model(_choose)
passer = _model(lambda text: ToolCall("transfer_to_b", {"reason": "yours"}))
native = Agent("native", model=a)
