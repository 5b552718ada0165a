"""A session as it stood when a run arrived. Reading it wakes nothing."""

import json
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.custom import CustomEvent
from perdure.eventstore.events import Payload
from perdure.eventstore.store import EventStore
from perdure.projections import events as ev
from perdure.projections.replay import replay
from perdure.projections.state import SessionState
from perdure.protocols.ag_ui.frontend import (
    ContextGiven,
    Frontend,
    FrontendState,
    StateChanged,
    ToolsOffered,
)
from perdure.session import AsyncSession

E = TypeVar("E", bound=CustomEvent)

SENT = "ag-ui:"
"""Before a client's id for a message, this makes the request id of its command."""
FOREIGN = "perdure:"
"""Marks the id of a user message that came another way, so that its echo is not taken as new."""


@dataclass
class Thread:
    session: AsyncSession
    agent: Agent
    log_id: str | None
    state: SessionState
    shared: FrontendState | None = None
    """None if the agent has no `Frontend`."""

    @classmethod
    async def read(cls, session: AsyncSession, agent: Agent) -> Self:
        log = await session._describe()
        state = (await replay(session._store, log.id, log.head))[0] if log else SessionState()
        thread = cls(session, agent, log.id if log else None, state)
        for bundle in agent._bundle.all():
            if isinstance(bundle.capability, Frontend):
                thread.shared = await thread._shared(bundle.capability.initial_state)
        return thread

    @property
    def store(self) -> EventStore:
        return self.session._store

    async def has(self, message_id: str) -> bool:
        """Whether a client's user message has been accepted before."""
        if message_id.startswith(FOREIGN):
            return True
        key = ev.request_key(SENT + message_id)
        record = await self.store.find(self.log_id, key) if self.log_id else None
        # A later one is from a twin of this run, and sending it again finds the twin's turn.
        return record is not None and record.seq <= self.state.seq

    async def latest(self, *types: str) -> Payload | None:
        if self.log_id is None:
            return None
        records = await self.store.read(
            self.log_id, through=self.state.seq, limit=1, backward=True, types=types
        )
        return ev.decode(records[0]).payload if records else None

    async def _shared(self, initial: FrontendState) -> FrontendState:
        """Each event replaces its part whole, so only the last of each is read."""
        tools = await self._last(ToolsOffered)
        context = await self._last(ContextGiven)
        state = await self._last(StateChanged)
        return FrontendState(
            tools.tools if tools else initial.tools,
            context.context if context else initial.context,
            state.state if state else initial.state,
        )

    async def _last(self, kind: type[E]) -> E | None:
        if all(each.name != kind.type for each in self.state.custom_kinds):
            return None
        event: Any = await self.latest(ev.CUSTOM + kind.type)
        return kind.model_validate(event.data) if event else None


def same_json(one: object, other: object) -> bool:
    """To Python, `1 == True`."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
