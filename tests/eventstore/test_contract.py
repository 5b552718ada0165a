"""What every `EventStore` promises. A new store joins by adding a parameter to `location`."""

import asyncio
import gc
import json
import random

import pytest

from perdure.eventstore.codec import Encryption
from perdure.eventstore.errors import (
    ConflictError,
    DamagedLogError,
    FencedError,
    LogDeletedError,
    StoreOwnedError,
)
from perdure.eventstore.store import PAGE, Checkpoint, LogInfo, Owner, SessionKey, Summary
from tests.eventstore.logs import Writer, activate, record, seqs, written
from tests.simulation.store import Disk, SimulatedStore
from tests.support import PATIENCE_SECONDS, sigkill, tree

REAL = ["sqlite", "memory", "postgres", "encrypted"]
only_real = pytest.mark.parametrize("location", REAL, indirect=True)


@pytest.fixture(params=[*REAL, "simulated"])
def location(request, tmp_path, monkeypatch):
    """Where a new, empty store is."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    if request.param == "encrypted":
        monkeypatch.setenv("PERDURE_KEYS", Encryption.new_key())
        return tmp_path / "sessions.db"
    places = {"sqlite": tmp_path / "sessions.db", "memory": "memory://", "simulated": Disk()}
    return places[request.param]


@pytest.fixture
def opened(opened):
    async def open_any(location, **options):
        simulated = isinstance(location, Disk)
        return SimulatedStore(location) if simulated else await opened(location, **options)

    return open_any


@pytest.fixture
async def store(opened, location):
    store = await opened(location)
    await store.claim("first")
    return store


@pytest.fixture
async def other(opened, store):
    """The same store, as another process would open it."""
    return await opened(store.url, create=False)


def together(*calls):
    """Calls made in one step of the loop, which a store may serve as one batch."""
    return asyncio.gather(*calls, return_exceptions=True)


def kinds(results):
    return [result and type(result) for result in results]


def keys(logs):
    return [tuple(log.key) for log in logs]


# Activating


async def test_the_first_activation_creates_an_empty_log(store):
    key = SessionKey("helper", "chat")
    assert await store.describe(key) is None

    log = await store.activate(key, 1)

    assert (log.key, log.epoch, log.head, log.summary) == (key, 1, 0, Summary())
    assert await store.describe(key) == log
    assert await store.read(log.id) == []


async def test_activating_again_raises_the_epoch_and_changes_nothing_else(store, other):
    writer = await written(store, count=3, summary=Summary("running", "Hello", "ann", 7))
    before = await store.describe(writer.key)

    assert await other.activate(writer.key, 1) == before._replace(epoch=2)
    assert await store.describe(writer.key) == before._replace(epoch=2)


async def test_racing_activations_share_one_log_and_only_the_last_can_write(store, other):
    key = SessionKey("helper", "chat")

    logs = await asyncio.gather(*(each.activate(key, 1) for each in [store, other] * 3))

    assert len({log.id for log in logs}) == 1
    logs.sort(key=lambda log: log.epoch)
    assert [log.epoch for log in logs] == [1, 2, 3, 4, 5, 6]
    results = await together(*(Writer(store, log, 1).write() for log in logs))
    assert [isinstance(result, FencedError) for result in results] == [True] * 5 + [False]


async def test_lookups_made_together_each_get_their_own_answer(store):
    pairs = [(agent, f"s{n}") for agent in "ab" for n in range(50)]
    stored = pairs[::3]
    writers = await asyncio.gather(
        *(written(store, id, agent=agent, key="k", data=f'"{agent}{id}"') for agent, id in stored)
    )

    logs = await asyncio.gather(*(store.describe(SessionKey(*pair)) for pair in pairs))
    found = await asyncio.gather(*(store.find(w.id, key) for w in writers for key in "kx"))

    assert [log and log.key for log in logs] == [pair if pair in stored else None for pair in pairs]
    assert [each.data for each in found[::2]] == [f'"{agent}{id}"' for agent, id in stored]
    assert set(found[1::2]) == {None}


# Appending


async def test_an_append_is_visible_everywhere_once_it_returns(store, other):
    writer = await activate(store)
    assert await other.read(writer.id) == []
    assert await other.find(writer.id, "k") is None
    summary = Summary("running", "Hello", "ann", 5)

    append = await writer.write(2, summary=summary, key="k", turn_id=None, run_id=None)

    assert await other.read(writer.id) == append.records
    assert await other.find(writer.id, "k") == append.records[-1]
    log = await other.describe(writer.key)
    assert (log.head, log.summary, log.updated_at) == (2, summary, append.records[-1].at)


async def test_a_replaced_writer_can_neither_append_nor_delete(store, other):
    old = await written(store)
    new = await activate(other)

    with pytest.raises(FencedError, match="newer writer"):
        await old.write(data='"old"')
    with pytest.raises(FencedError, match="newer writer"):
        await store.delete(old.fence)

    await new.write(data='"new"')
    assert await old.read() == [record(1), record(2, data='"new"')]


async def test_a_new_generation_fences_every_write_of_the_old_one(store, other):
    old = await written(store)
    before = await store.describe(old.key)

    await other.claim("second")

    results = await together(
        old.write(),
        store.delete(old.fence),
        store.activate(old.key, 1),
        store.activate(SessionKey("helper", "new"), 1),
    )
    assert kinds(results) == [StoreOwnedError] * 4
    assert await store.describe(old.key) == before
    assert await store.describe(SessionKey("helper", "new")) is None
    assert (await written(other)).head == 2


@pytest.mark.parametrize("expected", [0, 1, 3])
async def test_an_append_must_expect_the_head(store, expected):
    writer = await written(store, count=2)
    writer.head = expected

    with pytest.raises(ConflictError, match="ends at event 2"):
        await writer.write(data='"different"')

    assert await writer.read() == [record(1), record(2)]


@pytest.mark.parametrize("numbers", [[], [2], [0], [1, 3], [2, 1], [1, 1]], ids=str)
async def test_an_append_must_number_its_events_on_from_the_head(store, numbers):
    writer = await activate(store)

    with pytest.raises(ValueError, match="cannot hold"):
        await store.append(writer.next()._replace(records=[record(n) for n in numbers]))

    assert await writer.read() == []


async def test_a_refused_append_leaves_no_trace(store):
    old = await written(store)
    await activate(store)
    before = await store.describe(old.key)

    with pytest.raises(FencedError):
        await old.write(key="k", summary=Summary(wake_at=1), checkpoint=Checkpoint(2, 1, "state"))

    assert await store.describe(old.key) == before
    assert await store.find(old.id, "k") is None
    assert await store.checkpoint(old.id) is None
    assert await store.due(1) == []


async def test_repeating_a_committed_append_succeeds_and_adds_nothing(store, other):
    writer = await activate(store)
    append = writer.next(3)

    assert await together(store.append(append), store.append(append)) == [None, None]
    await other.append(append)

    assert await writer.read() == append.records


async def test_a_late_repeat_undoes_nothing_that_followed(store):
    writer = await activate(store)
    first = await writer.write(summary=Summary("running"), checkpoint=Checkpoint(1, 1, "old"))
    await writer.write(summary=Summary("idle"), checkpoint=Checkpoint(2, 1, "new"))

    await store.append(first)

    log = await store.describe(writer.key)
    assert (log.head, log.summary.status) == (2, "idle")
    assert await store.checkpoint(writer.id) == Checkpoint(2, 1, "new")


async def test_a_repeat_with_more_events_is_a_conflict(store):
    writer = await activate(store)
    await store.append(writer.next(2))

    with pytest.raises(ConflictError):
        await store.append(writer.next(3))


async def test_a_replaced_writer_is_fenced_even_when_it_only_repeats(store):
    append = await (await activate(store)).write()
    await activate(store)

    # Success would tell it to go on and start the work that the append announced.
    with pytest.raises(FencedError):
        await store.append(append)


async def test_of_rival_appends_exactly_one_wins(store, other):
    writer = await activate(store)
    rivals = [writer.next(2, data=str(n)) for n in range(6)]

    results = await together(*map(store.append, rivals[:3]), *map(other.append, rivals[3:]))

    assert kinds(results).count(ConflictError) == 5
    assert await writer.read() == rivals[results.index(None)].records


async def test_in_a_group_a_refused_append_harms_no_other(store):
    writers = await asyncio.gather(*(written(store, f"s{n}") for n in range(9)))
    appends = [writer.next(2) for writer in writers]
    await activate(store, "s0")
    await store.delete(writers[3].fence)
    await writers[4].write(data='"different"')
    await store.append(appends[6])
    appends[8] = appends[8]._replace(fence=writers[8].fence._replace(generation=0))

    results = await together(*map(store.append, appends))

    refused = {0: FencedError, 3: LogDeletedError, 4: ConflictError, 8: StoreOwnedError}
    assert kinds(results) == [refused.get(n) for n in range(9)]
    assert [len(await writer.read()) for writer in writers] == [1, 3, 3, 0, 2, 3, 3, 3, 1]


@pytest.mark.parametrize(
    "unstorable",
    [{"data": '"\ud800"'}, {"summary": Summary(title="\ud800")}, {"at": 2**64}],
    ids=["data", "title", "number"],
)
@only_real
async def test_in_a_group_an_append_that_cannot_be_stored_harms_no_other(store, unstorable):
    a, b, c = [await activate(store, id) for id in "abc"]

    results = await together(*map(store.append, [a.next(), b.next(**unstorable), c.next()]))

    assert [result is None for result in results] == [True, False, True]
    assert [(await store.describe(each.key)).head for each in (a, b, c)] == [1, 0, 1]


@only_real
async def test_in_a_group_a_key_that_cannot_be_stored_harms_no_other(store):
    writer = await written(store, key="k")
    bad = SessionKey("helper", "\ud800")

    *_, described, found, activated = await together(
        store.describe(bad),
        store.find(writer.id, "\ud800"),
        store.activate(bad, 1),
        store.describe(writer.key),
        store.find(writer.id, "k"),
        store.activate(writer.key, 1),
    )

    assert (described.id, found, activated.epoch) == (writer.id, record(1, key="k"), 2)


@only_real
async def test_a_caller_that_gives_up_harms_no_other(store):
    a, b = await activate(store, "a"), await activate(store, "b")
    append = a.next(3)
    abandoned = asyncio.create_task(store.append(append))
    asyncio.get_running_loop().call_soon(abandoned.cancel)

    await b.write()

    assert abandoned.cancelled()
    await store.append(append)
    assert (seqs(await a.read()), seqs(await b.read())) == ([1, 2, 3], [1])


async def test_calls_cancelled_at_any_moment_leave_the_store_usable(store, other, caplog):
    writer = await written(store, count=3)

    for steps in range(20):
        doomed = await written(store, f"doomed-{steps}", 2)
        calls = [asyncio.create_task(call) for call in (writer.read(), store.delete(doomed.fence))]
        for _ in range(steps):
            await asyncio.sleep(0)
        for call in calls:
            call.cancel()
        await together(*calls)

        await other.append(writer.next())
        writer.head += 1
        assert len(await writer.read()) == writer.head
        whole = await store.describe(doomed.key) is not None
        assert seqs(await doomed.read()) == ([1, 2] if whole else [])
    assert caplog.messages == []


async def test_a_read_that_is_cancelled_again_and_again_leaves_nothing_behind(store, caplog):
    writer = await written(store, count=3)

    # A web framework does this to the handler of a client that has left.
    for steps in range(1, 20):
        read = asyncio.create_task(writer.read())
        for _ in range(steps):
            await asyncio.sleep(0)
        while read.cancel():
            await asyncio.sleep(0)
        assert seqs(await writer.read()) == [1, 2, 3]
    await store.close()

    gc.collect()
    assert caplog.messages == []


async def test_many_writers_keep_their_logs_gapless(store, other):
    async def converse(store, n):
        writer = await activate(store, f"s{n}")
        for _ in range(10):
            await writer.write(2, data=str(n))
        return await writer.scan()

    logs = await asyncio.gather(*(converse((store, other)[n % 2], n) for n in range(40)))

    assert logs == [[record(seq, data=str(n)) for seq in range(1, 21)] for n in range(40)]


async def test_closing_waits_for_the_appends_under_way(store, other):
    writer = await activate(other)

    await asyncio.gather(writer.write(), other.close())

    assert await store.read(writer.id) == [record(1)]


# Reading


async def test_a_range_is_read_in_either_direction(store):
    writer = await written(store, count=6)
    await written(store, "neighbour", 9)

    async def read(**options):
        return seqs(await writer.read(**options))

    assert await read() == [1, 2, 3, 4, 5, 6]
    assert await read(after=2, through=5) == [3, 4, 5]
    assert await read(after=2, limit=2) == [3, 4]
    assert await read(through=99, backward=True) == [6, 5, 4, 3, 2, 1]
    assert await read(after=2, through=5, backward=True) == [5, 4, 3]
    assert await read(through=5, limit=2, backward=True) == [5, 4]
    assert await read(after=6) == await read(through=0) == await read(after=4, through=3) == []


async def test_a_read_by_type_counts_only_those_types_towards_its_limit(store):
    writer = await activate(store)
    for type in "abcabc":
        await writer.write(type=type)

    assert seqs(await writer.read(types={"a", "c"}, limit=3)) == [1, 3, 4]
    assert seqs(await writer.read(types=frozenset("b"), limit=1, backward=True)) == [5]
    assert await writer.read(types=["unused"]) == await writer.read(types=[]) == []


@pytest.mark.parametrize("count", [PAGE, 2 * PAGE + 1])
async def test_a_scan_crosses_pages_in_either_direction(store, count):
    writer = await written(store, count=count)
    everything = list(range(1, count + 1))

    assert len(await writer.read()) == PAGE
    assert seqs(await writer.scan()) == everything
    assert seqs(await writer.scan(backward=True)) == everything[::-1]
    assert seqs(await writer.scan(after=1, through=count - 1)) == everything[1:-1]
    assert seqs(await writer.scan(after=1, through=count - 1, backward=True)) == everything[-2:0:-1]


async def test_a_scan_by_type_crosses_pages_and_gaps(store):
    writer = await written(store, count=PAGE, type="wanted")
    await writer.write(PAGE + 1, type="other")
    await writer.write(type="wanted")
    wanted = [*range(1, PAGE + 1), writer.head]

    assert seqs(await writer.scan(types=["wanted"])) == wanted
    assert seqs(await writer.scan(types=["wanted"], backward=True)) == wanted[::-1]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("types", [None, ["wanted"]])
async def test_a_scan_of_a_log_that_is_deleted_meanwhile_does_not_pass_for_whole(
    store, types, backward
):
    writer = await written(store, count=PAGE + 1, type="wanted")
    scan = store.scan(writer.id, after=0, through=writer.head, types=types, backward=backward)
    await anext(scan)

    await store.delete(writer.fence)

    with pytest.raises(DamagedLogError, match="is missing"):
        [each async for each in scan]


async def test_find_gives_the_latest_event_with_the_key_in_that_log(store):
    writer = await written(store, count=11, key="turn:1")
    await writer.write(key="turn:2")
    await writer.write()
    await written(store, "neighbour", 20, key="turn:1")

    assert await store.find(writer.id, "turn:1") == record(11, key="turn:1")
    assert await store.find(writer.id, "turn:") is None


async def test_a_checkpoint_stays_until_the_next_overwrites_it(store):
    writer, neighbour = await written(store), await written(store, "neighbour")
    assert await store.checkpoint(writer.id) is None

    await writer.write(checkpoint=Checkpoint(2, 1, "first"))
    await writer.write()
    assert await store.checkpoint(writer.id) == Checkpoint(2, 1, "first")

    await writer.write(checkpoint=Checkpoint(4, 2, "second"))
    assert await store.checkpoint(writer.id) == Checkpoint(4, 2, "second")
    assert await store.checkpoint(neighbour.id) is None


# Listing


async def test_sessions_are_listed_in_pages_ordered_by_key(store):
    ordered = [(agent, id) for agent in "abc" for id in "123"]
    for agent, id in reversed(ordered):
        await written(store, id, agent=agent)

    pages, after = [], None
    while page := await store.sessions(after=after, limit=4):
        pages.append(keys(page))
        after = page[-1].key

    assert pages == [ordered[:4], ordered[4:8], ordered[8:]]


async def test_one_agents_sessions_are_listed_after_any_key(store):
    await asyncio.gather(*(written(store, id, agent=agent) for agent in "abc" for id in "13"))

    async def ids(*after):
        logs = await store.sessions(agent="b", after=SessionKey(*after) if after else None)
        return [log.key.id for log in logs]

    assert await ids() == await ids("a", "9") == ["1", "3"]
    assert await ids("b", "1") == await ids("b", "2") == ["3"]
    assert await ids("b", "3") == await ids("c", "0") == []


async def test_one_users_sessions_are_listed_in_pages(store):
    for id, user in zip("12345", ["u", "v", "u", None, "u"], strict=True):
        await written(store, id, summary=Summary(user=user))

    first = await store.sessions(agent="helper", user="u", limit=2)
    rest = await store.sessions(user="u", after=first[-1].key)

    assert [[log.key.id for log in page] for page in (first, rest)] == [["1", "3"], ["5"]]


async def test_a_log_is_listed_only_once_it_holds_events(store):
    await activate(store, "empty")
    writer = await written(store, "full", summary=Summary("running", "Hello", "ann", 3))

    assert await store.sessions(limit=1) == [await store.describe(writer.key)]


async def test_a_session_is_due_from_its_wake_time_until_an_append_clears_it(store):
    late = await written(store, "late", summary=Summary(wake_at=200))
    early = await written(store, "early", summary=Summary(wake_at=100))
    await written(store, "never")

    assert await store.due(99) == []
    assert await store.due(100) == [early.key]
    assert set(await store.due(200)) == {early.key, late.key}

    await activate(store, "late")
    await early.write(summary=Summary(wake_at=None))
    assert await store.due(200) == [late.key]


# Deleting


async def test_delete_erases_all_of_one_session_and_is_safe_to_repeat(store):
    everything = {"key": "k", "summary": Summary(wake_at=1), "checkpoint": Checkpoint(1, 1, "s")}
    gone, kept = [await written(store, id, **everything) for id in ("gone", "kept")]

    await store.delete(gone.fence)
    await store.delete(gone.fence)

    async def traces(writer):
        return [
            await store.describe(writer.key),
            await writer.read(),
            await store.find(writer.id, "k"),
            await store.checkpoint(writer.id),
            writer.key in await store.due(1),
            writer.key in keys(await store.sessions()),
        ]

    assert not any(await traces(gone))
    assert all(await traces(kept))


async def test_a_reused_key_matches_nothing_old(store):
    old = await activate(store)
    await store.delete(old.fence)

    new = await activate(store)

    assert new.id != old.id
    with pytest.raises(LogDeletedError):
        await old.write()
    await new.write()
    await store.delete(old.fence)
    assert await new.read() == [record(1)]


# Inserting

WHOLE = LogInfo(
    SessionKey("helper", "chat"), "00000000000000ab", 7, 3, 1003, Summary("a", "b", "c", 4)
)
ITS_EVENTS = [record(1), record(2, key="k"), record(3)]


async def test_an_inserted_log_is_as_it_was_given_and_goes_on_like_any_other(store, other):
    await store.insert(WHOLE, ITS_EVENTS, Checkpoint(2, 1, "state"))

    assert await other.sessions(user="c") == [WHOLE]
    assert await other.read(WHOLE.id) == ITS_EVENTS
    assert await other.find(WHOLE.id, "k") == ITS_EVENTS[1]
    assert await other.checkpoint(WHOLE.id) == Checkpoint(2, 1, "state")
    assert await other.due(4) == [WHOLE.key]
    assert [change.log for change in await other.changes(0)] == [WHOLE]
    writer = await written(other)
    assert (writer.id, writer.fence.epoch, writer.head) == (WHOLE.id, 8, 4)


async def test_an_insert_takes_the_place_of_an_empty_log_and_fences_its_writer(store):
    waiting = await activate(store)

    await store.insert(WHOLE, ITS_EVENTS)

    with pytest.raises(LogDeletedError):
        await waiting.write()
    assert await store.describe(WHOLE.key) == WHOLE


async def test_an_insert_replaces_events_only_when_told_to_and_then_all_of_them(store):
    old = await written(store, count=5, key="old", checkpoint=Checkpoint(5, 1, "old"))
    shorter = WHOLE._replace(id=old.id, summary=Summary())

    with pytest.raises(ConflictError):
        await store.insert(shorter, ITS_EVENTS)
    assert len(await old.read()) == 5

    await store.insert(shorter, ITS_EVENTS, replace=True)
    assert await old.read() == ITS_EVENTS
    assert [await store.find(old.id, "old"), await store.checkpoint(old.id)] == [None, None]

    await store.insert(WHOLE, ITS_EVENTS, replace=True)
    assert (await old.read(), await store.sessions()) == ([], [WHOLE])


async def test_an_insert_never_takes_another_sessions_log_id(store):
    neighbour, own = await written(store, "neighbour"), await written(store)

    with pytest.raises(ConflictError):
        await store.insert(WHOLE._replace(id=neighbour.id), ITS_EVENTS, replace=True)

    assert await neighbour.read() == await own.read() == [record(1)]


# Following all sessions


async def test_changes_name_each_log_that_grew_once_and_in_pages(store, other):
    writers = [await written(store, id, count=2) for id in "abc"]
    await activate(store, "empty")
    first = await other.changes(0, limit=2)
    rest = await other.changes(first[-1].stamp)
    assert (len(first), sorted(each.log.key.id for each in first + rest)) == (2, ["a", "b", "c"])
    assert await other.changes(rest[-1].stamp) == []

    await writers[0].write()
    await writers[0].write()
    await writers[1].write()
    await store.delete(writers[1].fence)

    assert [each.log for each in await other.changes(rest[-1].stamp)] == [
        await store.describe(writers[0].key)
    ]
    assert sorted(each.log.key.id for each in await store.changes(0)) == ["a", "c"]


async def test_readers_of_changes_miss_nothing_beside_many_writers(store, other):
    async def converse(number):
        writer = await activate((store, other)[number % 2], f"s{number}")
        for _ in range(5):
            await writer.write()

    async def follow(reader):
        heads, after = {}, 0
        while True:
            over = writing.done()
            for change in (page := await reader.changes(after, limit=7)):
                assert change.stamp > after
                heads[change.log.key.id], after = change.log.head, change.stamp
            if over and not page:
                return heads
            await asyncio.sleep(0)

    writing = asyncio.gather(*map(converse, range(20)))
    seen = await asyncio.gather(follow(store), follow(other))

    assert seen == [{f"s{number}": 5 for number in range(20)}] * 2


async def test_notes_are_written_together_listed_in_pages_and_removed(store, other):
    await store.write_notes({"a/2": "old", "a/1": "会话\n", "a%": "", "b": "x", "a/3": "y"})
    await store.write_notes({"a/2": "new", "a/3": None, "never": None})

    assert await other.notes(["a/1", "a/2", "a/3", "a%"]) == {
        "a/1": "会话\n",
        "a/2": "new",
        "a%": "",
    }
    assert await other.notes([]) == {}
    assert await other.note_names("a/", limit=1) == ["a/1"]
    assert await other.note_names("a/", after="a/1") == ["a/2"]
    assert await other.note_names("a%") == ["a%"]


@only_real
async def test_the_size_follows_what_is_stored_and_scrubbing_harms_nothing(store):
    kept, before = await written(store, "kept"), await store.size()
    gone = await written(store, "gone", data=json.dumps(random.Random(0).randbytes(300_000).hex()))
    assert await store.size() > before + 200_000

    await store.delete(gone.fence)
    await store.scrub()

    await kept.write()
    assert seqs(await kept.read()) == [1, 2]


# Owning


async def test_a_new_store_has_no_owner(opened, location):
    assert await (await opened(location)).owner() == Owner(0, "", alive=False)


async def test_each_claim_gets_a_generation_of_its_own(store, other):
    holders = ["a", "b", "c", "d"]

    claims = [each.claim(name) for each, name in zip([store, other] * 2, holders, strict=True)]
    generations = await asyncio.gather(*claims)

    assert sorted(generations) == [2, 3, 4, 5]
    assert await store.owner() == Owner(5, holders[generations.index(5)], alive=False)


async def test_a_claim_is_alive_until_its_last_holder_lets_go(store, other):
    await store.hold(1)
    assert (await store.owner()).alive
    await other.hold(1)

    await store.release()
    await store.release()
    assert (await store.owner()).alive

    await other.close()
    assert await store.owner() == Owner(1, "first", alive=False)


async def test_holding_an_old_claim_does_not_keep_the_new_one_alive(store, other):
    await store.hold(1)

    await other.claim("second")
    assert await other.owner() == Owner(2, "second", alive=False)

    await other.hold(2)
    await store.release()
    assert (await store.owner()).alive


@only_real
async def test_a_killed_holder_leaves_its_claim_and_its_lock_at_once(store, start):
    holder = start(
        """
        import asyncio, sys
        from perdure.eventstore.opening import open_store

        async def main():
            store = await open_store(sys.argv[1], create=False)
            async with store.ownership_lock():
                await store.hold(await store.claim("child"))
                print("holding")
                await asyncio.Event().wait()

        asyncio.run(main())
        """,
        store.url,
    )
    assert holder.stdout.readline() == "holding\n"
    assert await store.owner() == Owner(2, "child", alive=True)

    sigkill(tree(holder.pid))
    holder.wait(PATIENCE_SECONDS)

    async with store.ownership_lock():
        # A server needs a moment to see each connection close.
        async with asyncio.timeout(PATIENCE_SECONDS):
            while await store.owner() != Owner(2, "child", alive=False):
                await asyncio.sleep(0.01)


async def test_under_the_ownership_lock_only_one_rival_claims_a_free_store(store, opened):
    async def claim_if_free(rival):
        async with rival.ownership_lock():
            if not (await rival.owner()).alive:
                await rival.hold(await rival.claim("rival"))

    rivals = [await opened(store.url, create=False) for _ in range(4)]
    await asyncio.gather(*map(claim_if_free, rivals))

    assert await store.owner() == Owner(2, "rival", alive=True)


async def test_an_error_under_the_ownership_lock_passes_through_and_frees_it(store, other):
    with pytest.raises(TimeoutError, match="the caller's own"):
        async with store.ownership_lock():
            raise TimeoutError("the caller's own")

    async with other.ownership_lock():
        pass


# Odd text

ODD_NAMES = [
    *("chat", "Chat", "CHAT", "chat ", " chat", "1", "01", "1.0", "None", "null"),
    *("it's", 'say "hi"', "'; DROP TABLE perdure_logs; --", "a\nb", "a\\b"),
    *("a/b", "../a", "/", ".", "a:b", "%", "a%2Fb", "%s", "_", "*", "?", ":name", "{pairs}"),
    *("\u00e9", "e\u0301", "会话", "🦜", "x" * 512),
]


async def test_odd_names_are_all_distinct_and_come_back_unchanged(store):
    pairs = [("a", name) for name in ODD_NAMES] + [(name, "b") for name in ODD_NAMES]
    pairs += [("a/b", "c"), ("a", "b/c"), ("a:b", "c"), ("a", "b:c")]

    writers = await asyncio.gather(*(written(store, id, agent=agent) for agent, id in pairs))

    logs = await asyncio.gather(*(store.describe(writer.key) for writer in writers))
    assert [(log.key, log.head) for log in logs] == [(pair, 1) for pair in pairs]
    listed = []
    while page := await store.sessions(after=listed[-1].key if listed else None, limit=7):
        listed += page
    assert keys(listed) == sorted(pairs)
    assert keys(await store.sessions(agent="%")) == [("%", "b")]


async def test_the_longest_names_fit_together(store):
    choose = random.Random(0).choices
    id, user = ("".join(map(chr, choose(range(0x20000, 0x2A000), k=512))) for _ in range(2))

    writer = await written(store, id, agent=id[:64], key=user, summary=Summary(user=user))

    assert keys(await store.sessions(user=user)) == [writer.key]
    assert await store.find(writer.id, "\0") is None


async def test_odd_event_keys_are_all_distinct(store):
    writer = await activate(store)
    records = [record(seq, key=name) for seq, name in enumerate(ODD_NAMES, 1)]
    await store.append(writer.next()._replace(records=records))

    assert await asyncio.gather(*(store.find(writer.id, name) for name in ODD_NAMES)) == records


@pytest.mark.parametrize(
    "data",
    [
        json.dumps("a\0b \ud800"),
        '"🦜 会话 \u2028 %s ? :name"',
        '{ "b": 1.10, "a": 1e999, "a": 123456789012345678901234567890 }',
        "1.10",
        json.dumps("x" * 3_000_000),
    ],
    ids=["escapes", "unicode", "spelling", "number", "large"],
)
async def test_json_comes_back_byte_for_byte(store, data):
    writer = await written(store, data=data, checkpoint=Checkpoint(1, 1, data))

    assert await writer.read() == [record(1, data=data)]
    assert (await store.checkpoint(writer.id)).data == data
