"""Tools: plain functions, and what may be assumed of calling them."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from perdure.actors.agent.context import ToolContext
from perdure.actors.agent.decorated import Decorated
from perdure.actors.agent.model import ToolSchema
from perdure.actors.agent.options import ExecutionConfig, inheriting
from perdure.actors.agent.signature import GivenSignature, Signature, without_presets
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import describe_error
from perdure.actors.validation import check_seconds
from perdure.projections.family import Delegate

P = ParamSpec("P")
R = TypeVar("R")

Check = Callable[..., bool | str | Awaitable[bool | str]]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what model providers accept
# With Ray's name for each. Beside an agent, plain "memory" would suggest what it remembers.
RAY_OPTIONS = {
    "num_cpus": "num_cpus",
    "num_gpus": "num_gpus",
    "memory_bytes": "memory",
    "resources": "resources",
    "runtime_env": "runtime_env",
}


class Suspend(Exception):
    """Raise this in a tool to suspend the turn. The answer to `respond` becomes its result."""


class OutcomeUnknown(Exception):
    """Raise this in a tool that cannot tell whether it took effect, as when a reply was lost.

    Unless the tool is idempotent, the turn then waits for `reconcile`.
    """


class ToolOptions(TypedDict, total=False):
    name: str | None
    """What the model calls it. By default, the function's name."""
    description: str | None
    """What the model is told. By default, from the docstring."""
    parameters: dict[str, Any]
    """A JSON Schema in place of the signature's. The function is called (arguments, context)."""
    presets: Mapping[str, Any]
    """Arguments that are hidden from the model, and override its own."""
    idempotent: bool
    """A call that was cut off, or failed, may run again without anyone being asked."""
    read_only: bool
    """It changes nothing. So it is idempotent, and allowed in the mode `explore`."""
    paths: Sequence[str]
    """The parameters that name the files it works on, for permissions."""
    external: bool
    """Never run the body: suspend the turn until `respond` gives the result."""
    approval: bool | Check
    """Each call waits for a person; or each for which this function of its arguments says so."""
    approval_timeout: float
    """Seconds after which an approval counts as denied."""
    sequential: bool
    """A call runs alone, after those before it in the reply."""
    timeout: float
    """Seconds for one attempt. It is short for `execution`'s."""
    execution: ExecutionConfig
    isolated: bool
    """Run each call as a Ray task, in a process of its own. The options below imply it."""
    num_cpus: float
    num_gpus: float
    memory_bytes: int
    resources: Mapping[str, float]
    runtime_env: Mapping[str, Any]


class Tool(Decorated, Generic[P, R]):
    """A function that a model may call. Make one with `tool`. It can still be called directly."""

    schema: ToolSchema
    _delegate: Delegate | None = None

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        if isinstance(function, Tool) and function._delegate:
            raise ConfigurationError(f"Pass the options of {function.name} to as_tool().")
        if isinstance(function, Tool):
            options = function._options | options
            function = function.function
        self.function: Callable[P, R] = function
        self._options: ToolOptions = options
        bare = without_presets(function)[0]
        self.name: str = options.get("name") or getattr(bare, "__name__", "")
        if not (callable(function) and isinstance(self.name, str) and _NAME.fullmatch(self.name)):
            raise ConfigurationError(
                f"{bare!r} cannot be a tool: it takes a function whose name has 1 to 64 ASCII "
                "letters, digits, _ or -. Name it with tool(function, name=...)."
            )
        self.external: bool = options.get("external", False)
        self.read_only: bool = options.get("read_only", False)
        # An external tool runs nothing here, so nothing can happen twice.
        self.idempotent: bool = options.get("idempotent", False) or self.external or self.read_only
        self.sequential: bool = options.get("sequential", False)
        self.approval: bool | Check = options.get("approval", False)
        self.approval_timeout = check_seconds(options.get("approval_timeout"), "approval_timeout")
        paths = options.get("paths", ())
        self.paths: tuple[str, ...] = (paths,) if isinstance(paths, str) else tuple(paths)
        self._ray_options = {RAY_OPTIONS[k]: v for k, v in options.items() if k in RAY_OPTIONS}
        self.isolated: bool = options.get("isolated", False) or bool(self._ray_options)
        self._describe()
        if problem := self._problem():
            raise ConfigurationError(f"The tool {self.name} {problem}.")
        own = ExecutionConfig(timeout=options.get("timeout"))
        self.execution: ExecutionConfig = inheriting(own, options.get("execution"))

    def _describe(self) -> None:
        self._signature: Signature | GivenSignature
        presets = self._options.get("presets", {})
        try:
            if "parameters" in self._options:
                self._signature = GivenSignature(self._options["parameters"], presets)
            else:
                self._signature = Signature(self.function, self.name, presets)
        except Exception as error:
            raise ConfigurationError(
                f"The tool {self.name} cannot be described to a model ({describe_error(error)}). "
                "Give it named parameters whose types pydantic can read from JSON."
            ) from None
        description = self._options.get("description")
        description = self._signature.description if description is None else description
        self.schema = ToolSchema(self.name, description, self._signature.schema)

    _was_bound = _describe

    def _problem(self) -> str | None:
        options, known = self._options, self.schema.parameters.get("properties", {})
        if unknown := options.keys() - ToolOptions.__optional_keys__:
            return (
                f"has no option {min(unknown)}. There are: {', '.join(ToolOptions.__annotations__)}"
            )
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            return "is a generator. Return its result, and report progress through a ToolContext"
        if not isinstance(execution := options.get("execution"), ExecutionConfig | None):
            return "needs an ExecutionConfig as its execution"
        if execution and (execution.max_attempts or 1) > 1 and not self.idempotent:
            return "is not idempotent, so it is never retried. Declare it so, or drop max_attempts"
        if self.read_only and not options.get("idempotent", True):
            return "is read_only, and so would be repeated. Drop that, or idempotent=False"
        if strays := [name for name in self.paths if name not in known]:
            return f"has no parameter {strays[0]}, which its paths name"
        if not (isinstance(self.approval, bool) or callable(self.approval)):
            return "takes True, False or a function of its arguments as its approval"
        if strays := [name for name in self._checked() if name not in (*known, "context")]:
            return f"has no parameter {strays[0]}, which its approval function takes"
        return None

    def _checked(self) -> list[str]:
        """The arguments that the approval function takes by name."""
        parameters = inspect.signature(self.approval).parameters if callable(self.approval) else {}
        known = (*self.schema.parameters.get("properties", ()), "context")
        return [
            name
            for name, each in parameters.items()
            if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
            and (each.default is each.empty or name in known)
        ]

    def _arguments(self, raw: str) -> dict[str, Any]:
        """A model's JSON, as rules and approval functions see it. Raises `ValidationError`."""
        return self._signature.arguments(raw)

    def _bind(self, raw: str, context: ToolContext) -> Callable[[], Any]:
        return self._signature.bind(self.function, raw, context)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...


@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...


def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a function, sync or async, a tool.

    Its signature gives the schema, and its docstring the descriptions. `ToolOptions` has the rest.
    """
    return partial(Tool, **options) if function is None else Tool(function, **options)
