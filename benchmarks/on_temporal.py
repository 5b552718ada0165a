"""The benchmark turn on Temporal, with local activities and no sandbox. It stores no chunks.

A session is a workflow and a turn an update, which is faster than a workflow for each turn.
Local activities' results are committed together when the turn ends, so a crash repeats them all.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client, WithStartWorkflowOperation, WorkflowHandle
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.workload import Plain, Turn, reply_to, request, tool_result

TIMEOUT = timedelta(minutes=1)
QUEUE = f"bench-{os.getpid()}"  # a session stays with the process that has its history

# A cache of what the workflows returned. As an argument, it would be encoded for every call.
_histories: dict[str, list[Plain]] = {}


# Without the types of their items, which Temporal would check one by one.
@activity.defn
async def model(session: str, new: list) -> dict:
    return reply_to(_histories[session] + new)


@activity.defn
async def lookup() -> dict:
    return tool_result()


async def respond(session: str, message: str) -> list[Plain]:
    new: list[Plain] = [request(message)]
    while True:
        reply = await workflow.execute_local_activity(
            model, args=[session, new], start_to_close_timeout=TIMEOUT
        )
        new.append(reply)
        if "tool_calls" not in reply:
            return new
        new.append(await workflow.execute_local_activity(lookup, start_to_close_timeout=TIMEOUT))


@workflow.defn
class Conversation:
    @workflow.run
    async def run(self) -> None:
        await asyncio.Future()

    @workflow.update
    async def say(self, session: str, message: str) -> list:
        return await respond(session, message)


@asynccontextmanager
async def _working(address: str) -> AsyncIterator[Client]:
    client = await Client.connect(address)
    async with Worker(
        client,
        task_queue=QUEUE,
        workflows=[Conversation],
        activities=[model, lookup],
        workflow_runner=UnsandboxedWorkflowRunner(),
        no_remote_activities=True,
    ):
        yield client


@asynccontextmanager
async def system(address: str) -> AsyncIterator[Turn]:
    async with _working(address) as client:
        handles: dict[str, WorkflowHandle] = {}

        async def turn(session: str, message: str) -> str:
            history, args = _histories.setdefault(session, []), [session, message]
            if session in handles:
                history += await handles[session].execute_update(Conversation.say, args=args)
            else:
                start = WithStartWorkflowOperation(
                    Conversation.run,
                    id=session,
                    task_queue=QUEUE,
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                )
                history += await client.execute_update_with_start_workflow(
                    Conversation.say, args=args, start_workflow_operation=start
                )
                handles[session] = await start.workflow_handle()
            return str(history[-1]["content"])

        yield turn
