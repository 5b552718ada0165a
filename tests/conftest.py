import gc
import os

import pytest

from perdure.actors.cluster import connection
from tests.databases.postgres import postgres, postgres_url  # noqa: F401 (fixtures)
from tests.databases.seaweed import seaweed  # noqa: F401 (a fixture)
from tests.databases.valkey import redis_url, valkey  # noqa: F401 (fixtures)
from tests.support import Scripts

# The tests must neither reach the developer's cluster nor spend their credit.
PROVIDERS = ("OPENAI_", "ANTHROPIC_", "DASHSCOPE_", "GEMINI_", "OLLAMA_")
for name in list(os.environ):
    if name in (
        "RAY_ADDRESS",
        "GOOGLE_API_KEY",
        "PERDURE_KEYS",
        "PERDURE_CODEC",
        "PERDURE_STORE",
    ) or name.startswith((*PROVIDERS, "OTEL_")):
        del os.environ[name]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would go through all that the tests import


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"--no-skips does not allow this: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def shared_ray():
    """One embedded Ray for every runtime of this process, which saves each of them seconds."""
    yield connection.connect()
    connection.disconnect()


@pytest.fixture
def scripts(tmp_path):
    scripts = Scripts(tmp_path)
    yield scripts
    scripts.end_all()
