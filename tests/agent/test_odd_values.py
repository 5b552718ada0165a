"""What JSON, pickle or a database dislikes, from user, model and tool, through each store."""

import math
import threading

import pytest

from perdure import Agent
from perdure.testing import FunctionModel, LocalRuntime, ToolCall

ODD, STORED = "nul\0 half\ud83d 🦜", "nul\0 half\ufffd 🦜"


class LockedError(Exception):
    def __init__(self):
        super().__init__(ODD)
        self.lock = threading.Lock()


def measure(number: int):
    return {"nan": math.nan, "bytes": b"\xff\x00", "long": number, (1, 2): {3}}


def fail(text: str):
    raise LockedError


@pytest.fixture(params=["sqlite", "files", "postgres", "redis"])
def store(request, tmp_path):
    local = {"sqlite": tmp_path / "chats.db", "files": f"file://{tmp_path}/chats"}
    return local.get(request.param) or request.getfixturevalue(f"{request.param}_url")


def test_each_store_gives_the_model_the_same_conversions_after_replay(store):
    contexts = []

    async def model(messages):
        contexts.append(list(messages))
        yield ODD
        if len(messages) == 1:
            yield ToolCall("measure", {"number": 10**30})
            yield ToolCall("fail", {"text": "nul\0"})

    agent = Agent("odd", model=FunctionModel(model), tools=[measure, fail])
    for message in (ODD, "again"):
        with LocalRuntime([agent], store=store) as runtime:
            assert runtime.session(agent, "chat").call(message).text == STORED

    _, live, replayed = contexts
    assert replayed[:4] == live
    assert [each.text for each in live] == [
        STORED,
        STORED,
        f'{{"nan":"NaN","bytes":"_wA=","long":{10**30},"1,2":[3]}}',
        f"LockedError: {STORED}",
    ]
