"""A refund is paid, and its process is killed before it can say so. It is not paid twice.

This needs no key: the model is a script.
"""

import os
import signal
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from perdure import Agent, Message, Runtime
from perdure.testing import FunctionModel, ToolCall

folder = TemporaryDirectory()
bank = Path(folder.name, "bank.txt")


def refund(order: str) -> str:
    """Pay an order back."""
    with bank.open("a") as ledger:
        ledger.write(f"refunded {order}\n")
    os.kill(os.getpid(), signal.SIGKILL)
    return "This result is never delivered."


async def model(messages: Sequence[Message]) -> AsyncIterator[str | ToolCall]:
    if messages[-1].role == "user":
        yield ToolCall("refund", {"order": "A-17"})
    else:
        yield f"The bank says: {messages[-1].text}"


support = Agent("support", model=FunctionModel(model), tools=[refund])

with folder, Runtime([support], store="memory://") as runtime:
    chat = runtime.session(support, "customer-1")

    outcome = chat.call("Please refund order A-17.")
    print(outcome.status, outcome.reason)
    # -> suspended UNKNOWN_OUTCOME

    # perdure cannot know whether the money moved. The bank does.
    [unknown] = outcome.pending
    turn = chat.reconcile(unknown.call_id, result=bank.read_text().strip(), reason="bank statement")
    print(turn.wait().text)
    # -> The bank says: refunded A-17
    print(bank.read_text().count("refunded"), "payment")
    # -> 1 payment
