"""The stores other than SQL, under real actors."""

import pytest

from perdure import Runtime
from perdure.eventstore.opening import open_store
from perdure.verification import Tally, verify
from tests.runtime.observe import cards
from tests.runtime.puppet import PUPPET, call


@pytest.fixture(params=["redis", "files"])
def store(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    return f"file://{tmp_path}/chats"


async def test_a_turn_with_a_tool_is_remembered_after_a_restart(shared_ray, store, stage):
    with Runtime([PUPPET], store=store, pool_size=1) as runtime:
        chat = runtime.session(PUPPET, "s")
        chat.call(stage.script([call("charge")]))
        history = list(chat.events())

    with Runtime([PUPPET], store=store, pool_size=1) as runtime:
        chat = runtime.session(PUPPET, "s")
        assert list(chat.events()) == history
        assert cards(chat) == [("success", "charged"), ("completed", "Done")]
        assert chat.call("again").text.endswith(" | again")

    assert len(stage.ledger("charge")) == 1
    reader, tally = await open_store(store, create=False), Tally()
    assert [damage async for damage in verify(reader, tally)] == []
    assert tally.sessions == 1
    await reader.close()
