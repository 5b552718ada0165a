import contextlib

import pytest

from tests.sandbox.contract import Bench


@pytest.fixture
def bench(tmp_path):
    with contextlib.closing(Bench(tmp_path)) as bench:
        yield bench
