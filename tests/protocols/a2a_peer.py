"""The official A2A 1.0 client in a few words."""

import uuid

from a2a import types as a2a
from a2a.client import ClientConfig, create_client
from google.protobuf.json_format import ParseDict

State = a2a.TaskState


def request(said, task=None, *, wait=True, **fields):
    """`said` is a text, the value of a data part, or a part."""
    part = said if isinstance(said, a2a.Part) else a2a.Part()
    if part is not said:
        ParseDict({"text" if isinstance(said, str) else "data": said}, part)
    fields = {"message_id": uuid.uuid4().hex, "task_id": task and task.id, **fields}
    return a2a.SendMessageRequest(
        message=a2a.Message(role=a2a.Role.ROLE_USER, parts=[part], **fields),
        configuration=a2a.SendMessageConfiguration(return_immediately=not wait),
    )


class Peer:
    @classmethod
    async def at(cls, url, http):
        peer = cls()
        peer.plain = await create_client(url, ClientConfig(httpx_client=http, streaming=False))
        peer.streaming = await create_client(url, ClientConfig(httpx_client=http))
        return peer

    async def send(self, *args, **fields):
        [response] = [each async for each in self.plain.send_message(request(*args, **fields))]
        return response.task

    def stream(self, *args, **fields):
        return self.streaming.send_message(request(*args, **fields))

    def subscribe(self, task):
        return self.streaming.subscribe(a2a.SubscribeToTaskRequest(id=task.id))

    async def get(self, task, **fields):
        return await self.plain.get_task(a2a.GetTaskRequest(id=task.id, **fields))

    async def cancel(self, task):
        return await self.plain.cancel_task(a2a.CancelTaskRequest(id=task.id))


async def fold(events, task=None, until=None):
    """The task as a client puts it together, at the stream's end or once its reply is `until`."""
    async for event in events:
        if event.HasField("task"):
            task = event.task
        elif event.HasField("status_update"):
            task.status.CopyFrom(event.status_update.status)
        elif (update := event.artifact_update).append:
            task.artifacts[0].parts.extend(update.artifact.parts)
        else:
            kept = [e for e in task.artifacts if e.artifact_id != update.artifact.artifact_id]
            del task.artifacts[:]
            task.artifacts.extend([*kept, update.artifact])
        if reply(task) == until:
            break
    return task


def reply(task):
    return "".join(part.text for artifact in task.artifacts for part in artifact.parts)


def question(task):
    assert task.status.state == State.TASK_STATE_INPUT_REQUIRED
    return task.status.message.parts[0].text
