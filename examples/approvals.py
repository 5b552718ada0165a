"""A large refund waits for a person, across a restart. Or try it: `perdure serve` this file."""

from pathlib import Path
from tempfile import TemporaryDirectory

from perdure import Agent, Approve, Runtime, tool
from perdure.testing import FunctionModel, ToolCall


@tool(approval=lambda amount: amount > 50 and "Refunds over 50 need a second look.")
def refund(order: str, amount: int) -> str:
    """Refund part or all of an order."""
    return f"Refunded {amount} on {order}."


async def scripted(messages):
    """Stands in for a model such as "openai:gpt-4.1-mini"."""
    if messages[-1].role == "user":
        yield ToolCall("refund", {"order": "A-17", "amount": 120})
    else:
        yield messages[-1].text.splitlines()[-1]


support = Agent("support", model=FunctionModel(scripted), tools=[refund])

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        store = Path(folder, "support.db")
        with Runtime([support], store=store) as runtime:
            [request] = runtime.session(support, "ticket").call("Refund A-17, please.").pending
            print(request.reason, request.call.input)
            # -> Refunds over 50 need a second look. {'order': 'A-17', 'amount': 120}

        with Runtime([support], store=store) as runtime:
            less = Approve(arguments={"order": "A-17", "amount": 80})
            print(runtime.session(support, "ticket").respond(request.request_id, less).wait().text)
            # -> Refunded 80 on A-17.
