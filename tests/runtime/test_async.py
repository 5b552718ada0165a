"""`AsyncRuntime`, and that the blocking API is its twin."""

import asyncio
import inspect

import pytest

import perdure
from perdure import AsyncRuntime, UnavailableError
from tests.runtime.puppet import PUPPET, gate


def methods(kind):
    return {
        name: list(inspect.signature(method).parameters.values())
        for name, method in vars(kind).items()
        if inspect.isfunction(method) and name[0] != "_" and name != "start"
    }


@pytest.mark.parametrize("name", ["Runtime", "Session", "Turn"])
def test_both_apis_have_the_same_methods_and_arguments(name):
    assert methods(getattr(perdure, name)) == methods(getattr(perdure, f"Async{name}"))


def test_both_runtimes_take_the_same_settings():
    assert inspect.signature(perdure.Runtime) == inspect.signature(AsyncRuntime)


async def test_many_sessions_at_once_each_keep_their_own_history(shared_ray, stage):
    async with AsyncRuntime([PUPPET], store="memory://") as runtime:

        async def talk(id):
            chat = runtime.session(PUPPET, id)
            await chat.call(id)
            return "".join([event.text async for event in chat.stream("again")])

        ids = [f"s{number:03}" for number in range(200)]
        assert await asyncio.gather(*map(talk, ids)) == [f"Heard: {id} | again" for id in ids]

        first = await runtime.sessions(limit=150)
        assert [each.id for each in first + await runtime.sessions(after=first[-1])] == ids

        turn = await runtime.session(PUPPET, "open").submit(stage.script([gate("never")]))
        waiting = asyncio.create_task(turn.wait())

    with pytest.raises(UnavailableError, match="not open"):
        await waiting
