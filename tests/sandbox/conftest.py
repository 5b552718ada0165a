import contextlib

import pytest

from tests.needs import need_bubblewrap
from tests.sandbox.contract import Bench


@pytest.fixture(scope="session", autouse=True)
def bubblewrap():
    """The stand-ins for Docker and AgentRun run their commands in it too."""
    need_bubblewrap()


@pytest.fixture
def bench(tmp_path):
    with contextlib.closing(Bench(tmp_path)) as bench:
        yield bench
