"""The leaves of a workflow. Each is one call: to an agent, to a function, or to a person."""

import copy
import hashlib
import json
import string
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, Self, get_type_hints

from pydantic import BaseModel, JsonValue

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.delegation import AgentTool, tool_name
from perdure.actors.agent.output import Output
from perdure.actors.agent.tools import Tool
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import as_text
from perdure.projections.family import Delegate
from perdure.teams.scope import Scope, as_json

_ANY_ARGUMENTS = {"type": "object"}


class MissingInputError(Exception):
    """Holds the key."""


class Flow:
    """A step or a planner. Among its siblings it goes by its name, which a position refers to."""

    name: str

    def _steps(self) -> Iterator["Step"]:
        raise NotImplementedError

    def _writes(self) -> set[str]:
        raise NotImplementedError

    def _check(self, known: frozenset[str]) -> frozenset[str]:
        """Given the keys that may be in the scope before it, those that may be after it."""
        raise NotImplementedError

    def _answering(self, output: Any) -> "Flow":
        """The same, with the agent that surely has the last word told to answer in this type.

        None stands for the type that the turn's caller gave.
        """
        return self


class Step(Flow):
    """An agent or a function, with what it reads from the scope and what it writes.

    A function's parameters are keys of the scope. An agent is sent `prompt`, or else its `inputs`,
    or else the result of what ran before it.

    Args:
        output_key: Where its result goes.
        prompt: A text in which `{key}` stands for the scope's value.
        output: A type that the agent's answer must fit, in place of the agent's own.
        optional: Skip it when an input is missing.
        remember: The agent keeps one session for all of this workflow session's calls.
    """

    def __init__(
        self,
        action: Agent | Callable[..., Any],
        *,
        output_key: str | None = None,
        prompt: str | None = None,
        inputs: Iterable[str] = (),
        output: Any = None,
        optional: bool = False,
        remember: bool = False,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        self.output_key = output_key
        self.optional = optional
        self.inputs: tuple[str, ...] = (inputs,) if isinstance(inputs, str) else tuple(inputs)
        self._prompt = prompt
        self._kind: Literal["agent", "function", "human"] = "agent"
        self._wants: tuple[str, ...] = ()  # keys that it can do without
        self._as_object = False
        self._remarks = True  # whether an agent's reply joins the scope's conversation
        self._member: str | None = None  # under which it observes the conversation
        self._answers_turn = False
        self._given: dict[str, JsonValue] = {}
        if isinstance(action, Agent):
            self._call_agent(action, output, remember)
        elif prompt is not None or self.inputs or output is not None or remember:
            raise ConfigurationError(
                "Only an agent's step takes prompt, inputs, output or remember. A function's "
                "parameters name its inputs."
            )
        elif Scope in getattr(action, "__annotations__", {}).values():
            raise ConfigurationError(
                "A step does not take or return the Scope. Name the keys that it reads as its "
                "parameters, and the one that it writes as its output_key."
            )
        else:
            self._call_function(action if isinstance(action, Tool) else Tool(action))
        self.name = name or self.name
        self.description: str = self.description if description is None else description
        if not isinstance(output_key, str | None) or not isinstance(self.name, str):
            raise ConfigurationError("A step's name and its output_key are strings.")

    def _call_agent(self, agent: Agent, output: Any, remember: bool) -> None:
        self.name, self.description = agent.name, agent.description
        self._returns = agent.output if output is None else output
        self._is_json = self._returns is not None
        if self._prompt is not None:
            self.inputs = _keys_in(self._prompt)
        elif len(agent._inputs) > 1:
            self.inputs, self._as_object = self.inputs or agent._inputs, True
        schema = None if output is None else Output.of_type(output).schema
        member = "member" if remember else None
        delegate = Delegate(agent=agent.name, member=member, output_schema=schema)
        typed = f"_as_{_type_name(output, schema)}" if schema else ""
        name = tool_name("ask_" if remember else "run_", agent.name + typed)
        self._tool: Tool[..., Any] = AgentTool(
            agent, delegate, name=name, parameters=_ANY_ARGUMENTS
        )

    def _call_function(self, tool: Tool[..., Any]) -> None:
        self._tool, self._kind, self._is_json = tool, "function", True
        self.name, self.description = tool.name, tool.schema.description
        schema = tool.schema.parameters
        self.inputs = tuple(schema.get("required", ()))
        self._wants = tuple(key for key in schema["properties"] if key not in self.inputs)
        try:
            self._returns = get_type_hints(tool.function).get("return")
        except (NameError, TypeError):
            self._returns = None

    def given(self, previous: Any = None, /, **arguments: Any) -> Self:
        """For a planner: this step, with a message or values of its own in place of the scope's."""
        bound = copy.copy(self)
        bound._given = {key: as_json(value) for key, value in arguments.items()}
        if previous is not None:
            bound._given[""] = as_json(previous)
        return bound

    def _answering(self, output: Any) -> Flow:
        tool = self._tool
        if self._is_json or not (isinstance(tool, AgentTool) and tool._agent and tool._delegate):
            return self
        typed = copy.copy(self)
        if output is None:
            typed._is_json = typed._answers_turn = True
            return typed
        typed._call_agent(tool._agent, output, remember=tool._delegate.member is not None)
        typed.name, typed.description = self.name, self.description
        return typed

    @property
    def _model(self) -> type[BaseModel] | None:
        kind = self._returns
        return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None

    @property
    def _reads_previous(self) -> bool:
        return self._kind == "agent" and not (self.inputs or self._member or self._prompt)

    def _arguments(self, scope: Scope, given: Mapping[str, JsonValue]) -> dict[str, Any]:
        """Raises `MissingInputError`."""
        values = {}
        for key in (*self.inputs, *self._wants):
            if key in given or key in scope:
                values[key] = given[key] if key in given else scope._json(key)
            elif key in self.inputs:
                raise MissingInputError(key)
        if self._kind == "function":
            return values
        if self._member:
            return self._conversing(scope, given)
        text = self._text(values, given.get(""))
        if self._answers_turn:
            return {"message": text, "answers_turn": True}
        return {"question" if self._kind == "human" else "message": text}

    def _text(self, values: dict[str, JsonValue], previous: JsonValue) -> str:
        if self._prompt is not None:
            return self._prompt.format_map({key: as_text(each) for key, each in values.items()})
        if self._as_object:
            return json.dumps(values, ensure_ascii=False)
        if len(values) > 1:
            return "\n\n".join(f"{key}: {as_text(each)}" for key, each in values.items())
        return as_text(next(iter(values.values()), previous))

    def _conversing(self, scope: Scope, given: Mapping[str, Any]) -> dict[str, Any]:
        assert self._member is not None
        lines = [*given.get("preface", ()), *unseen(scope, self._member)]
        message = None if given.get("silent") else lines.pop() if lines else "It is your turn."
        return {"message": message, "observed": lines, "through": len(scope.context)}

    def _steps(self) -> Iterator["Step"]:
        yield self

    def _writes(self) -> set[str]:
        return {self.output_key} if self.output_key else set()

    def _check(self, known: frozenset[str]) -> frozenset[str]:
        if not self.optional and (missing := [key for key in self.inputs if key not in known]):
            raise ConfigurationError(
                f"The step {self.name!r} reads {missing[0]!r}, which nothing before it writes. "
                "Make that an input of the workflow or an earlier step's output_key, or the step "
                f"optional. It could read: {', '.join(sorted(known)) or 'nothing'}."
            )
        return known | self._writes()

    def __repr__(self) -> str:
        return f"<Step {self.name}>"


def ask_person(question: str) -> str:
    """Wait for a person's answer."""
    raise ConfigurationError("A session runs this tool, and `respond` gives its result.")


_ASK_PERSON = Tool(ask_person, external=True)


class Human(Step):
    """Suspends the turn until `respond` answers. In `question`, `{key}` is the scope's value."""

    def __init__(
        self,
        question: str,
        *,
        output_key: str | None = None,
        optional: bool = False,
        name: str = "human",
    ) -> None:
        super().__init__(_ASK_PERSON, output_key=output_key, optional=optional, name=name)
        self._kind, self._is_json = "human", False
        self._prompt, self.inputs = question, _keys_in(question)


def member(agent: Agent) -> Step:
    """An agent that takes part in the scope's conversation."""
    if not isinstance(agent, Agent):
        raise ConfigurationError(f"{agent!r:.60} must be an Agent to take part in a conversation.")
    step = Step(agent, remember=True)
    step._member, step.inputs = agent.name, ()
    return step


def unseen(scope: Scope, member: str) -> list[str]:
    return [
        f"{each.speaker}: {each.text}" if each.speaker else each.text
        for each in scope.context[scope._observed.get(member, 0) :]
        if each.speaker != member and each.text.strip()
    ]


def _type_name(kind: Any, schema: dict[str, Any]) -> str:
    """`list[int]` and `list[str]` have the same `__name__`."""
    if isinstance(kind, type):
        return kind.__name__
    return hashlib.sha256(json.dumps(schema, sort_keys=True).encode()).hexdigest()[:8]


def _keys_in(template: str) -> tuple[str, ...]:
    try:
        fields = [each[1:] for each in string.Formatter().parse(template) if each[1] is not None]
    except (ValueError, TypeError):
        fields = [("", "", None)]
    if not all(key and key.isidentifier() and not (spec or how) for key, spec, how in fields):
        raise ConfigurationError(
            f"In {template!r:.80}, write a key of the scope as {{key}}, and a brace twice."
        )
    return tuple(dict.fromkeys(str(key) for key, _, _ in fields))
