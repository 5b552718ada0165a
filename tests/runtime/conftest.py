import pytest

from perdure import Runtime
from tests.runtime.puppet import PUPPET, Stage


@pytest.fixture(scope="module")
def runtime(shared_ray, tmp_path_factory):
    store = tmp_path_factory.mktemp("store") / "sessions.db"
    with Runtime([PUPPET], store=store, pool_size=2, grace_seconds=2) as runtime:
        yield runtime


@pytest.fixture
def chat(runtime, request):
    """A session that no other test uses."""
    chat = runtime.session(PUPPET, request.node.name)
    yield chat
    chat.delete()


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "sessions.db"
