"""Every store of ours keeps the contract."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure.eventstore.codec import Encryption
from perdure.eventstore.opening import open_store
from perdure.eventstore.tables import metadata
from perdure.testing.contract import StoreContract
from perdure.testing.contract.suite import InProcessContract
from tests.eventstore.logs import record, written
from tests.simulation.store import Disk, SimulatedStore


def create(location):
    async def create():
        await (await open_store(location)).close()

    with ThreadPoolExecutor() as pool:  # which leaves the tests' event loop alone
        pool.submit(asyncio.run, create()).result()
    return location


# A migration costs more than most checks, so each SQL store is migrated only once.


@pytest.fixture(scope="module")
def migrated_file(tmp_path_factory):
    return create(tmp_path_factory.mktemp("migrated") / "sessions.db")


@pytest.fixture(scope="module")
def migrated_schema(postgres):
    return create(postgres.new_url())


class TestSqlite(StoreContract):
    @pytest.fixture
    def location(self, migrated_file, tmp_path):
        return shutil.copy(migrated_file, tmp_path)


class TestEncryptedSqlite(StoreContract):
    @pytest.fixture
    def location(self, migrated_file, tmp_path, monkeypatch):
        monkeypatch.setenv("PERDURE_KEYS", Encryption.new_key())
        return shutil.copy(migrated_file, tmp_path)


class TestPostgres(StoreContract):
    @pytest.fixture
    def location(self, postgres, migrated_schema):
        emptying = "".join(f"DELETE FROM {table};" for table in metadata.tables)
        postgres.sql(f"{emptying} INSERT INTO perdure_owner VALUES (0, '', 0)", migrated_schema)
        return migrated_schema


class TestRedis(StoreContract):
    @pytest.fixture
    def location(self, redis_url):
        return redis_url


class TestFiles(StoreContract):
    @pytest.fixture
    def location(self, tmp_path):
        return f"file://{tmp_path}/sessions"


class TestSimulated(InProcessContract):
    @pytest.fixture
    def location(self):
        return Disk()

    @pytest.fixture
    def opened(self):
        async def opened(disk, create=True):
            return SimulatedStore(disk)

        return opened


async def test_a_memory_store_is_sqlite_that_others_can_open(opened):
    writer = await written(await opened("memory://"))

    assert writer.store.url.startswith("sqlite:///")
    assert await (await opened(writer.store.url, create=False)).read(writer.id) == [record(1)]
