"""A store from another package: found by its scheme, and checked by the contract suite."""

import os
import subprocess
import sys

import pytest

from perdure.eventstore.errors import StoreError
from tests.eventstore.logs import record, written
from tests.support import PATIENCE_SECONDS

PLUGIN = """
from perdure.eventstore.files import FileStore

class Forgetful(FileStore):
    def __init__(self, url):
        super().__init__(url)
        self.url, self.annex = url, None

    async def checkpoint(self, log_id):
        return None
"""
ITS_TESTS = """
import pytest
from perdure.testing.contract import StoreContract

class TestForgetful(StoreContract):
    @pytest.fixture
    def location(self, tmp_path):
        return f"forgetful://{tmp_path}"
"""


@pytest.fixture
def package(tmp_path):
    (metadata := tmp_path / "forgetful-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: forgetful\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[perdure.stores]\nforgetful = forgetful:Forgetful")
    (tmp_path / "forgetful.py").write_text(PLUGIN)
    return tmp_path


async def test_a_scheme_is_known_once_its_package_is_installed(package, opened, monkeypatch):
    url = f"forgetful://{package}/chats"
    with pytest.raises(StoreError, match="not a store that perdure knows"):
        await opened(url)

    monkeypatch.syspath_prepend(package)
    store = await opened(url)

    assert (type(store).__name__, store.url) == ("Forgetful", url)
    assert await (await written(store)).read() == [record(1)]


def test_the_suite_runs_in_strict_mode_and_explains_a_failure(package):
    (package / "test_forgetful.py").write_text(ITS_TESTS)
    options = ["-q", "--asyncio-mode=strict", f"--basetemp={package / 'tmp'}"]
    chosen = ["-k", "a_checkpoint_stays or a_killed_holder or first_activation or named_lock"]

    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *chosen],
        cwd=package,
        env=os.environ | {"PYTEST_ADDOPTS": ""},  # those are for our own suite
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )

    assert "1 failed, 7 passed" in done.stdout
    assert "assert None == Checkpoint(seq=2" in done.stdout


def test_testing_agents_needs_no_pytest(scripts):
    assert scripts.run("import sys, perdure.testing; print('pytest' in sys.modules)") == "False\n"
