"""One round of a workflow: take the last calls' results, and walk the planners to the next calls.

Where each planner stands is a tree of frames, which commits with the calls that it waits for.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel, JsonValue

from perdure.actors import limits
from perdure.actors.agent.planning import PlanError
from perdure.actors.session.results import as_it_ran
from perdure.actors.text import excerpt
from perdure.projections.family import CHILD_REASON
from perdure.projections.messages import Message, ToolUse
from perdure.teams.flows import Done, Next, Planner, changed
from perdure.teams.scope import Invocation, Invoked, Scope, Written, as_json
from perdure.teams.steps import Flow, MissingInputError, Step

IDLE_DECISIONS = 10_000  # in a row, without any call
ERROR_CHARS = 2000


@dataclass(frozen=True)
class Failure:
    """What an error handler is given. It may write to the scope."""

    step: str
    error: str
    attempts: int
    scope: Scope


@dataclass(frozen=True)
class Retry:
    """An error handler's answer: run the step again, on the scope as it is now."""


@dataclass(frozen=True)
class Substitute:
    """An error handler's answer: go on as if the step had given this."""

    result: Any


Handler = Callable[[Failure], Retry | Substitute | None]


class Frame(BaseModel):
    name: str
    kind: str  # a planner's class, or a step's tool
    position: JsonValue = None
    inner: list["Frame"] = []
    given: dict[str, JsonValue] = {}
    attempts: int = 0
    done: bool = False
    result: JsonValue = None


class Answer(NamedTuple):
    call: ToolUse
    message: Message


class Round:
    def __init__(
        self,
        scope: Scope,
        answers: list[Answer],
        on_error: Handler | None = None,
        max_retries: int = 0,
        retrying: bool = False,
    ) -> None:
        self.calls: list[tuple[str, dict[str, Any]]] = []
        self._scope = scope
        self._answers: Iterator[Answer] = iter(answers)
        self._on_error = on_error
        self._max_retries = max_retries
        self._retrying = retrying
        self._failures: list[str] = []
        self._decisions = 0

    def run(self, flow: Flow, frame: Frame | None, input: JsonValue) -> Frame:
        """Raises `PlanError`, and then nothing of this round is to be kept."""
        if frame is None:
            frame = self._start(flow, input)
        else:
            self._continue(flow, frame)
        if self._failures:
            raise PlanError("STEP_FAILED", " ".join(self._failures))
        if len(self.calls) > (most := limits.CALLS_PER_REPLY):
            raise PlanError(
                "STEP_FAILED", f"At most {most} steps run at once. Lower max_concurrency."
            )
        return frame

    def salvage(self, flow: Flow, frame: Frame) -> None:
        """Keep the results of the round at which a turn failed or was cancelled. Nothing runs."""
        for step, waiting in _waiting(flow, frame):
            answer = next(self._answers, None)
            if step and answer and answer.message.tool_results[0].state == "success":
                self._take(step, waiting, answer)

    def _start(self, flow: Flow, input: JsonValue) -> Frame:
        frame = Frame(name=flow.name, kind=_kind_of(flow))
        if isinstance(flow, Step):
            frame.given = ({"": input} if flow._reads_previous else {}) | flow._given
            if not self._call(flow, frame):
                frame.done, frame.result = True, input
        else:
            assert isinstance(flow, Planner)
            self._plan(flow, frame, [input])
        return frame

    def _continue(self, flow: Flow, frame: Frame) -> None:
        if frame.kind != _kind_of(flow):
            raise changed(f"{frame.name!r} was {frame.kind}, and is now {_kind_of(flow)}")
        if isinstance(flow, Step):
            self._take(flow, frame, next(self._answers))
            return
        assert isinstance(flow, Planner)
        for inner in frame.inner:
            if not inner.done:
                self._continue(flow._part(inner.name), inner)
        if all(inner.done for inner in frame.inner):
            self._plan(flow, frame, [inner.result for inner in frame.inner])

    def _plan(self, planner: Planner, frame: Frame, results: list[Any]) -> None:
        while not self._failures:
            self._decisions += 1
            if self._decisions > IDLE_DECISIONS:
                raise PlanError("STEP_FAILED", f"{planner.name} goes on and on without a step.")
            decided = planner.plan(self._scope, frame.position, results)
            if isinstance(decided, Done):
                frame.done, frame.result = True, as_json(decided.result)
                frame.position, frame.inner = None, []
                return
            if not isinstance(decided, Next):
                raise TypeError(f"{planner.name}'s plan returns Next or Done, not {decided!r:.60}.")
            input = results[0] if len(results) == 1 else results
            input = as_json(input if decided.input is None else decided.input)
            frame.position = True if decided.position is None else as_json(decided.position)
            frame.inner = [self._start(_own(planner, part), input) for part in decided.parts]
            if not all(inner.done for inner in frame.inner):
                return
            results = [inner.result for inner in frame.inner]

    def _call(self, step: Step, frame: Frame) -> bool:
        """False if it is skipped."""
        frame.attempts += 1
        try:
            self.calls.append((step._tool.name, step._arguments(self._scope, frame.given)))
        except MissingInputError as missing:
            if step.optional:
                return False
            self._failed(step, frame, f"The scope has no {missing.args[0]!r}.", may_resume=False)
        # The call holds it now. A fan-out's frames would each hold another copy.
        frame.given.pop("", None)
        return True

    def _take(self, step: Step, frame: Frame, answer: Answer) -> None:
        [result] = answer.message.tool_results
        input, text = as_it_ran(*answer)
        if step._reads_previous:
            frame.given[""] = answer.call.input.get("message")  # in case it runs again
        if result.state != "success":
            self._failed(step, frame, text)
            return
        reason = answer.message.metadata.get(CHILD_REASON)
        if reason == "OBSERVED":
            frame.done = True
            return
        value: JsonValue = text
        if step._is_json and reason in (None, "STRUCTURED_OUTPUT"):
            try:
                value = json.loads(text)
            except ValueError:  # it is text, as a person's word for a reconciled call may be
                if len(text) >= (most := limits.in_force().tool_result_chars):
                    error = (
                        f"Its result has over {most:,} characters (the limit tool_result_chars)."
                    )
                    self._failed(step, frame, error)
                    return
        self._finish(step, frame, input, value)
        if step._member:
            frame.result = {"text": text, "reason": reason}
        elif step._kind == "agent" and step._remarks:
            self._scope._remark(step.name, text)

    def _finish(self, step: Step, frame: Frame, input: JsonValue, value: JsonValue) -> None:
        frame.done, frame.result, frame.given = True, value, {}
        invocation = Invocation(step=step.name, kind=step._kind, input=input, output=value)
        self._scope._record(Invoked(invocation=invocation))
        if step.output_key:
            kind = step._model.__name__ if step._model and isinstance(value, dict) else None
            self._scope._record(Written(key=step.output_key, value=value, kind=kind))

    def _failed(self, step: Step, frame: Frame, error: str, may_resume: bool = True) -> None:
        error = excerpt(error, ERROR_CHARS)
        decided: object = None
        if self._retrying and may_resume:
            decided, frame.attempts = Retry(), 0
        elif self._on_error:
            decided = self._on_error(Failure(step.name, error, frame.attempts, self._scope))
        if isinstance(decided, Substitute):
            self._finish(step, frame, None, value := as_json(decided.result))
            if step._member:
                frame.result = {"text": str(value), "reason": None}
        elif isinstance(decided, Retry) and frame.attempts <= self._max_retries:
            frame.done = not self._call(step, frame) or frame.done
        elif isinstance(decided, Retry | None):
            self._failures.append(f"The step {step.name!r} failed: {error}")
        else:
            raise TypeError(
                f"on_error returns Retry(), Substitute(...) or None, not {decided!r:.60}."
            )


def _waiting(flow: Flow | None, frame: Frame) -> Iterator[tuple[Step | None, Frame]]:
    """The frames that made a call, in order. A deploy may have removed a frame's step."""
    if frame.done:
        return
    if not frame.inner:
        yield flow if isinstance(flow, Step) and _kind_of(flow) == frame.kind else None, frame
    for inner in frame.inner:
        yield from _waiting(
            flow.parts.get(inner.name) if isinstance(flow, Planner) else None, inner
        )


def _kind_of(flow: Flow) -> str:
    return flow._tool.name if isinstance(flow, Step) else type(flow).__name__


def _own(planner: Planner, part: object) -> Flow:
    if not (isinstance(part, Flow) and part.name in planner.parts):
        raise TypeError(f"{planner.name} may run only what is in its `parts`, not {part!r:.60}.")
    return part
