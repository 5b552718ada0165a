"""Hooks that keep card numbers from the model, cap an argument, and sign the reply."""

import re

from perdure import Agent, Runtime
from perdure.hooks import PostCall, PreActing, PreCall, hook
from perdure.testing import FunctionModel, ToolCall


def search(query: str, limit: int) -> str:
    """Search the orders."""
    return f"{limit} orders match {query!r}"


@hook(PreCall)
def mask_cards(event: PreCall) -> None:
    event.messages = [m.with_text(re.sub(r"\d{16}", "[card]", m.text)) for m in event.messages]


@hook(PreActing)
def cap_limit(event: PreActing) -> None:
    event.arguments["limit"] = min(event.arguments["limit"], 10)


@hook(PostCall)
async def sign(event: PostCall) -> None:
    event.reply = event.reply.with_text(f"{event.reply.text}. Yours, the shop")


async def scripted(messages):
    """Stands in for a model such as "openai:gpt-4.1-mini"."""
    last = messages[-1]
    yield (
        ToolCall("search", {"query": last.text, "limit": 999}) if last.role == "user" else last.text
    )


shop = Agent(
    "shop", model=FunctionModel(scripted), tools=[search], hooks=[mask_cards, cap_limit, sign]
)

if __name__ == "__main__":
    with Runtime([shop], store="memory://") as runtime:
        print(runtime.call(shop, "Paid with 4242424242424242").text)
        # -> 10 orders match 'Paid with [card]'. Yours, the shop
