"""An agent's definition."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

from perdure.actors import limits
from perdure.actors.agent.capabilities import Bundle, Capability, Instructions
from perdure.actors.agent.delegation import AgentTool, tool_name
from perdure.actors.agent.hooks import Hook, PreContext
from perdure.actors.agent.model import Model
from perdure.actors.agent.options import ExecutionConfig, GenerateOptions
from perdure.actors.agent.output import OUTPUT_TOOL, Output
from perdure.actors.agent.permissions import Permissions
from perdure.actors.agent.tools import RAY_OPTIONS, Tool, ToolOptions
from perdure.actors.errors import ConfigurationError, InputError
from perdure.projections.family import Delegate

_NAME = re.compile(r"\w([\w .-]{0,62}\w)?")


class Agent:
    """A model with instructions and tools. Defining one starts nothing.

    Args:
        name: Stored with each session. An agent of the same name takes them over.
        model: A `Model`, or a name such as `demo` or `openai:gpt-4.1-mini`.
        instructions: The system prompt, or a function from the `Context` to it. It is not stored,
            so a change applies to old sessions too.
        description: What it is good for, as another agent is told.
        tools: Functions, plain or made with `tool`. A plain one counts as not idempotent.
        hooks: Functions made with `hook`.
        capabilities: Bundles of tools, instructions, hooks and state.
        permissions: Rules and a mode. Without them, only each tool's own `approval` applies.
        deps: A function that builds `context.deps`, once, inside the agent's process. It may be
            async, and may `yield` its value in order to clean up afterwards.
        output: A type that the answer must fit. `outcome.output` is then of that type.
        output_mode: Whether the model can be forced to answer in that form, or is only asked to.
        options: How the model is asked, timed and retried.
        fallback: One or more models that take over, in order, when the one before has failed.
        tool_execution: The timeout of tools, and the retries of idempotent ones.
        parallel_tools: With False, a reply's calls run one after another.
        window: At most so many of the latest messages are sent to the model.
        max_iterations: Model calls in a turn, after which one more, without tools, sums up.
        max_tool_calls: Tool calls in a turn, likewise.
        max_turn_tokens: A turn that has used so many tokens fails instead of taking another step.
        max_repairs: How often a reply may be sent back for its form, or by a hook.
        replicas: Actors that share the agent's sessions, each with `deps` of its own.
        num_cpus: What each of them asks Ray for. So are `num_gpus`, `memory_bytes`,
            `resources` and `runtime_env`.
    """

    def __init__(
        self,
        name: str,
        *,
        model: Model | str,
        instructions: Instructions = "",
        description: str = "",
        tools: Iterable[Callable[..., Any]] = (),
        hooks: Iterable[Hook] = (),
        capabilities: Iterable[Capability] = (),
        permissions: Permissions | None = None,
        deps: Callable[[], Any] | None = None,
        output: Any = None,
        output_mode: Literal["tool_choice", "prompt"] = "tool_choice",
        options: GenerateOptions | None = None,
        fallback: Model | str | Sequence[Model | str] = (),
        tool_execution: ExecutionConfig | None = None,
        parallel_tools: bool = True,
        window: int | None = None,
        max_iterations: int = 10,
        max_tool_calls: int | None = None,
        max_turn_tokens: int | None = None,
        max_repairs: int = 3,
        replicas: int = 1,
        num_cpus: float | None = None,
        num_gpus: float | None = None,
        memory_bytes: int | None = None,
        resources: Mapping[str, float] | None = None,
        runtime_env: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.model = model
        self.instructions = instructions
        self.description = description
        self._inputs: tuple[str, ...] = ()  # the keys that a workflow takes
        self.permissions = Permissions() if permissions is None else permissions
        self.deps = deps
        self.output = output
        self.output_mode = output_mode
        self.options = GenerateOptions() if options is None else options
        self.fallback: tuple[Any, ...] = (
            tuple(fallback) if isinstance(fallback, list | tuple) else (fallback,) * bool(fallback)
        )
        self.tool_execution = ExecutionConfig() if tool_execution is None else tool_execution
        self.parallel_tools = parallel_tools
        self.window = window
        self.max_iterations = max_iterations
        self.max_tool_calls = max_tool_calls
        self.max_turn_tokens = max_turn_tokens
        self.max_repairs = max_repairs
        self.replicas = replicas
        needs = (num_cpus, num_gpus, memory_bytes, resources, runtime_env)
        asked = zip(RAY_OPTIONS.values(), needs, strict=True)
        self._ray_options: dict[str, Any] = {name: each for name, each in asked if each is not None}
        if problem := self._setting_problem():
            raise ConfigurationError(f"The agent {name!r} {problem}.")
        own = Capability(
            f"The agent {name!r}",
            instructions=instructions,
            tools=tools,
            hooks=hooks,
            capabilities=capabilities,
        )
        self.capabilities = tuple(own.capabilities)
        self._bundle = Bundle(own, self)
        self._output = None if output is None else Output.of_type(output)
        self.tools: tuple[Tool[..., Any], ...] = tuple(
            each for bundle in self._bundle.all() for each in bundle.tools
        )
        self.permissions._check_rules(self.tools)
        self.permissions._warn_of_typos([each.name for each in self.tools])
        if problem := self._clash():
            raise ConfigurationError(f"The agent {name!r} {problem}.")

    def as_tool(self, **options: Unpack[ToolOptions]) -> Tool[..., Any]:
        """The tool `call_NAME`, each of whose calls is a turn in a child session of the caller's.

        It takes `tool`'s options for its name, its description, approval and order.
        """
        about = self.description or f"Ask the agent {self.name}."
        if len(self._inputs) > 1:
            about += f" The message is a JSON object with the keys {', '.join(self._inputs)}."
        defaults: ToolOptions = {"name": tool_name("call_", self.name), "description": about}
        return AgentTool(self, Delegate(agent=self.name, continuable=True), **defaults | options)

    def _setting_problem(self) -> str | None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            return "needs a name of 1 to 64 letters, digits or _, with space, . or - only inside"
        for model in (self.model, *self.fallback):
            if not isinstance(model, str | Model) or isinstance(model, type):
                return "needs a model: a name such as 'demo', or an object with a stream() method"
        kinds = {
            "permissions": Permissions,
            "options": GenerateOptions,
            "tool_execution": ExecutionConfig,
        }
        for setting, kind in kinds.items():
            if not isinstance(getattr(self, setting), kind):
                return f"needs its {setting} as {kind.__name__}(...)"
        if not isinstance(self.description, str):
            return "needs its description as text"
        if not (self.deps is None or callable(self.deps)):
            return "needs deps as a function that builds them, since they cannot be sent to Ray"
        if self.output_mode not in ("tool_choice", "prompt"):
            return "needs an output_mode of 'tool_choice' or 'prompt'"
        counts = {"max_iterations": 1, "max_repairs": 0, "replicas": 1}
        optional = ("window", "max_tool_calls", "max_turn_tokens")
        counts |= {setting: 1 for setting in optional if getattr(self, setting) is not None}
        for setting, least in counts.items():
            if type(value := getattr(self, setting)) is not int or value < least:
                return f"needs {setting} of at least {least}"
        if self.replicas > limits.REPLICAS:
            return f"can have {limits.REPLICAS} replicas at most"
        return None

    def _clash(self) -> str | None:
        for name, count in Counter(each.name for each in self.tools).items():
            if count > 1:
                return f"has {count} tools named {name}. Rename one with tool(function, name=...)"
            if name == OUTPUT_TOOL:
                return f"has a tool named {name}, a name that structured output needs"
        hooks = [each for bundle in self._bundle.all() for each in bundle.hooks]
        if self.window and any(PreContext in each.points for each in hooks):
            return "has a window, which drops what compaction would sum up. Keep one of the two"
        stateful = Counter(bundle.name for bundle in self._bundle.all() if bundle.reducers)
        for name, count in stateful.items():
            if count > 1:
                return f"has {count} capabilities named {name}. Give each its own name"
        return None

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"


def pick_agent(agents: Sequence[Agent], name: str | None) -> Agent:
    """Without a name, the first."""
    for agent in agents:
        if name in (None, agent.name):
            return agent
    known = ", ".join(agent.name for agent in agents)
    raise InputError(f"There is no agent named {name!r:.80}. Choose from: {known}.")
