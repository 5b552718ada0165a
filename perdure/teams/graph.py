"""Agents that hand one conversation to each other."""

from collections.abc import Callable, Mapping
from typing import Any

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.delegation import tool_name
from perdure.actors.agent.hooks import PostActing, hook
from perdure.actors.agent.options import check_sync
from perdure.actors.agent.planning import PlanError
from perdure.actors.agent.tools import Tool
from perdure.actors.errors import ConfigurationError
from perdure.teams.flows import Done, Next, Planner, checked_bound
from perdure.teams.scope import Scope
from perdure.teams.steps import member

ACTIVE_AGENT = "active_agent"

Edge = str | Callable[[Scope], str | None]


class _Transfer(Capability):
    def __init__(self, target: str, description: str | None) -> None:
        self.target = target
        self._tool = Tool(
            self._transfer,
            name=tool_name("transfer_to_", target),
            description=description or f"Hand the conversation over to {target}.",
            read_only=True,
        )
        super().__init__(self._tool.name, tools=[self._tool])

    async def _transfer(self, reason: str) -> str:
        """Hand over.

        Args:
            reason: Why, and what they need to know.
        """
        return f"{_notice(self.target)}{reason}"

    @hook(PostActing)
    async def end_the_turn(self, event: PostActing) -> None:
        if event.call.name == self._tool.name and event.state == "success":
            event.stop(event.text)


def transfer_to(agent: str, *, description: str | None = None) -> Capability:
    """A capability with the tool `transfer_to_AGENT`, for an agent in a `Graph`."""
    if not isinstance(agent, str):
        raise ConfigurationError("transfer_to takes the name of an agent.")
    return _Transfer(agent, description)


class Graph(Planner):
    """Agents as nodes, who all see one conversation. Its result is the last one's reply.

    A turn starts at the scope's `active_agent`, which is at first the first agent. A transfer
    makes its target the active one, and runs it.

    Args:
        edges: For an agent that has not transferred, who runs next: a name, or a function from the
            scope to a name or to None. Without an edge, the turn ends there.
        max_hops: From one agent to another, in one turn. Past it the turn fails.
    """

    def __init__(
        self,
        *agents: Agent,
        edges: Mapping[str, Edge] | None = None,
        max_hops: int = 10,
        name: str | None = None,
    ) -> None:
        super().__init__(*map(member, agents), name=name)
        self._edges = dict(edges or {})
        self._max_hops = checked_bound(max_hops, "max_hops")
        self._transfers = {agent.name: _targets_of(agent) for agent in agents}
        if not agents or len(self._transfers) < len(agents):
            raise ConfigurationError("A graph takes one or more agents, each once.")
        named = [target for targets in self._transfers.values() for target in targets]
        named += [*self._edges, *(each for each in self._edges.values() if not callable(each))]
        if strangers := [each for each in named if each not in self.parts]:
            raise ConfigurationError(
                f"An edge or a transfer names {strangers[0]!r}, which is not in the graph. "
                f"It has: {', '.join(self.parts)}."
            )
        for edge in self._edges.values():
            check_sync(edge, "An edge")

    def plan(self, scope: Scope, position: Any, results: list[Any]) -> Next | Done:
        if position is None:
            if scope.get(ACTIVE_AGENT) not in self.parts:  # a deploy may have removed it
                scope[ACTIVE_AGENT] = next(iter(self.parts))
            return Next([self.parts[scope[ACTIVE_AGENT]]], [0, scope[ACTIVE_AGENT]])
        (hops, last), [reply] = position, results
        scope._remark(last, reply["text"])
        if (name := self._successor(scope, last, reply)) is None:
            return Done(reply["text"])
        if hops >= self._max_hops:
            raise PlanError("MAX_HOPS", f"The turn was handed on {hops} times, which is max_hops.")
        if name not in self.parts:
            raise PlanError(
                "STEP_FAILED", f"The edge of {last} leads to {name!r:.80}, no agent here."
            )
        return Next([self.parts[name]], [hops + 1, name])

    def _successor(self, scope: Scope, last: str, reply: dict[str, Any]) -> str | None:
        for target in self._transfers[last] if reply["reason"] == "HOOK_STOP" else ():
            if reply["text"].startswith(_notice(target)):
                scope[ACTIVE_AGENT] = target
                return target
        edge = self._edges.get(last)
        return edge(scope) if callable(edge) else edge

    def _writes(self) -> set[str]:
        return {ACTIVE_AGENT}


def _notice(target: str) -> str:
    return f"Transferred to {target}: "


def _targets_of(agent: Agent) -> list[str]:
    capabilities = [bundle.capability for bundle in agent._bundle.all()]
    return [each.target for each in capabilities if isinstance(each, _Transfer)]
