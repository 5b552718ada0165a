import pytest

from perdure.eventstore.opening import open_store
from tests.projections.saving import equal_turns
from tests.verification.logs import CHECKPOINT, TURNS, write


@pytest.fixture
async def path(tmp_path):
    """A closed store of three equal sessions. Tests damage the middle one."""
    path = tmp_path / "sessions.db"
    store = await open_store(path)
    entries = equal_turns(TURNS).entries
    for id in "abc":
        await write(store, id, entries, CHECKPOINT)
    await store.close()
    return path
