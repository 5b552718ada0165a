"""Tool groups, of which only the active ones are offered, and the tool that switches them."""

from collections.abc import Callable, Iterable
from typing import Any

from perdure.actors.agent.capabilities import Capability, Instructions
from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.custom import CustomEvent, reducer
from perdure.actors.agent.tools import tool
from perdure.actors.errors import ConfigurationError

META_TOOL = "reset_equipped_tools"


class ToolsEquipped(CustomEvent):
    """Emit it to make these the session's active groups, and no others."""

    type = "tools/equipped"
    required = False
    groups: list[str]


class ToolGroup(Capability):
    """Tools, instructions and capabilities that are offered only while the group is active.

    Args:
        description: What the model chooses the group by.
        active: Whether it is, until a session says otherwise.
    """

    def __init__(
        self,
        name: str,
        description: str,
        *,
        tools: Iterable[Callable[..., Any]] = (),
        capabilities: Iterable[Capability] = (),
        instructions: Instructions = "",
        active: bool = False,
    ) -> None:
        if not (isinstance(name, str) and name and isinstance(description, str)):
            raise ConfigurationError("Write ToolGroup(name, description, tools=[...]).")
        super().__init__(name, instructions=instructions, tools=tools, capabilities=capabilities)
        self.description = description
        self.initial_state = active

    @reducer(ToolsEquipped)
    def _equipped(self, active: bool, event: ToolsEquipped) -> bool:
        return self.name in event.groups

    def is_active(self, context: Context) -> bool:
        return bool(context.state(self))


class Toolkit(Capability):
    """Groups among which the model chooses, with the tool `reset_equipped_tools`."""

    def __init__(self, *groups: ToolGroup) -> None:
        if not groups or not all(isinstance(group, ToolGroup) for group in groups):
            raise ConfigurationError("Write Toolkit(ToolGroup(...), ToolGroup(...)).")
        self._names = [group.name for group in groups]
        description = "\n".join(
            [
                "Choose the groups of tools that you can use from the next step on. "
                "Groups that you leave out are put away. The groups are:",
                *(f"- {group.name}: {group.description}" for group in groups),
            ]
        )
        switch = tool(self._switch, name=META_TOOL, description=description, read_only=True)
        super().__init__(tools=[switch], capabilities=groups)

    async def _switch(self, to_activate: list[str], context: ToolContext) -> str:
        if unknown := [name for name in to_activate if name not in self._names]:
            raise ValueError(f"No group is named {unknown[0]!r}. There are: {self._names}.")
        # The event names all active groups, and the model could not bring back one from elsewhere.
        states = context._ledger.states.items()
        others = [name for name, state in states if state is True and name not in self._names]
        context.emit(ToolsEquipped(groups=[*to_activate, *others]))
        return f"Active groups: {', '.join(to_activate) or 'none'}."
