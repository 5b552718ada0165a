import contextlib

import pytest

from tests.cluster.driver import Driver
from tests.cluster.nodes import Cluster
from tests.runtime.puppet import Stage


@pytest.fixture(scope="module")
def cluster():
    with contextlib.closing(Cluster()) as cluster:
        yield cluster


@pytest.fixture
def new_driver(scripts, cluster, postgres_url):
    return lambda store=postgres_url, on=cluster: Driver(scripts, on.address, store)


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)
