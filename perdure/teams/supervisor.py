"""The planner that asks a model."""

import json
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field, JsonValue

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.model import Model
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import as_text
from perdure.teams.flows import Done, Next, Part, Planner, checked_bound
from perdure.teams.scope import Scope
from perdure.teams.steps import Step

Result = Literal["last", "summary", "scored"]
Memory = Literal["chat_memory", "summarization", "both"]

REMEMBERED_MESSAGES = 20
DONE = "done"
_CHOOSE, _SUM_UP, _SCORE = "(choose)", "(sum up)", "(score)"
_INSTRUCTIONS = (
    "You direct a team, and do none of its work yourself. Answer in the form that is asked for."
)


class Choice(BaseModel):
    agent_name: str = Field(description=f"Who works next, or `{DONE}`.")
    arguments: dict[str, JsonValue] = Field(default_factory=dict)


class Scores(BaseModel):
    first: float = Field(description="How well the first answers the request, from 0 to 1.")
    second: float


class Supervisor(Planner):
    """A model picks one step after another, by their descriptions, until it says `done`.

    It is told the planner's input, and the scope's `supervisor_context` if there is one.

    Args:
        name: Also that of the agent that chooses, so it has to be unique in a runtime.
        result: The `last` step's, the model's `summary`, or whichever it has `scored` higher.
        memory: The model keeps its last 20 messages, is given a summary of the scope's
            conversation, or both.
    """

    def __init__(
        self,
        *steps: Part,
        model: Model | str,
        max_invocations: int = 10,
        result: Result = "last",
        memory: Memory = "chat_memory",
        name: str = "supervisor",
    ) -> None:
        if result not in get_args(Result) or memory not in get_args(Memory):
            raise ConfigurationError(
                f"A supervisor's result is one of {get_args(Result)}, and its memory one of "
                f"{get_args(Memory)}."
            )
        chooser = Agent(name, model=model, instructions=_INSTRUCTIONS, window=REMEMBERED_MESSAGES)
        super().__init__(
            *steps,
            Step(chooser, name=_CHOOSE, output=Choice, remember=memory != "summarization"),
            Step(chooser, name=_SUM_UP),
            Step(chooser, name=_SCORE, output=Scores),
            name=name,
        )
        team = list(self.parts.values())[: len(steps)]
        self._team = {each.name: each for each in team if isinstance(each, Step)}
        if not steps or len(self._team) < len(steps) or DONE in self._team:
            raise ConfigurationError(
                f"A supervisor takes one or more steps, none named {DONE!r}. Make a planner a "
                "Workflow, with a description."
            )
        for own in (_CHOOSE, _SUM_UP, _SCORE):
            self._own(own)._remarks = False
        self._most = checked_bound(max_invocations, "max_invocations")
        self._result, self._memory = result, memory

    def plan(self, scope: Scope, position: Any, results: list[Any]) -> Next | Done:
        [result] = results
        if position is None:
            return self._consult(scope, {"request": result, "news": [], "last": None})
        phase = position.pop("phase")
        if phase == _SUM_UP:
            return self._ask(_CHOOSE, self._question(scope, position, result), position)
        if phase == _SCORE:
            return Done(position["last" if result["first"] >= result["second"] else "summary"])
        if phase == _CHOOSE:
            return self._obey(scope, position, Choice.model_validate(result))
        position["last"] = result
        return self._after(scope, position, f"{phase} answered: {as_text(result)}")

    def _obey(self, scope: Scope, position: dict[str, Any], choice: Choice) -> Next | Done:
        name, arguments = choice.agent_name, choice.arguments
        if name not in self._team and name.lower() == DONE:
            return self._conclude(position, arguments.get("response"))
        if (step := self._team.get(name)) is None:
            return self._after(scope, position, f"There is no agent named {name!r:.80}.")
        known = {key: arguments[key] for key in (*step.inputs, *step._wants) if key in arguments}
        if missing := [key for key in step.inputs if key not in known and key not in scope]:
            return self._after(scope, position, f"{name} needs the argument {missing[0]}.")
        message = arguments.get("request") or position["request"]
        return Next([step.given(message, **known)], position | {"phase": name})

    def _after(self, scope: Scope, position: dict[str, Any], news: str) -> Next | Done:
        """A wrong choice counts too, so that a confused model comes to an end."""
        position["news"].append(news)
        if len(position["news"]) >= self._most:
            return Done(position["last"])
        return self._consult(scope, position)

    def _consult(self, scope: Scope, position: dict[str, Any]) -> Next:
        if self._memory == "chat_memory":
            return self._ask(_CHOOSE, self._question(scope, position), position)
        lines = [f"{each.speaker or 'user'}: {each.text}" for each in scope.context]
        text = "\n\n".join(
            ["Sum up this conversation briefly.", *lines[-10 * REMEMBERED_MESSAGES :]]
        )
        return self._ask(_SUM_UP, text, position)

    def _question(self, scope: Scope, position: dict[str, Any], summary: str | None = None) -> str:
        team = [
            {
                "name": name,
                "description": step.description,
                "arguments": [*step.inputs, *step._wants] or ["request"],
            }
            for name, step in self._team.items()
        ]
        news = position["news"][-1:] if self._memory == "chat_memory" else position["news"]
        parts: list[Any] = [
            f"The team: {json.dumps(team, ensure_ascii=False)}",
            f"The request: {as_text(position['request'])}",
            "supervisor_context" in scope
            and f"Bear in mind: {as_text(scope['supervisor_context'])}",
            summary and f"The conversation so far: {summary}",
            *news,
            f"Choose who works next. Once the request is met, choose `{DONE}`, with a summary of "
            "what was done as the argument `response`.",
        ]
        return "\n\n".join(filter(None, parts))

    def _conclude(self, position: dict[str, Any], summary: JsonValue) -> Next | Done:
        last = position["last"]
        if last is None or summary is None:
            return Done(summary if last is None else last)
        if self._result != "scored":
            return Done(last if self._result == "last" else summary)
        text = (
            f"Score two answers to this request: {as_text(position['request'])}\n\n"
            f"First: {as_text(last)}\n\nSecond: {as_text(summary)}"
        )
        return self._ask(_SCORE, text, position | {"summary": summary})

    def _ask(self, phase: str, text: str, position: dict[str, Any]) -> Next:
        return Next([self._own(phase).given(text)], position | {"phase": phase})

    def _own(self, name: str) -> Step:
        step = self.parts[name]
        assert isinstance(step, Step)
        return step
