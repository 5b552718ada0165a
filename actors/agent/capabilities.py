"""Capabilities: the one way to bundle tools, instructions, hooks and per-session state."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from perdure.actors.agent.context import Context, name_of
from perdure.actors.agent.custom import REDUCES, Reducer, Reducers
from perdure.actors.agent.hooks import Hook
from perdure.actors.agent.options import check_sync
from perdure.actors.agent.tools import Tool
from perdure.actors.errors import ConfigurationError
from perdure.eventstore.store import EventStore, LogInfo
from perdure.projections.events import CUSTOM, Custom, decode

if TYPE_CHECKING:
    from perdure.actors.agent.agent import Agent

Instructions = str | Callable[[Context], str | Awaitable[str]]


class Capability:
    """Pass the parts, or subclass it: methods with `@tool`, `@hook` and `@reducer` are found.

    One object serves every session, so what belongs to a session goes in its state.

    Args:
        name: What its state goes by. By default, the class's name.
        instructions: Added to the system prompt. Text, or a function or method of the `Context`.
        capabilities: Others that it brings along.
    """

    name: str = ""
    instructions: Any = ""
    tools: Sequence[Callable[..., Any]] = ()
    hooks: Sequence[Hook] = ()
    capabilities: Sequence["Capability"] = ()
    initial_state: Any = None
    """What the reducers start from in each session."""

    def __init__(
        self,
        name: str = "",
        *,
        instructions: Instructions = "",
        tools: Iterable[Callable[..., Any]] = (),
        hooks: Iterable[Hook] = (),
        capabilities: Iterable["Capability"] = (),
    ) -> None:
        given = {
            "name": name,
            "instructions": instructions,
            "tools": _listed(tools, "tools"),
            "hooks": _listed(hooks, "hooks"),
            "capabilities": _listed(capabilities, "capabilities"),
        }
        # What is left out must not hide what a subclass defines.
        vars(self).update({part: value for part, value in given.items() if value})

    def parts_for(self, agent: "Agent") -> Iterable["Capability"]:
        """More that it brings along, made when this agent is defined."""
        return ()

    def is_active(self, context: Context) -> bool:
        """Whether its tools and instructions are offered now. Hooks and reducers always run."""
        return True

    async def find_tools(self, context: Context) -> Iterable[Callable[..., Any]]:
        """Tools that are known only at run time. It is asked at each step, so keep them."""
        return ()

    async def close(self) -> None:
        """Called when the agent's process ends in good order."""


class Bundle:
    """A capability's parts. They are gathered in the driver, where its types can be resolved."""

    def __init__(self, capability: Capability, agent: "Agent | None" = None) -> None:
        if not isinstance(capability, Capability):
            raise ConfigurationError(f"{capability!r:.80} must be an instance of Capability.")
        self.capability = capability
        self.name = name_of(capability)
        if not (isinstance(capability.instructions, str) or callable(capability.instructions)):
            raise ConfigurationError(
                f"{self.name} needs its instructions as a string, or a function of the context."
            )
        check_sync(capability.is_active, f"{self.name}'s is_active")
        kind = type(capability)
        names = dict.fromkeys(name for base in reversed(kind.__mro__) for name in vars(base))
        members = {name: inspect.getattr_static(kind, name) for name in names}

        def own(wanted: type) -> list[Any]:
            return [
                getattr(capability, n) for n, each in members.items() if isinstance(each, wanted)
            ]

        self.tools = as_tools([*_listed(capability.tools, "tools"), *own(Tool)])
        self.hooks: list[Hook] = [*_listed(capability.hooks, "hooks"), *own(Hook)]
        if strays := [each for each in self.hooks if not isinstance(each, Hook)]:
            raise ConfigurationError(f"{strays[0]!r:.80} needs @hook(POINT) to be a hook.")
        self.reducers = [
            Reducer(self.name, event, getattr(capability, name))
            for name, member in members.items()
            for event in getattr(getattr(member, "__func__", member), REDUCES, ())
        ]
        self.finds_tools = kind.find_tools is not Capability.find_tools
        parts = _listed(capability.capabilities, "capabilities")
        made = capability.parts_for(agent) if agent else ()
        self.parts = [Bundle(each, agent) for each in (*parts, *made)]

    def all(self) -> Iterator["Bundle"]:
        yield self
        for part in self.parts:
            yield from part.all()

    def active(self, context: Context) -> Iterator["Bundle"]:
        if self.capability.is_active(context):
            yield self
            for part in self.parts:
                yield from part.active(context)


def as_tools(functions: Iterable[Callable[..., Any]]) -> list[Tool[..., Any]]:
    return [each if isinstance(each, Tool) else _as_tool(each) for each in functions]


def _as_tool(function: Callable[..., Any]) -> Tool[..., Any]:
    if isinstance(function, Capability):
        raise ConfigurationError(f"{name_of(function)} is no tool. Pass it in capabilities=[...].")
    if hasattr(function, "as_tool"):
        raise ConfigurationError(f"{function!r:.80} is no tool. Pass its .as_tool().")
    return Tool(function)


def _listed(parts: Any, what: str) -> tuple[Any, ...]:
    if isinstance(parts, str) or not isinstance(parts, Iterable):
        raise ConfigurationError(f"Give the {what} as a list, not {parts!r:.60}.")
    return tuple(parts)


def reducers_of(root: Bundle) -> Reducers:
    stateful = [bundle for bundle in root.all() if bundle.reducers]
    initial = {bundle.name: bundle.capability.initial_state for bundle in stateful}
    return Reducers(initial, (each for bundle in stateful for each in bundle.reducers))


async def state_in(store: EventStore, log: LogInfo | None, bundle: Bundle) -> Any:
    """One capability's, from the log alone."""
    reducers = reducers_of(bundle)
    states, types = reducers.initial(), {CUSTOM + each.event.type for each in bundle.reducers}
    if log:
        async for record in store.scan(log.id, after=0, through=log.head, types=types):
            if isinstance(event := decode(record).payload, Custom):
                reducers.apply(states, event)
    return states[bundle.name]
