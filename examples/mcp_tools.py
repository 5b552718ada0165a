"""An agent uses the tool of an MCP server, which has a question for the person.

This needs `perdure[mcp]` and no key: the model is a script.
"""

import sys
from collections.abc import AsyncIterator, Sequence

from perdure import Agent, Message, Runtime
from perdure.mcp import MCP
from perdure.testing import FunctionModel, ToolCall

SERVER = '''
from typing import Annotated
from mcp.server import MCPServer
from mcp.server.mcpserver import Elicit, Resolve
from pydantic import BaseModel

server = MCPServer("restaurant")

class Party(BaseModel):
    seats: int

@server.tool()
def book(day: str, party: Annotated[Party, Resolve(lambda: Elicit("How many?", Party))]) -> str:
    """Book a table."""
    return f"{party.seats} seats on {day}"

server.run()
'''


async def model(messages: Sequence[Message]) -> AsyncIterator[str | ToolCall]:
    if messages[-1].role == "user":
        yield ToolCall("book", {"day": "Friday"})
    else:
        yield f"Booked: {messages[-1].text}"


restaurant = MCP("restaurant", command=sys.executable, args=["-c", SERVER])
concierge = Agent("concierge", model=FunctionModel(model), capabilities=[restaurant])

if __name__ == "__main__":
    with Runtime([concierge], store="memory://") as runtime:
        chat = runtime.session(concierge, "alice")

        [question] = chat.call("A table on Friday, please.").pending
        print(question.reason.splitlines()[0])
        # -> The MCP server 'restaurant' asks: How many?

        print(chat.respond(question.request_id, {"seats": 4}).wait().text)
        # -> Booked: 4 seats on Friday
