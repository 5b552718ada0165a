"""A workflow: an agent whose reasoning step is code."""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from pydantic import BaseModel, JsonValue, TypeAdapter, ValidationError

from perdure.actors.agent import threads
from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.custom import CustomEvent
from perdure.actors.agent.delegation import AgentTool
from perdure.actors.agent.hooks import Hook
from perdure.actors.agent.model import ModelChunk, ModelRequest, ToolCallChunk
from perdure.actors.agent.options import ExecutionConfig, GenerateOptions, check_sync
from perdure.actors.agent.output import OUTPUT_TOOL, REMINDER
from perdure.actors.agent.permissions import Permissions
from perdure.actors.agent.planning import Plan, PlanError, PlanRequest
from perdure.actors.agent.tools import Tool
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import as_text, describe_error, problems
from perdure.projections.family import CHILD_REASON
from perdure.projections.messages import Message
from perdure.teams.changes import between
from perdure.teams.engine import Answer, Frame, Handler, Round
from perdure.teams.flows import Part, as_flow, checked_bound
from perdure.teams.scope import (
    Advanced,
    Observed,
    Restored,
    Scope,
    ScopeKeeper,
    as_json,
)
from perdure.teams.steps import Flow

REQUEST = "request"
ROUNDS = 100_000  # of one turn

_OPTIONS = GenerateOptions(stream=False, execution=ExecutionConfig(max_attempts=1))


class AgentOptions(TypedDict, total=False):
    """As an `Agent` takes them. They apply to the workflow's own steps, and not to its agents."""

    description: str
    output: Any
    deps: Callable[[], Any]
    hooks: Iterable[Hook]
    permissions: Permissions
    tool_execution: ExecutionConfig
    replicas: int


class Workflow(Agent):
    """Runs a flow of steps for each message. Each of its sessions has a `Scope`.

    Args:
        inputs: The keys that a message fills, with their types. One key takes the message itself,
            and several take a JSON object. By default the text is `request`.
        state: What a new session's scope holds.
        result: The key, or a function of the scope, that gives the answer. By default the flow's.
        types: Pydantic models that the scope may hold, besides those that inputs and steps name.
        on_error: Decides on a step that failed. With None as its answer, the turn fails.
        max_retries: How often it may have one step run again.

    Attributes:
        scope: `session.state(workflow.scope)` is the session's `Scope`.
    """

    def __init__(
        self,
        name: str,
        flow: Part,
        *,
        inputs: Mapping[str, Any] | None = None,
        state: Mapping[str, Any] | None = None,
        result: str | Callable[[Scope], Any] | None = None,
        types: Iterable[type[BaseModel]] = (),
        on_error: Handler | None = None,
        max_retries: int = 3,
        **options: Unpack[AgentOptions],
    ) -> None:
        flow, inputs = as_flow(flow), inputs or {REQUEST: str}
        if unknown := options.keys() - AgentOptions.__optional_keys__:
            raise ConfigurationError(f"A workflow has no option {min(unknown)}.")
        if not isinstance(inputs, Mapping):
            raise ConfigurationError("inputs maps each key to its type, as in {'topic': str}.")
        check_sync(result, "result")
        check_sync(on_error, "on_error")
        if result is None and (output := options.get("output")) not in (None, str):
            flow = flow._answering(output)
        named = [*inputs.values(), *(step._model for step in flow._steps())]
        named += map(type, (state or {}).values())
        models = [each for each in named if isinstance(each, type) and issubclass(each, BaseModel)]
        self.scope: Capability = self._keeper(Scope(state, types=[*types, *models]))
        known = flow._check(frozenset([*inputs, *(state or ())]))
        if isinstance(result, str) and result not in known:
            raise ConfigurationError(f"The result of {name!r} is {result!r}, which nothing writes.")
        retries = checked_bound(max_retries + 1, "max_retries + 1", 101) - 1
        plan = _Plan(flow, inputs, result, on_error, retries, options.get("output") is not None)
        super().__init__(
            name,
            model=plan,
            tools=_tools_of(flow),
            capabilities=[self.scope],
            options=_OPTIONS,
            max_iterations=ROUNDS,
            **options,
        )
        self._inputs = tuple(inputs)

    def restore(self, scope: Scope) -> CustomEvent:
        """For `session.emit`: the session's scope becomes a copy of this one."""
        if not isinstance(scope, Scope):
            raise ConfigurationError("restore takes a Scope. See Scope.from_json.")
        return Restored(scope=scope._whole())

    def _keeper(self, initial: Scope) -> ScopeKeeper:
        return ScopeKeeper(initial)


def _tools_of(flow: Flow) -> list[Tool[..., Any]]:
    tools: dict[str, Tool[..., Any]] = {}
    for step in flow._steps():
        tool = step._tool
        first = tools.setdefault(tool.name, tool)
        same = (first.function, first._delegate) == (tool.function, tool._delegate)
        if isinstance(first, AgentTool) and isinstance(tool, AgentTool):
            same = same and first._agent is tool._agent
        if not (same and first._options == tool._options):
            raise ConfigurationError(
                f"Two different steps come to the name {tool.name}. Rename the agent, or the "
                "function with tool(function, name=...)."
            )
    return list(tools.values())


class _Plan(Plan):
    def __init__(
        self,
        flow: Flow,
        inputs: Mapping[str, Any],
        result: str | Callable[[Scope], Any] | None,
        on_error: Handler | None,
        max_retries: int,
        typed: bool,
    ) -> None:
        self._flow = flow
        # For a turn that has an output of its own. Its frames are the same.
        self._asked = flow if typed or result is not None else flow._answering(None)
        self._result = result
        self._on_error = on_error
        self._max_retries = max_retries
        self._typed = typed
        self._members = {step._tool.name: step._member for step in flow._steps() if step._member}
        try:
            self._inputs = {key: TypeAdapter(kind) for key, kind in inputs.items()}
        except Exception as error:
            raise ConfigurationError(
                f"pydantic cannot read the type of an input ({describe_error(error):.200})."
            ) from None

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelChunk]:
        assert isinstance(request, PlanRequest)
        if not request.tools and any(self._flow._steps()):
            raise PlanError("MAX_ITERATIONS", f"A workflow's turn has at most {ROUNDS:,} rounds.")
        # In a thread, since conditions and planners are users' code.
        for chunk in await threads.call(self._advance, request):
            yield chunk

    def _advance(self, request: PlanRequest) -> list[ModelChunk]:
        context = request.context
        scope: Scope = context.state(ScopeKeeper)
        scope._emit = context.emit
        answers, said = _since_the_last_reply(request.messages)
        frame = Frame.model_validate(scope._progress["frame"]) if scope._progress else None
        if frame and scope._progress["turn"] != context.turn_id:
            Round(scope, answers).salvage(self._flow, frame)
            frame = None
        self._note(scope, answers, said)
        input = None if frame else self._take_inputs(scope, said)
        round = Round(scope, answers, self._on_error, self._max_retries, request.retrying)
        flow = self._asked if OUTPUT_TOOL in [each.name for each in request.tools] else self._flow
        if not (frame and frame.done):
            frame = round.run(flow, frame, input)
        elif not request.retrying:
            _check_not_sent_back(said)
        saved = frame.model_dump(mode="json", exclude_defaults=True)
        progress = {"turn": context.turn_id, "frame": saved}
        scope._record(Advanced(changes=tuple(between(scope._progress, progress))))
        if frame.done:
            typed = self._typed or any(step._answers_turn for step in flow._steps())
            return [self._answer(scope, frame.result, typed)]
        calls = enumerate(round.calls)
        return [ToolCallChunk(at, name, json.dumps(arguments)) for at, (name, arguments) in calls]

    def _note(self, scope: Scope, answers: list[Answer], said: list[Message]) -> None:
        """Also after a turn that was cancelled, whose members did observe what they were sent."""
        for call, message in answers:
            if CHILD_REASON in message.metadata and (member := self._members.get(call.name)):
                scope._record(Observed(member=member, count=call.input["through"]))
        for message in said:
            if message.input_kind != "hint":
                scope._remark(None, message.text)

    def _take_inputs(self, scope: Scope, said: list[Message]) -> JsonValue:
        requests = [each for each in said if not each.input_kind]
        if not requests:  # `call()` without a message runs on the scope as it is
            return as_json(scope.get(next(iter(self._inputs)), ""))
        if requests[-1].media:
            raise PlanError("INVALID_INPUT", "A workflow takes text. Send media to an agent.")
        text, keys = requests[-1].text, list(self._inputs)
        if len(keys) == 1:
            scope[keys[0]] = value = self._validated(keys[0], text, or_as_text=True)
            return as_json(value)
        try:
            given = json.loads(text)
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict) or given.keys() != set(keys):
            raise PlanError("INVALID_INPUT", f"Send a JSON object with the keys {', '.join(keys)}.")
        scope.update({key: self._validated(key, json.dumps(given[key])) for key in keys})
        return text

    def _validated(self, key: str, text: str, or_as_text: bool = False) -> Any:
        adapter = self._inputs[key]
        try:
            if or_as_text:
                try:
                    return adapter.validate_python(text)
                except ValidationError:
                    pass
            return adapter.validate_json(text)
        except ValidationError as error:
            raise PlanError(
                "INVALID_INPUT", f"The input {key!r} is wrong: {problems(error)}."
            ) from None

    def _answer(self, scope: Scope, result: Any, typed: bool) -> str:
        if callable(self._result):
            result = self._result(scope)
        elif self._result is not None:
            if self._result not in scope:
                raise PlanError("STEP_FAILED", f"No step has written the result, {self._result!r}.")
            result = scope._json(self._result)
        return json.dumps(as_json(result)) if typed else as_text(result)


def _check_not_sent_back(said: list[Message]) -> None:
    """After its end a flow is asked again for a steer, or for a repair, which code cannot make."""
    if said and said[-1].input_kind == "hint":
        why = said[-1].text.removesuffix(REMINDER).strip()
        raise PlanError("INVALID_OUTPUT", f"The workflow's result was refused. {why}")


def _since_the_last_reply(messages: Sequence[Message]) -> tuple[list[Answer], list[Message]]:
    start = len(messages)
    while start and messages[start - 1].role != "assistant":
        start -= 1
    calls = messages[start - 1].tool_calls if start else []
    answers = list(map(Answer, calls, messages[start:]))
    return answers, [each for each in messages[start:] if each.role == "user"]
