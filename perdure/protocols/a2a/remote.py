"""An agent on another server, reached over A2A."""

import math
from collections.abc import AsyncIterator, Mapping
from functools import partial

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.options import ExecutionConfig, GenerateOptions
from perdure.actors.validation import check_seconds
from perdure.protocols.a2a.remote_address import (
    Address,
    Card,
    Resolver,
    checked_headers,
    plain_card,
)
from perdure.protocols.a2a.remote_calls import Calls
from perdure.protocols.a2a.remote_plan import STEPS, RemotePlan
from perdure.protocols.a2a.server import check_installed

_OPTIONS = GenerateOptions(stream=False, execution=ExecutionConfig(max_attempts=1))


class RemoteAgent(Agent):
    """Each session is a context of an A2A 1.0 or 0.3 server, and each turn a task in it.

    Args:
        card: The server's URL, or that of its card if it ends in `.json`; an `AgentCard` or its
            JSON; or a function, sync or async, that returns one of these in the agent's process.
        description: As another agent is told. By default that of a card that is given here.
        headers: Sent with every request, and never stored.
        timeout: Seconds to wait for a reply or a question. `math.inf` turns it off.
        retry_seconds: For how long a server that cannot be reached is tried again.
    """

    def __init__(
        self,
        name: str,
        card: "Card | Resolver",
        *,
        description: str = "",
        headers: Mapping[str, str] | None = None,
        timeout: float = 3600,
        retry_seconds: float = 30,
    ) -> None:
        check_installed()
        address = Address(
            card if callable(card) else plain_card(card),
            checked_headers({} if headers is None else headers),
        )
        if isinstance(address.card, dict):
            description = description or address.card.get("description", "")
        patience = check_seconds(retry_seconds, "retry_seconds") or math.inf
        super().__init__(
            name,
            model=RemotePlan(name),
            description=description,
            capabilities=[Calls(check_seconds(timeout, "timeout"))],
            deps=partial(_connect, address, patience),
            options=_OPTIONS,
            # The calls time themselves, in order to record why they gave up.
            tool_execution=ExecutionConfig(timeout=math.inf),
            max_iterations=STEPS,
        )


def _connect(address: Address, patience: float) -> AsyncIterator[object]:
    """A plain function runs in a thread, where the SDK's slow import stalls nothing."""
    from perdure.protocols.a2a.remote_link import connected

    return connected(address, patience)
