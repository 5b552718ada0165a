"""A second driver, whose clients use the Python API: `over_python FOLDER SEED NAME...`.

It joins the server's runtime and brings no agent. It ends when that runtime does.
"""

import asyncio
import contextlib
import sys
from pathlib import Path

from perdure import (
    Approve,
    AsyncRuntime,
    Deny,
    InputError,
    StateError,
    StoreError,
    UnavailableError,
)
from tests.chaos.client import SNAPSHOT_ITEMS, NoAnswerError, RefusedError, run_clients
from tests.chaos.system import AGENT


class PythonConnection:
    def __init__(self, runtime):
        self._runtime = runtime

    async def send(self, session, command):
        with self._session(session) as chat:
            return await _perform(chat, command)

    async def snapshot(self, session):
        with self._session(session) as chat:
            snapshot = await chat.snapshot(limit=SNAPSHOT_ITEMS)
        return snapshot.model_dump(mode="json") | {"seq": int(snapshot.cursor.rpartition(":")[2])}

    async def follow(self, session, cursor):
        with self._session(session) as chat:
            async for event in chat.events(cursor or 0, follow=True):
                yield {"kind": "event", **event.model_dump(mode="json")}

    @contextlib.contextmanager
    def _session(self, id):
        try:
            yield self._runtime.session(AGENT, id)
        except (InputError, StateError) as error:
            raise RefusedError(error) from None
        except StoreError as error:
            raise NoAnswerError(error) from None


async def _perform(chat, command):
    """The answer has the fields that it would have over HTTP."""
    id = command["id"]
    match command["verb"]:
        case "submit" if command["wait"]:
            outcome = await chat.call(command["message"], request_id=id)
            return outcome.model_dump(mode="json", include={"turn_id", "status", "reason", "text"})
        case "submit":
            turn = await chat.submit(command["message"], request_id=id)
        case "steer":
            turn = await chat.steer(command["message"], request_id=id)
        case "inject":
            return {"turnId": await chat.inject(command["message"], request_id=id)}
        case "interrupt":
            return {"requested": await chat.interrupt(run_id=command["run"])}
        case "resume":
            turn = await chat.resume(turn_id=command["turn"])
        case "cancel":
            return {"requested": await chat.cancel(turn_id=command["turn"])}
        case "approve":
            verdict = Approve(reason=id) if command["approved"] else Deny(id)
            turn = await chat.respond(command["request"], verdict)
        case "reconcile":
            turn = await chat.reconcile(command["request"], reason=id, **command["decision"])
    return {"turnId": turn.id}


async def main(store, folder, seed, *names):
    try:
        async with AsyncRuntime(store=store) as runtime:
            await run_clients(PythonConnection(runtime), Path(folder), seed, *names)
    except* UnavailableError as errors:
        while isinstance(errors, ExceptionGroup):  # every client has the same one
            errors = errors.exceptions[0]
        print(errors)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
