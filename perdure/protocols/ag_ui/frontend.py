"""What a front end brings to a session, kept as events: its tools, context and shared state."""

import json
from typing import Any, NamedTuple

from pydantic import BaseModel

from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import Context
from perdure.actors.agent.custom import CustomEvent, reducer
from perdure.actors.agent.tools import Tool


class FrontendTool(BaseModel):
    name: str
    description: str
    parameters: Any

    def as_tool(self) -> Tool[..., Any]:
        return Tool(
            _never_run,
            name=self.name,
            description=self.description,
            parameters=self.parameters,
            external=True,
        )


class Fact(BaseModel):
    description: str
    value: str


# None of these is required, so a session goes on if its agent gives up the capability.
class ToolsOffered(CustomEvent):
    type = "ag-ui/tools"
    required = False
    tools: tuple[FrontendTool, ...] = ()


class ContextGiven(CustomEvent):
    type = "ag-ui/context"
    required = False
    context: tuple[Fact, ...] = ()


class StateChanged(CustomEvent):
    """Replaces the shared state. Emit it from a tool or a hook, and the front end is sent it."""

    type = "ag-ui/state"
    required = False
    state: Any


class FrontendState(NamedTuple):
    """The state of `Frontend` in one session."""

    tools: tuple[FrontendTool, ...]
    context: tuple[Fact, ...]
    state: Any


class Frontend(Capability):
    """Lets an AG-UI client give the agent tools, context and state. Without it, they are ignored.

    The context and the state are added to the instructions. Override `instructions` to change that.
    """

    name = "Frontend"  # a subclass's state goes by the same name
    initial_state = FrontendState((), (), {})

    @reducer(ToolsOffered)
    def _offered(self, shared: FrontendState, event: ToolsOffered) -> FrontendState:
        return shared._replace(tools=event.tools)

    @reducer(ContextGiven)
    def _given(self, shared: FrontendState, event: ContextGiven) -> FrontendState:
        return shared._replace(context=event.context)

    @reducer(StateChanged)
    def _changed(self, shared: FrontendState, event: StateChanged) -> FrontendState:
        return shared._replace(state=event.state)

    async def find_tools(self, context: Context) -> list[Tool[..., Any]]:
        return [each.as_tool() for each in context.state(self).tools]

    async def instructions(self, context: Context) -> str:
        shared: FrontendState = context.state(self)
        lines = [f"- {each.description}: {each.value}" for each in shared.context]
        if shared.state not in (None, {}):
            lines.append(f"- Shared state: {json.dumps(shared.state, ensure_ascii=False)}")
        return "\n".join(["The user's application reports:", *lines]) if lines else ""


def _never_run(arguments: dict[str, Any], context: Context) -> None:
    """An external tool's result comes from `respond`."""
