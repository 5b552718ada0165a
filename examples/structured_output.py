"""A typed answer. The first one fails validation, and the model repairs it."""

from datetime import date

from pydantic import BaseModel, Field

from perdure import Agent, Runtime
from perdure.testing import FunctionModel, ToolCall


class Booking(BaseModel):
    arrives: date
    nights: int = Field(ge=1)


async def scripted(messages):
    """Stands in for a model such as "openai:gpt-4.1-mini"."""
    told_off = "nights: Input should be greater" in messages[-1].text
    yield ToolCall("generate_response", {"arrives": "2030-05-17", "nights": 2 if told_off else 0})


desk = Agent("desk", model=FunctionModel(scripted), output=Booking)

if __name__ == "__main__":
    with Runtime([desk], store="memory://") as runtime:
        print(repr(runtime.call(desk, "A room for the weekend of 17 May 2030").output))
        # -> Booking(arrives=datetime.date(2030, 5, 17), nights=2)
