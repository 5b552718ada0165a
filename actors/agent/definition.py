"""An agent, ready to work: its models resolved, and its capabilities' parts put together."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from perdure.actors import limits
from perdure.actors.agent import threads
from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Bundle, Capability, as_tools, reducers_of
from perdure.actors.agent.context import Context
from perdure.actors.agent.dependencies import Dependencies
from perdure.actors.agent.hooks import HookError, Hooks
from perdure.actors.agent.model import Model
from perdure.actors.agent.options import GenerateOptions, inheriting
from perdure.actors.agent.planning import Plan
from perdure.actors.agent.retries import Policy
from perdure.actors.agent.tools import Tool
from perdure.actors.text import describe_error, storable

Tools = dict[str, Tool[..., Any]]

logger = logging.getLogger("perdure")


class Definition:
    """`models` has the fallbacks after the first. A tool of the agent's replaces a `supplied`."""

    def __init__(
        self, agent: Agent, models: Sequence[Model], supplied: Iterable[Tool[..., Any]] = ()
    ) -> None:
        self.name = storable(agent.name)
        self.agent = agent
        self.models = models
        self.is_plan = isinstance(models[0], Plan)
        self.model_names = tuple(map(name_of, models))
        self.options = [options_of(agent, each) for each in models]
        self.policies = [Policy(each.execution, default_attempts=3) for each in self.options]
        own = {each.name for each in agent.tools}
        self._supplied = {each.name: each for each in supplied if each.name not in own}
        self.fixed_tools = (*self._supplied.values(), *agent.tools)
        self._bundles = list(agent._bundle.all())
        self.hooks = Hooks(each for bundle in self._bundles for each in bundle.hooks)
        self.reducers = reducers_of(agent._bundle)

    @cached_property
    def _dependencies(self) -> Dependencies:
        return Dependencies(self.agent.deps)

    def policy(self, tool: Tool[..., Any]) -> Policy:
        return Policy(self.agent.tool_execution, tool.execution, default_attempts=1)

    async def deps(self) -> Any:
        with _blamed("Building the agent's deps"):
            return await self._dependencies.get()

    async def instructions(self, context: Context) -> str:
        texts = []
        for bundle in self._active(context):
            if callable(text := bundle.capability.instructions):
                with _blamed(f"{bundle.name}'s instructions"):
                    if not isinstance(text := await threads.call(text, context), str | None):
                        raise TypeError(f"They must be text, not {type(text).__name__}.")
            texts.append(text)
        return storable("\n\n".join(filter(None, texts)))

    async def tools(self, context: Context, wanted: str | None = None) -> Tools:
        """Those on offer now, or as many as it takes to find the tool of an admitted call."""
        bundles = self._active(context)
        tools = self._supplied | {each.name: each for bundle in bundles for each in bundle.tools}
        for bundle in bundles:
            if bundle.finds_tools and wanted not in tools:
                with _blamed(f"Finding the tools of {bundle.name}"):
                    for each in as_tools(await threads.call(bundle.capability.find_tools, context)):
                        if tools.setdefault(each.name, each) is not each:
                            raise ValueError(f"The agent has another tool named {each.name}.")
        # A call beside it may have put its group away. Only these names are sure to be unique.
        return {each.name: each for each in self.fixed_tools if each.name == wanted} | tools

    async def close(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limits.CLOSE_SECONDS):
                # Side by side, so that a slow one does not use up the others' time.
                await asyncio.gather(*(self._close(each.capability) for each in self._bundles))
                await self._close(self._dependencies)

    async def _close(self, part: Capability | Dependencies) -> None:
        try:
            await threads.call(part.close)
        except Exception as error:
            logger.warning("Closing %s failed: %s", self.name, describe_error(error))

    def _active(self, context: Context) -> list[Bundle]:
        with _blamed("A capability's is_active"):
            return list(self.agent._bundle.active(context))


def name_of(model: Model) -> str:
    name = getattr(model, "full_name", None)
    return storable(name[: limits.ID_CHARS] if isinstance(name, str) else type(model).__name__)


def options_of(agent: Agent, model: Model) -> GenerateOptions:
    options = getattr(model, "options", None)
    return inheriting(agent.options, options if isinstance(options, GenerateOptions) else None)


@contextlib.contextmanager
def _blamed(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise HookError(f"{what} failed: {describe_error(error)}") from None
