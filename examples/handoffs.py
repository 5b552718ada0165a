"""Sales and support hand a customer to each other. Whoever has them keeps them."""

from perdure import Agent, Runtime
from perdure.teams import Graph, Workflow, transfer_to
from perdure.testing import FunctionModel, ToolCall


def desk_agent(name: str, other: str, not_mine: str) -> Agent:
    async def model(messages):
        """Stands in for a model such as "openai:gpt-4.1-mini"."""
        if not_mine in messages[-1].text:
            yield ToolCall(f"transfer_to_{other}", {"reason": "This one is yours."})
        else:
            yield f"This is {name}. How can I help?"

    return Agent(name, model=FunctionModel(model), capabilities=[transfer_to(other)])


desk = Workflow(
    "desk", Graph(desk_agent("sales", "support", "broken"), desk_agent("support", "sales", "buy"))
)

if __name__ == "__main__":
    with Runtime([desk], store="memory://") as runtime:
        chat = runtime.session(desk, "customer-7")
        for message in ("My kettle is broken.", "It leaks.", "I will buy a new one."):
            print(chat.call(message).text)
            # -> This is support. How can I help?
            # -> This is support. How can I help?
            # -> This is sales. How can I help?
