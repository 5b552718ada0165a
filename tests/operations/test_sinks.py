import asyncio
import contextlib
from collections import defaultdict

import asyncpg
import pytest

from perdure import ConfigurationError
from perdure.actors.settings import ONE_OFF
from perdure.eventstore.sql import SqlStore
from perdure.eventstore.sqlite import SqliteStore
from perdure.operations import AsyncOperations, Operations, Sink, SinkError, positions, runner
from perdure.stores import Append, Fence, SessionKey, Summary, open_store
from perdure.testing import AsyncLocalRuntime, LocalRuntime
from tests.operations.shop import SHOP, contents, named, plant, record, spoil, sql
from tests.support import PATIENCE_SECONDS


class Notebook(Sink):
    name = "notebook"

    def __init__(self):
        self.seqs = defaultdict(list)
        self.ids = {}
        self.fails_at = None

    def handle(self, log_id, session, events):
        if session.id == self.fails_at:
            raise OSError("the disk is full")
        self.ids[log_id] = session.id
        self.seqs[log_id] += [event.seq for event in events]

    async def forget(self, log_id):
        self.seqs.pop(log_id, None)

    def reset(self):
        self.seqs.clear()
        if self.fails_at == "reset":
            raise OSError("the disk is full")

    @property
    def seen(self):
        return {self.ids[log_id]: seqs for log_id, seqs in self.seqs.items()}


def everything(store):
    return {id: list(range(1, log.info.head + 1)) for id, log in contents(store).items()}


@pytest.fixture
def sink(monkeypatch):
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(runner, "LOGS_PER_PAGE", 2)
    monkeypatch.setattr(positions, "NOTES_PER_PAGE", 2)
    return Notebook()


async def until(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def following(store, sink):
    task = asyncio.create_task(AsyncOperations(store).run_sink(sink, follow=True))
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])


def test_each_run_brings_what_is_new_once_and_in_order(store, sink):
    plant(store, long=[1] * 1100)
    assert Operations(store).run_sink(sink, dry_run=True).events > 1100
    assert (sink.seen, sql(store, "SELECT * FROM perdure_notes")) == ({}, [])

    Operations(store).run_sink(sink)
    with LocalRuntime([SHOP], store=store) as runtime:
        runtime.session(SHOP, "bob").call("more")
    expected = everything(store)
    plant(store, **{f"{ONE_OFF}1": [1]})
    Operations(store).run_sink(sink)

    assert sink.seen == expected
    assert Operations(store).run_sink(sink).events == 0
    assert "bob" not in str(sql(store, "SELECT * FROM perdure_notes"))


def test_a_sink_that_raises_stops_the_run_and_the_next_goes_on_from_there(store, sink):
    sink.fails_at = "bob"
    with pytest.raises(SinkError, match="OSError: the disk is full"):
        Operations(store).run_sink(sink)
    sink.fails_at = None
    Operations(store).run_sink(sink)

    assert sink.seen == everything(store)


class Died(BaseException):
    pass


def die_before_saving(store, sink, monkeypatch):
    write_notes = SqlStore.write_notes

    async def dying(self, notes):
        if sink.seqs:
            raise Died
        await write_notes(self, notes)

    with monkeypatch.context() as patch:
        patch.setattr(SqlStore, "write_notes", dying)
        with pytest.raises(Died):
            Operations(store).run_sink(sink)


def test_a_crash_before_the_position_is_saved_repeats_events_and_hides_no_deletion(
    store, sink, monkeypatch
):
    die_before_saving(store, sink, monkeypatch)
    deleted, repeated = sink.seen
    Operations(store).delete("shop", deleted)
    Operations(store).run_sink(sink)

    expected = everything(store)
    assert sink.seen == expected | {repeated: 2 * expected[repeated]}


def test_a_rebuild_starts_again_even_if_it_was_cut_short(store, sink):
    total = Operations(store).run_sink(sink).events
    assert Operations(store).run_sink(sink, rebuild=True, dry_run=True).events == total
    assert Operations(store).run_sink(sink).events == 0

    sink.fails_at = "reset"
    with pytest.raises(SinkError):
        Operations(store).run_sink(sink, rebuild=True)
    sink.fails_at = None
    Operations(store).run_sink(sink)
    assert sink.seen == everything(store)


def test_a_log_that_a_backup_replaced_is_forgotten_and_delivered_afresh(store, file, sink):
    def talk(*messages):
        with LocalRuntime([SHOP], store=store) as runtime:
            for message in messages:
                runtime.session(SHOP, "ann").call(message)

    talk("lost")
    Operations(store).run_sink(sink)
    Operations(store).restore(file, overwrite=True)
    talk("past", "the old position")

    assert Operations(store).run_sink(sink).forgotten == 1
    assert sink.seen == everything(store)


def test_a_damaged_session_is_reported_by_each_run_and_blocks_no_other(store, sink):
    expected = everything(store)
    spoil(store, "bob")

    assert [named(Operations(store).run_sink(sink)) for _ in range(2)] == [["bob"]] * 2
    assert sink.seen.keys() == {"ann", "cat"}
    sql(store, "UPDATE perdure_events SET at = at - 1 WHERE seq = 3 AND log_id = ?", bob(store))
    assert (named(Operations(store).run_sink(sink)), sink.seen) == ([], expected)


def bob(store):
    return sql(store, "SELECT id FROM perdure_logs WHERE session_id = 'bob'")[0][0]


def test_what_is_no_sink_is_refused(store, sink):
    sink.name = "a/b"
    for wrong, complaint in [(Notebook, "instance"), (sink, "name")]:
        with pytest.raises(ConfigurationError, match=complaint):
            Operations(store).run_sink(wrong)


async def test_a_follower_sees_turns_and_deletions_until_another_takes_over(
    store, sink, monkeypatch
):
    monkeypatch.setattr(runner, "SWEEP_SECONDS", 0.05)
    async with AsyncLocalRuntime([SHOP], store=store) as runtime, following(store, sink) as task:
        await (dan := runtime.session(SHOP, "dan")).call("hello")
        seqs = [event.seq async for event in dan.events()]
        await until(lambda: sink.seen.get("dan") == seqs)
        await dan.delete()
        await until(lambda: "dan" not in sink.seen)

        await AsyncOperations(store).run_sink(Notebook())
        with pytest.raises(SinkError, match="taken over"):
            await task


async def test_an_idle_poll_reads_no_session_and_writes_nothing(store, sink, monkeypatch):
    await AsyncOperations(store).run_sink(sink)
    polls, rows, changes, read = [], [], SqlStore.changes, SqliteStore._read

    async def polled(*arguments):
        polls.append(len(rows))
        return await changes(*arguments)

    async def counted(*arguments):
        rows.append(await read(*arguments))
        return rows[-1]

    monkeypatch.setattr(SqlStore, "changes", polled)
    monkeypatch.setattr(SqliteStore, "_read", counted)
    monkeypatch.delattr(SqlStore, "_stamp")
    async with following(store, sink):
        await until(lambda: len(polls) > 10)

    one_poll = rows[polls[-2] : polls[-1]]
    assert (len(one_poll), sum(map(len, one_poll))) == (3, 2)


# The lock holds a writer after its rows are written, as a slow commit would.
HOLD_WRITERS = """
    CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
      IF NEW.at > 1 THEN PERFORM pg_advisory_xact_lock_shared(NEW.at); END IF;
      IF NEW.at = 3 THEN RAISE 'rolled back'; END IF;
      RETURN NULL;
    END $$;
    CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON perdure_events
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold();
    SELECT pg_advisory_lock(2), pg_advisory_lock(3)"""
WAITING = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"


async def test_on_postgresql_a_late_commit_arrives_once_and_a_rollback_never(postgres_url, sink):
    async with contextlib.AsyncExitStack() as exits:
        writers = {}
        for id in ("late", "undone", "quick"):
            store = await open_store(postgres_url)  # one each, as actors have
            exits.push_async_callback(store.close)
            generation = (await store.owner()).generation
            log = await store.activate(SessionKey("shop", id), generation)
            writers[id] = store, Fence(log.id, log.epoch, generation)

        async def append(id, seq, at=1):
            store, fence = writers[id]
            await store.append(Append(fence, seq - 1, [record(seq, at)], Summary()))

        admin = await asyncpg.connect(postgres_url)
        exits.push_async_callback(admin.close)
        await admin.execute(HOLD_WRITERS)
        for id in writers:
            await append(id, 1)
        late = asyncio.create_task(append("late", 2, at=2))
        undone = asyncio.create_task(append("undone", 2, at=3))
        while await admin.fetchval(WAITING) < 2:
            assert (late.done(), undone.done()) == (False, False)

        await exits.enter_async_context(following(postgres_url, sink))
        for seq in (2, 3):
            await append("quick", seq)
            await until(lambda: seq in sink.seen.get("quick", ()))  # noqa: B023
        assert (late.done(), undone.done()) == (False, False)

        await admin.execute("SELECT pg_advisory_unlock_all()")
        await late
        with pytest.raises(Exception, match="rolled back"):
            await undone
        await until(lambda: 2 in sink.seen.get("late", ()) and "undone" in sink.seen)
        await append("quick", 4)
        await until(lambda: 4 in sink.seen["quick"])

    assert sink.seen == {"late": [1, 2], "undone": [1], "quick": [1, 2, 3, 4]}
