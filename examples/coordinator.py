"""A coordinator asks an expert, whose tool needs approval. The answer is given at the root."""

from perdure import Agent, Runtime, tool
from perdure.testing import FunctionModel, ToolCall


@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}."


def calling(name: str, argument: str) -> FunctionModel:
    """Stands in for a model such as "openai:gpt-4.1-mini"."""

    async def model(messages):
        last = messages[-1]
        yield (
            ToolCall(name, {argument: last.text})
            if last.role == "user"
            else last.text.splitlines()[-1]
        )

    return FunctionModel(model)


expert = Agent(
    "expert", model=calling("refund", "order"), tools=[refund], description="Refunds orders."
)
coordinator = Agent(
    "coordinator", model=calling("call_expert", "message"), tools=[expert.as_tool()]
)

if __name__ == "__main__":
    with Runtime([coordinator], store="memory://") as runtime:
        chat = runtime.session(coordinator, "ticket")
        [request] = chat.call("A-17").pending
        print(request.asked_by, request.call.name)
        # -> ('expert',) refund
        print(chat.respond(request.request_id, True).wait().text)
        # -> Refunded A-17.
