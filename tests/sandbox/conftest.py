import contextlib

import pytest

pytest.register_assert_rewrite("tests.sandbox.contract")

from tests.sandbox.contract import Bench  # noqa: E402


@pytest.fixture
def bench(tmp_path):
    with contextlib.closing(Bench(tmp_path)) as bench:
        yield bench
