"""What the SQLite store does beyond the contract: durability, damage and cost."""

import asyncio
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from perdure.eventstore import sqlite
from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.locks import FileLock, exclusive
from perdure.eventstore.opening import open_store
from perdure.eventstore.store import PAGE, Checkpoint, SessionKey, Summary
from tests.eventstore.logs import activate, record, seqs, written
from tests.support import PATIENCE_SECONDS, sigkill, tree, wait_until


class Spy:
    """Watches every connection that SQLite opens."""

    def __init__(self, monkeypatch):
        self.connections = []
        self.statements = []
        self.steps = 0
        self._connect = sqlite3.connect
        monkeypatch.setattr(sqlite3, "connect", self._watched)

    def _watched(self, database, **options):  # Python 3.13 warns of any other positional argument
        connection = self._connect(database, **options)
        # As a build with other defaults would have it.
        connection.execute("PRAGMA synchronous=OFF")
        connection.set_trace_callback(self.statements.append)
        connection.set_progress_handler(self._step, 1)
        self.connections.append(connection)
        return connection

    def _step(self):
        self.steps += 1

    async def cost(self, call):
        """How many instructions of SQLite's virtual machine a call takes."""
        before = self.steps
        await call
        return self.steps - before


@pytest.fixture
def spy(monkeypatch):
    return Spy(monkeypatch)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sessions.db"


@pytest.fixture
async def store(opened, path):
    return await opened(path)


def sql(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def damage(path, writer, change):
    sql(path, f"{change} WHERE log_id = ? AND seq = 2", int(writer.id, 16))


# Durability


async def test_every_connection_is_in_wal_mode_and_syncs_fully(spy, store, opened):
    for each in (store, await opened(store.url, create=False)):
        writer = await written(each)
        await asyncio.gather(writer.read(), writer.read(), each.find(writer.id, "k"))

    assert len(spy.connections) >= 6
    for connection in spy.connections[1:]:  # the first only made the file
        assert connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
        assert connection.execute("PRAGMA synchronous").fetchall() == [(2,)]


async def test_acknowledged_appends_survive_sigkill_of_the_writer(path, start, opened):
    child = start(
        """
        import asyncio, sys
        from perdure.eventstore.opening import open_store
        from tests.eventstore.logs import activate

        async def converse(store, id):
            writer = await activate(store, id)
            while True:
                await writer.write(3)
                sys.stdout.write(f"{id} {writer.head}\\n")

        async def main():
            store = await open_store(sys.argv[1])
            await asyncio.gather(*(converse(store, id) for id in "abcd"))

        asyncio.run(main())
        """,
        path,
    )
    lines = [child.stdout.readline() for _ in range(200)]

    sigkill(tree(child.pid))

    acknowledged = dict(line.split() for line in lines + child.stdout.readlines())
    assert set(acknowledged) == set("abcd")
    store = await opened(path)
    for id, head in acknowledged.items():
        writer = await activate(store, id)
        # An append that was under way is there whole or not at all.
        assert writer.head in (int(head), int(head) + 3)
        await writer.write()
        assert await writer.scan() == [record(seq) for seq in range(1, writer.head + 1)]


async def test_a_full_disk_fails_clearly_and_work_continues_once_there_is_room(path, start, opened):
    child = start(
        """
        import asyncio, resource, sys
        from perdure.eventstore.errors import StoreError
        from perdure.eventstore.opening import open_store
        from tests.eventstore.logs import activate

        async def main():
            store = await open_store(sys.argv[1])
            writer = await activate(store)
            room, most = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, most))
            failures = 0
            while failures < 5:
                try:
                    await writer.write(2, data="1" * 20_000)
                except StoreError as error:
                    failures, message = failures + 1, str(error)
                    assert len(await writer.read()) == writer.head
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, most))
            await writer.write(2, data="1" * 20_000)
            print(writer.head, message)
            await store.close()

        asyncio.run(main())
        """,
        path,
    )
    output, errors = child.communicate(timeout=PATIENCE_SECONDS)

    assert errors == ""
    head, message = output.split(" ", 1)
    assert f"Cannot write to the store {path}" in message
    assert "free space" in message
    writer = await activate(await opened(path))
    assert len(await writer.scan()) == int(head) > 2
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


async def test_a_deleted_session_leaves_no_text_in_the_closed_store(store, path):
    secret = "the password is swordfish"
    writer = await written(
        store,
        count=50,
        data=f'"{secret * 300}"',
        summary=Summary(title=secret),
        checkpoint=Checkpoint(1, 1, secret),
    )
    await written(store, "kept", data='"still here"')

    await store.delete(writer.fence)
    await store.close()

    stored = b"".join(file.read_bytes() for file in path.parent.rglob("*") if file.is_file())
    assert b"still here" in stored
    assert secret.encode() not in stored


async def test_a_copy_of_the_closed_file_is_a_whole_store(store, path, opened, tmp_path):
    writer = await written(store)
    await store.hold(await store.claim("original"))
    await store.close()

    copy = await opened(shutil.copy(path, tmp_path / "copy.db"), create=False)

    assert await copy.read(writer.id) == [record(1)]
    assert not (await copy.owner()).alive


async def test_a_read_that_overlaps_the_close_leaves_no_connection_open(store, path):
    writer = await written(store)
    read = asyncio.create_task(store.read(writer.id, through=1))
    await asyncio.sleep(0)

    await store.close()

    assert await read == [record(1)]
    assert not path.with_name("sessions.db-wal").exists()


async def test_a_store_that_is_moved_away_and_back_loses_nothing(store, path, opened):
    writer = await written(store)
    reader = await opened(path, create=False)

    away = path.rename(path.with_name("away.db"))
    with pytest.raises(StoreError, match="Check the path"):
        await reader.describe(SessionKey("helper", "any"))

    assert not path.exists()
    assert path.with_name("sessions.db-wal").exists()
    away.rename(path)
    assert await reader.read(writer.id, through=1) == [record(1)]


# Damage

DAMAGE = {
    "changed": "UPDATE perdure_events SET data = '{\"n\":7}'",
    "retyped": "UPDATE perdure_events SET type = 'other'",
    "not text": "UPDATE perdure_events SET data = x'00ff'",
    "not UTF-8": "UPDATE perdure_events SET data = CAST(x'ff' AS TEXT) || 'private'",
}


@pytest.mark.parametrize("change", DAMAGE.values(), ids=DAMAGE)
async def test_a_damaged_event_breaks_only_its_own_session(store, path, change):
    broken, sound = [await written(store, id, 2, key="k") for id in ("broken", "sound")]

    damage(path, broken, change)

    with pytest.raises(DamagedLogError, match="delete this session") as refusal:
        await broken.scan()
    assert "private" not in str(refusal.value)
    finds = [store.find(writer.id, "k") for writer in (broken, sound)]
    error, found = await asyncio.gather(*finds, return_exceptions=True)
    assert (type(error), found) == (DamagedLogError, record(2, key="k"))
    assert seqs(await sound.scan()) == [1, 2]
    assert len(await store.sessions()) == 2
    await store.delete(broken.fence)
    assert await broken.read() == []


@pytest.mark.parametrize("count", [2, 3, PAGE + 3])
async def test_a_missing_event_breaks_only_its_own_session(store, path, count):
    broken, sound = [await written(store, id, count) for id in ("broken", "sound")]

    damage(path, broken, "DELETE FROM perdure_events")

    for backward in (False, True):
        with pytest.raises(DamagedLogError, match="Event 2 is missing"):
            await broken.scan(backward=backward)
    assert len(await sound.scan()) == count


async def test_a_damaged_head_breaks_only_its_own_session(store, path):
    await written(store, "broken", 2)
    sql(path, "UPDATE perdure_logs SET head = 1")
    broken, sound = await activate(store, "broken"), await activate(store, "sound")

    error, _ = await asyncio.gather(broken.write(), sound.write(), return_exceptions=True)

    assert isinstance(error, DamagedLogError)
    assert await sound.read() == [record(1)]


async def test_an_unreadable_checkpoint_counts_as_none(store, path):
    writer = await written(store, checkpoint=Checkpoint(1, 1, "state"))

    sql(path, "UPDATE perdure_checkpoints SET data = CAST(x'ff' AS TEXT)")

    assert await store.checkpoint(writer.id) is None


# Cost


async def test_appends_that_wait_together_share_one_commit(spy, store):
    writers = await asyncio.gather(*(activate(store, f"s{n}") for n in range(100)))
    spy.statements.clear()

    await asyncio.gather(*(writer.write(2) for writer in writers))

    assert spy.statements.count("COMMIT") == 1


async def test_no_call_costs_more_in_a_large_store_than_in_a_small_one(spy, store):
    await written(store, "due", summary=Summary(wake_at=1))
    await written(store, "m", agent="zebra")
    await written(store, "n")  # so that every page has a row at both sizes
    writer = await written(store, "m", 10, key="old")
    middle = SessionKey("helper", "m")

    async def costs():
        doomed = await written(store, "doomed", 3)
        calls = {
            "append": writer.write(checkpoint=Checkpoint(1, 1, "state")),
            "activate": store.activate(SessionKey("helper", "due"), 0),
            "describe": store.describe(middle),
            "find": store.find(writer.id, "old"),
            "find nothing": store.find(writer.id, "new"),
            "checkpoint": store.checkpoint(writer.id),
            "start": writer.read(limit=5),
            "tail": writer.read(limit=5, backward=True),
            "follow": writer.read(after=writer.head - 4),
            "due": store.due(1),
            "delete": store.delete(doomed.fence),
            "first page": store.sessions(limit=1),
            "later page": store.sessions(after=middle, limit=1),
            "agent's page": store.sessions(agent="zebra", limit=1),
            "agent's later page": store.sessions(agent="helper", after=middle, limit=1),
            "page after another agent's": store.sessions(agent="zebra", after=middle, limit=1),
        }
        return {name: await spy.cost(call) for name, call in calls.items()}

    await costs()  # a new connection reads the schema first
    small = await costs()
    await writer.write(1000, key="other")
    await asyncio.gather(*(written(store, f"{start}{n}") for start in "ez" for n in range(250)))
    await costs()
    large = await costs()

    assert all(small.values())
    assert {name: cost for name, cost in large.items() if cost > 2 * small[name]} == {}


async def test_a_half_read_scan_does_not_make_the_wal_grow(store, path):
    writer = await written(store, count=PAGE + 1, key="k")
    scan = store.scan(writer.id, after=0, through=writer.head)
    await anext(scan)
    await store.find(writer.id, "k")

    for _ in range(40):
        await writer.write(data="1" * 500_000)

    assert path.with_name("sessions.db-wal").stat().st_size < 8_000_000
    await scan.aclose()


# Locks


async def test_a_stuck_writer_makes_others_fail_clearly_until_it_lets_go(store, path, monkeypatch):
    writer = await activate(store)
    lock = path.with_name("sessions.db-locks") / "write"

    with monkeypatch.context() as patch, closing(FileLock(lock)) as stuck:
        patch.setattr(sqlite, "WRITE_LOCK_SECONDS", 0.05)
        stuck.lock()
        with pytest.raises(StoreError, match="another process has held"):
            await writer.write()
        # Opening queues too, since the switch to WAL fails at once if it meets another writer.
        with pytest.raises(StoreError, match="another process has held"):
            await open_store(path)
        assert await writer.read() == []

    await writer.write()


async def test_a_stuck_holder_of_the_ownership_lock_is_reported(store, opened, monkeypatch):
    monkeypatch.setattr(sqlite, "OWNERSHIP_LOCK_SECONDS", 0.05)
    other = await opened(store.url)

    async with other.ownership_lock():
        with pytest.raises(StoreError, match="another process has held"):
            async with store.ownership_lock():
                pass


def test_giving_up_on_a_lock_neither_blocks_the_exit_nor_keeps_the_lock(tmp_path):
    async def give_up():
        with pytest.raises(TimeoutError):
            async with exclusive(tmp_path / "lock", 0.01):
                pass

    before = set(threading.enumerate())
    with ThreadPoolExecutor() as pool, closing(FileLock(tmp_path / "lock")) as held:
        held.lock()
        pool.submit(asyncio.run, give_up()).result(timeout=10)

    wait_until(lambda: set(threading.enumerate()) <= before)
    with closing(FileLock(tmp_path / "lock")) as lock:
        assert lock.try_lock()


async def test_looking_at_a_dead_claim_does_not_make_it_seem_alive(store):
    await store.hold(await store.claim("gone"))
    await store.release()

    async def look():
        async with asyncio.timeout(PATIENCE_SECONDS):
            own = await open_store(store.url, create=False)
            seen = {(await own.owner()).alive for _ in range(150)}
            await own.close()
        return seen

    seen = await asyncio.gather(*(asyncio.to_thread(asyncio.run, look()) for _ in range(4)))

    assert seen == [{False}] * 4
