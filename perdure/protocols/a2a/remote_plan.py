"""A remote agent's reasoning step: from where its task stands to the next calls, or the reply."""

import json
from collections.abc import AsyncIterator, Sequence
from typing import Any

from perdure.actors.agent.model import ModelChunk, ModelRequest, ToolCallChunk
from perdure.actors.agent.output import OUTPUT_TOOL, REMINDER
from perdure.actors.agent.planning import Plan, PlanError, PlanRequest
from perdure.eventstore.events import new_id
from perdure.projections.messages import Message
from perdure.protocols.a2a.remote_calls import Calls
from perdure.protocols.a2a.remote_state import Standing

STEPS = 1000  # of one turn; a question takes two

Call = tuple[str, dict[str, Any]]
_WAIT: Call = ("a2a_wait", {})


class RemotePlan(Plan):
    def __init__(self, name: str) -> None:
        self._name = name

    async def stream(self, request: ModelRequest) -> AsyncIterator[ModelChunk]:
        assert isinstance(request, PlanRequest)
        if not request.tools:
            raise PlanError("MAX_ITERATIONS", f"A remote agent's turn has at most {STEPS:,} steps.")
        committed: Standing = request.context.state(Calls)
        standing = self._next(committed, request)
        if standing != committed:
            request.context.emit(standing)
        if standing.phase == "completed":
            yield standing.text
            return
        for at, (name, arguments) in enumerate(_calls(standing, request)):
            yield ToolCallChunk(at, name, json.dumps(arguments))

    def _next(self, standing: Standing, request: PlanRequest) -> Standing:
        context, messages = request.context, request.messages
        if standing.log_id != (log_id := context._served.log_id):
            # A fork must not talk into the context of the session that it came from.
            standing = Standing(log_id=log_id, through=standing.through)
        unsent = _said(messages, standing.through)
        if standing.turn_id != context.turn_id:
            if not unsent:
                raise PlanError("INVALID_INPUT", "A remote agent needs a message.")
            return _opening(standing, context.turn_id, standing.through, unsent[-1].id)
        if not request.retrying:
            if problem := standing.problem:
                raise PlanError(problem.reason, f"The remote agent {self._name!r} {problem.text}")
            _check_calls(messages)
        if standing.phase == "ended":
            return _opening(standing, context.turn_id, standing.after, standing.through)
        if standing.phase == "completed" and unsent:
            return _opening(standing, context.turn_id, standing.through, unsent[-1].id)
        return standing.but(problem=None)


def _opening(last: Standing, turn_id: str, after: str, through: str) -> Standing:
    """A new task in the same context."""
    return Standing(
        log_id=last.log_id,
        turn_id=turn_id,
        context_id=last.context_id,
        phase="unsent",
        message_id=new_id(),
        after=after,
        through=through,
        leftover=last.open_task or last.leftover,
    )


def _calls(standing: Standing, request: PlanRequest) -> list[Call]:
    if standing.phase == "asking":
        return [("a2a_ask", {"question": standing.text})]
    if standing.phase == "working":
        return [_WAIT]
    message = standing.text if standing.task_id else _request(standing, request)
    # In one reply, so that the commit of the task's id also starts the call that hears a stop.
    return [("a2a_send", {"message": message}), _WAIT]


def _request(standing: Standing, request: PlanRequest) -> str:
    said = _said(request.messages, standing.after, standing.through)
    # Any earlier request is of a turn that was given up before it was sent.
    given_up = [each.id for each in said if not each.input_kind][:-1]
    said = [each for each in said if each.id not in given_up]
    if any(each.media for each in said if not each.input_kind):
        raise PlanError("INVALID_INPUT", "A remote agent takes text.")
    texts = [
        each.text.removesuffix(REMINDER).strip() if each.input_kind == "hint" else each.text
        for each in said
    ]
    texts += [
        f"Answer with only JSON that fits this schema: {json.dumps(_unwrapped(each.parameters))}"
        for each in request.tools
        if each.name == OUTPUT_TOOL
    ]
    return "\n\n".join(texts)


def _unwrapped(schema: dict[str, Any]) -> dict[str, Any]:
    """As a tool's arguments, a value that is no object is inside one. As a reply it is bare."""
    if "title" in schema or list(schema.get("properties", ())) != ["value"]:
        return schema
    return dict(schema["properties"]["value"]) | {k: v for k, v in schema.items() if k == "$defs"}


def _said(messages: Sequence[Message], after: str, through: str = "") -> list[Message]:
    said: list[Message] = []
    for message in reversed(messages):
        if message.id == after:
            break
        if message.id == through:
            said.clear()
        if message.role == "user":
            said.append(message)
    return said[::-1]


def _check_calls(messages: Sequence[Message]) -> None:
    """A call that failed has recorded nothing, and would be asked for again and again."""
    for message in reversed(messages):
        if message.role == "assistant":
            return
        for result in message.tool_results:
            if result.state != "success":
                raise PlanError("ERROR", f"{result.name} failed: {result.text}")
