"""A conversation through the official 0.3 client. It runs in that SDK's own environment."""

import asyncio
import sys
import uuid

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import Message, Part, Role, TaskIdParams, TaskQueryParams, TextPart


def message(text, **ids):
    parts = [Part(root=TextPart(text=text))]
    return Message(message_id=uuid.uuid4().hex, role=Role.user, parts=parts, **ids)


def show(task):
    waits = task.status.message
    parts = waits.parts[:1] if waits else [p for each in task.artifacts for p in each.parts]
    print(task.status.state.value, "".join(part.root.text for part in parts))
    return task


async def last(events):
    task, update = [each async for each in events][-1]
    assert update is None or update.final
    return show(task)


async def main(url):
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        for streaming in (False, True):
            config = ClientConfig(httpx_client=http, streaming=streaming)
            client = ClientFactory(config).create(card)
            context = (await last(client.send_message(message("weather Oslo")))).context_id
            task = await last(client.send_message(message("ask Name?", context_id=context)))
            await last(client.send_message(message("Ada", task_id=task.id, context_id=context)))
            await last(client.send_message(message("recall", context_id=context)))
        show(await client.get_task(TaskQueryParams(id=task.id)))
        await last(client.resubscribe(TaskIdParams(id=task.id)))
        task = await last(client.send_message(message("ask Sure?")))
        await last(client.resubscribe(TaskIdParams(id=task.id)))
        show(await client.cancel_task(TaskIdParams(id=task.id)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
