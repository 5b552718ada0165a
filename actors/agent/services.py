"""What a context reaches of the agent's process: its models, and the session's memory."""

import asyncio
from collections.abc import Sequence

from perdure.actors.agent.custom import Ledger
from perdure.actors.agent.definition import Definition, name_of, options_of
from perdure.actors.agent.model import Model, ModelError, ModelRequest, is_overflow
from perdure.actors.agent.retries import Policy
from perdure.actors.agent.session_view import SessionView
from perdure.actors.agent.streaming import describe_failure, stream_reply
from perdure.actors.effects import Order
from perdure.actors.errors import ConfigurationError
from perdure.eventstore.events import now_ms
from perdure.eventstore.store import EventStore
from perdure.projections.events import ModelConsulted
from perdure.projections.messages import Message


class AgentServices:
    def __init__(
        self, agent: Definition, view: SessionView, store: EventStore, order: Order
    ) -> None:
        self._agent = agent
        self.store, self.key, self.log_id = store, order.key, order.log_id
        self.messages: Sequence[Message] = view.messages
        self.media = view.stored_media

    async def generate(
        self, prompt: Sequence[Message], model: Model | None, purpose: str, ledger: Ledger
    ) -> str:
        """With a step's retries and fallbacks. Its waits are in memory, since it shows nothing."""
        if model is None and self._agent.is_plan:
            raise ConfigurationError("A workflow has no model of its own. Pass one as model=.")
        for each in [model] if model else self._agent.models:
            options = options_of(self._agent.agent, each).replace(tool_choice=None)
            policy, failures = Policy(options.execution, default_attempts=3), 0
            while True:
                request = ModelRequest(prompt, (), options)
                result = await _attempt(each, request, policy, purpose, ledger)
                if isinstance(result, str):
                    return result
                wait = policy.next_wait(error := result, failures := failures + 1)
                if wait is None or wait > policy.max_backoff or is_overflow(error):
                    break
                await asyncio.sleep(wait)
        raise ModelError(describe_failure(error), transient=False)


async def _attempt(
    model: Model, request: ModelRequest, policy: Policy, purpose: str, ledger: Ledger
) -> str | Exception:
    start, usage, error = now_ms(), None, None
    result: str | Exception
    try:
        reply = await stream_reply(model, request, "", lambda *_: None, policy.seconds)
        result, usage = reply.text, reply.usage
    except Exception as raised:
        result, error = raised, describe_failure(raised)
    name = name_of(model)
    ledger.add(
        ModelConsulted(
            purpose=purpose,
            model=name,
            started_at=start,
            ended_at=now_ms(),
            usage=usage,
            error=error,
        )
    )
    return result
