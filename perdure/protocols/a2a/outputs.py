"""A task and its changes in the protocol's types."""

import json
from collections.abc import Iterator
from typing import Any

from a2a import types as a2a
from google.protobuf.json_format import ParseDict, ParseError

from perdure.projections import events as ev
from perdure.projections.media import UrlSource
from perdure.projections.messages import Part
from perdure.protocols.a2a.tasks import TaskView

ARTIFACT = "reply"

STATES: dict[ev.TurnStatus, a2a.TaskState] = {
    "queued": a2a.TaskState.TASK_STATE_SUBMITTED,
    "running": a2a.TaskState.TASK_STATE_WORKING,
    "suspended": a2a.TaskState.TASK_STATE_INPUT_REQUIRED,
    "interrupted": a2a.TaskState.TASK_STATE_INPUT_REQUIRED,
    "completed": a2a.TaskState.TASK_STATE_COMPLETED,
    "failed": a2a.TaskState.TASK_STATE_FAILED,
    "cancelled": a2a.TaskState.TASK_STATE_CANCELED,
}

Change = a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent


def task_of(view: TaskView) -> a2a.Task:
    return a2a.Task(
        id=str(view.id),
        context_id=view.id.context,
        status=_status(view),
        artifacts=[_artifact(_answer(view))] if view.text else [],
        history=[
            _message(view, each.id, list(map(_part, each.content)), each.by_user)
            for each in view.history
        ],
    )


class Changes:
    """What a client lacks that was sent the task as it stood when this was made.

    With `repeat_rest`, even a task that rests already gets the update that ends a stream.
    """

    def __init__(self, view: TaskView, repeat_rest: bool = True) -> None:
        self._view = view
        self._text = view.text
        self._status = None if repeat_rest and view.is_at_rest else _status(view)

    def take(self) -> Iterator[Change]:
        view, status = self._view, _status(self._view)
        news = [self._status_update(status)] if status != self._status else []
        self._status = status
        # A client may stop reading at a status of rest, so that comes after the text.
        yield from [] if view.is_at_rest else news
        sent, self._text = self._text, view.text
        if view.is_at_rest and news and (sent or self._text):
            # Whole, so that what the client has put together equals what a get returns.
            yield self._artifact_update(_answer(view), last=True)
        elif self._text != sent:
            # There is one artifact, so replacing it also takes back a void attempt.
            append = bool(sent) and self._text.startswith(sent)
            text = self._text[len(sent) :] if append else self._text
            yield self._artifact_update(a2a.Part(text=text), append=append)
        yield from news if view.is_at_rest else []

    def _status_update(self, status: a2a.TaskStatus) -> Change:
        id = self._view.id
        return a2a.TaskStatusUpdateEvent(task_id=str(id), context_id=id.context, status=status)

    def _artifact_update(self, part: a2a.Part, append: bool = False, last: bool = False) -> Change:
        return a2a.TaskArtifactUpdateEvent(
            task_id=str(self._view.id),
            context_id=self._view.id.context,
            artifact=_artifact(part),
            append=append,
            last_chunk=last,
        )


def _status(view: TaskView) -> a2a.TaskStatus:
    seq, at = view.changed
    status = a2a.TaskStatus(state=STATES[view.turn.status])
    status.timestamp.FromMilliseconds(at)
    if parts := _explanation(view):
        status.message.CopyFrom(_message(view, f"{view.id.turn_id}.{seq}", parts))
    return status


def _explanation(view: TaskView) -> list[a2a.Part]:
    if view.blocked_by:
        text = f"This task waits for the task {view.blocked_by}. Answer or cancel that one."
        return [a2a.Part(text=text), _data({"blockedBy": str(view.blocked_by)})]
    if view.turn.status == "failed":
        return [a2a.Part(text=view.turn.error or "The turn failed.")]
    if view.turn.status not in ("suspended", "interrupted"):
        return []
    if not (pending := list(view.pending.values())):
        return [a2a.Part(text="This task was interrupted. Send it a message to go on.")]
    unwanted: Any = {"via": True, "call": {"provider_data"}}
    listed = [each.model_dump(mode="json", exclude=unwanted, exclude_none=True) for each in pending]
    # Only the first is put in words, because that is the one that a plain answer settles.
    return [a2a.Part(text=_question(pending[0])), _data({"pending": listed})]


def _question(request: ev.InteractionRequested) -> str:
    call = f"{request.call.name}({request.call.input_json})"
    match request.kind:
        case "question":
            return request.reason
        case "confirmation":
            return f"May {call} run? {request.reason} Answer 'approve' or 'deny'."
        case "unknown_outcome":
            return f"{call}: {request.reason} Send a data part with result, error or rerun."
    if isinstance(asked := request.call.input.get("question"), str):
        return asked
    return f"Send the result of {call}."


def _answer(view: TaskView) -> a2a.Part:
    if view.turn.reason == "STRUCTURED_OUTPUT":
        return _data(json.loads(view.text))
    return a2a.Part(text=view.text)


def _artifact(part: a2a.Part) -> a2a.Artifact:
    return a2a.Artifact(artifact_id=ARTIFACT, name=ARTIFACT, parts=[part])


def _message(view: TaskView, id: str, parts: list[a2a.Part], by_user: bool = False) -> a2a.Message:
    return a2a.Message(
        message_id=id,
        task_id=str(view.id),
        context_id=view.id.context,
        role=a2a.Role.ROLE_USER if by_user else a2a.Role.ROLE_AGENT,
        parts=parts,
    )


def _part(block: Part) -> a2a.Part:
    if block.type == "text":
        return a2a.Part(text=block.text)
    if isinstance(block.source, UrlSource):
        return a2a.Part(url=block.source.url, media_type=f"{block.type}/*")
    return _data(block.model_dump(mode="json"))  # the bytes would be in every poll


def _data(value: Any) -> a2a.Part:
    part = a2a.Part(media_type="application/json")
    try:
        ParseDict(value, part.data)
    except (ParseError, OverflowError):  # protobuf holds no number beyond a double
        return a2a.Part(text=json.dumps(value), media_type="application/json")
    return part
