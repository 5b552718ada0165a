"""What the contract leaves open on Redis: restarts, a full or unfit server, damage and URLs."""

import asyncio
import json
import os

import pytest
from redis.exceptions import ConnectionError

from perdure.eventstore import batching
from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.opening import open_store
from perdure.eventstore.redis import presence, server
from perdure.eventstore.store import Checkpoint, LogInfo, SessionKey, Summary
from tests.agent.local import until
from tests.databases.tls import certificate
from tests.databases.valkey import running_valkey
from tests.eventstore.logs import activate, record, seqs, written
from tests.server.serving import free_port
from tests.support import PATIENCE_SECONDS

EVERYTHING = {
    "key": "k",
    "summary": Summary("running", "Hello", "ann", 0),
    "checkpoint": Checkpoint(1, 1, "state"),
}


@pytest.fixture
def own():
    """A server that a test may harm."""
    with running_valkey() as valkey:
        yield valkey


@pytest.fixture
async def store(own, opened):
    return await opened(own.url)


def contents(valkey):
    return {key: valkey.client.dump(key) for key in valkey.client.scan_iter()}


async def eventually(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not await condition():
            await asyncio.sleep(0.02)


# Restarts


async def test_writers_ride_out_a_sigkill_and_keep_all_that_was_acknowledged(own, store):
    writers = [await written(store, f"s{n}") for n in range(8)]
    running = True

    async def converse(writer):
        while running:
            await writer.write(3)

    async def all_are_beyond(seq):
        assert not talking.done(), talking.result()
        return all(writer.head > seq for writer in writers)

    talking = asyncio.gather(*map(converse, writers))
    await eventually(lambda: all_are_beyond(20))
    await asyncio.to_thread(own.kill)
    reached = max(writer.head for writer in writers)
    await asyncio.to_thread(own.start)
    await eventually(lambda: all_are_beyond(reached + 20))
    running = False
    await talking

    for writer in writers:
        assert await writer.scan() == [record(seq) for seq in range(1, writer.head + 1)]
    assert await store.hidden_damage() == []


async def test_a_hold_and_the_lock_are_taken_up_again_after_a_restart(
    own, store, opened, monkeypatch
):
    other = await opened(own.url)
    await store.hold(await store.claim("first"))

    async def both_listen():
        return len(own.client.pubsub_channels()) == 2

    async with store.ownership_lock():
        own.kill()
        own.start()
        await eventually(both_listen)

        assert (await other.owner()).alive
        monkeypatch.setattr(presence, "OWNERSHIP_LOCK_SECONDS", 0.05)
        with pytest.raises(StoreError, match="another process has held"):
            async with other.ownership_lock():
                pass


async def test_a_claim_stays_while_a_server_that_cannot_save_refuses_pings(own, store, monkeypatch):
    monkeypatch.setattr(presence, "PING_SECONDS", 0.02)
    await store.hold(await store.claim("first"))
    [before] = own.client.client_list("pubsub")

    (own.folder / "dump.rdb").mkdir()
    own.client.config_set("save", "3600 1")
    own.client.bgsave()
    await until(
        lambda: own.client.info("errorstats").get("errorstat_MISCONF", {}).get("count", 0) > 1
    )

    assert [each["id"] for each in own.client.client_list("pubsub")] == [before["id"]]


async def test_a_call_whose_reply_was_lost_takes_effect_once(store, monkeypatch):
    client = store._server.client
    evalsha, sent = client.evalsha, set()

    async def lossy(*arguments):
        reply = await evalsha(*arguments)
        if arguments in sent:
            return reply
        sent.add(arguments)
        raise ConnectionError("lost")

    monkeypatch.setattr(client, "evalsha", lossy)
    log = LogInfo(SessionKey("helper", "whole"), "00000000000000ab", 1, 1, 0, Summary())

    assert await store.claim("first") == 1
    await store.insert(log, [record(1)])
    assert seqs(await (await written(store, count=2)).read()) == [1, 2]


async def test_a_server_that_stays_away_is_named_without_its_password(opened, monkeypatch):
    with running_valkey() as valkey:
        valkey.client.config_set("requirepass", "sword/fish")
        with pytest.raises(StoreError, match="password") as wrong:
            await opened(valkey.url.replace("//", "//:catfish@"))
        store = await opened(valkey.url.replace("//", "//:sword%2Ffish@"))
    monkeypatch.setattr(server, "OUTAGE_SECONDS", 0.05)

    with pytest.raises(StoreError, match=f"{valkey.url}.*server is up") as away:
        await store.owner()

    assert "fish" not in f"{wrong.value} {away.value}"


async def test_a_flushed_store_does_not_pass_for_an_empty_one(own, store):
    writer = await written(store)
    own.client.flushall()

    for call in (writer.write, writer.read, store.sessions):
        with pytest.raises(StoreError, match="flushed"):
            await call()
    assert contents(own) == {}


# Failing half-way


async def test_a_full_server_refuses_whole_appends_and_lets_sessions_be_deleted(own, store):
    kept, big = await written(store, "kept"), await activate(store, "big")
    own.client.config_set("maxmemory", own.client.info("memory")["used_memory"] + 3_000_000)
    with pytest.raises(StoreError, match="out of memory"):  # noqa: PT012
        for _ in range(100):
            await big.write(10, data=json.dumps("x" * 20_000))
    assert 0 < len(await big.read()) == big.head == (await store.describe(big.key)).head

    own.client.config_set("maxmemory", 1)
    before = contents(own)
    with pytest.raises(StoreError, match="Raise the server's maxmemory"):
        await kept.write(2, **EVERYTHING)
    assert contents(own) == before

    async with store.ownership_lock():
        await store.claim("janitor")
    await store.delete((await activate(store, "big")).fence)
    assert await store.describe(big.key) is None
    own.client.config_set("maxmemory", 0)
    assert seqs(await (await written(store, "kept")).read()) == [1, 2]


@pytest.mark.parametrize("key", ["log:{}", "events:{}", "types:{}", "keys:{}", "users", "due"])
async def test_a_key_of_the_wrong_type_leaves_no_half_append(own, store, key):
    writer = await written(store)
    own.client.set(f"perdure:{key.format(writer.id)}", "another program's")
    before = contents(own)

    with pytest.raises(DamagedLogError, match="Another program"):
        await writer.write(2, **EVERYTHING)

    assert contents(own) == before
    assert "{}" not in key or await store.hidden_damage() != []


async def test_a_missing_right_leaves_no_half_append(own, store):
    writer = await written(store)
    own.client.execute_command("ACL SETUSER default -zadd")
    before = contents(own)

    with pytest.raises(StoreError, match="may not run ZADD"):
        await writer.write(2)

    assert contents(own) == before


async def test_in_a_group_a_damaged_log_harms_no_other(own, store):
    writers = [await written(store, id) for id in "abcd"]
    own.client.set(f"perdure:log:{writers[1].id}", "another program's")
    own.client.xadd(f"perdure:events:{writers[2].id}", {"stray": "event"}, id="3-0")

    results = await asyncio.gather(*(each.write(2) for each in writers), return_exceptions=True)

    assert [isinstance(each, DamagedLogError) for each in results] == [False, True, True, False]
    assert [(log.key.id, log.head) for log in await store.sessions(limit=3)] == [
        ("a", 3),
        ("c", 1),
        ("d", 3),
    ]
    assert [change.log.key.id for change in await store.changes(0, limit=1)] == ["c"]


async def test_large_appends_fit_the_servers_limit_and_too_large_a_one_harms_no_other(
    own, store, monkeypatch
):
    own.client.config_set("proto-max-bulk-len", 2**20)
    monkeypatch.setattr(server, "COMMAND_BYTES", 2**20)
    monkeypatch.setattr(batching, "GROUP_CHARS", 2**19)
    sizes = {await activate(store, str(size)): size for size in (600_000, 600_001, 2**20, 1)}

    writes = (writer.write(data="1" * size) for writer, size in sizes.items())
    results = await asyncio.gather(*writes, return_exceptions=True)

    assert [writer.head for writer in sizes] == [1, 1, 0, 1]
    assert "one command can hold 1 MiB" in str(results[2])


# Damage and upkeep


@pytest.mark.parametrize("data", [b'{"n":3}', b"\xff"])
async def test_a_changed_event_fails_its_checksum(own, store, data):
    writer = await written(store, count=2, key="k")
    events = f"perdure:events:{writer.id}"
    (_, first), (_, second) = own.client.xrange(events)
    own.client.delete(events)
    own.client.xadd(events, first, id="1-0")
    own.client.xadd(events, {**second, "data": data}, id="2-0")

    for call in (writer.read(), writer.read(types=["note"]), store.find(writer.id, "k")):
        with pytest.raises(DamagedLogError, match="Event 2 does not match its checksum"):
            await call
    assert seqs(await writer.read(through=1)) == [1]


@pytest.mark.parametrize(
    ("key", "kind"),
    [("log:{}", "stray"), *((key, "store") for key in ("types:{}", "ids", "sessions", "due"))],
)
async def test_an_evicted_key_is_reported(own, store, key, kind):
    writer = await written(store, **EVERYTHING)
    assert await store.hidden_damage() == []

    own.client.delete(f"perdure:{key.format(writer.id)}")

    assert [damage.kind for damage in await store.hidden_damage()] == [kind]


async def test_a_deleted_session_leaves_no_key_and_after_scrubbing_no_byte(own, store):
    own.client.config_set("rdbcompression", "no")
    writer = await written(store, data='"swordfish"', **EVERYTHING)
    own.client.save()

    def files_with_it():
        files = filter(os.path.isfile, own.folder.rglob("*"))
        return {file.suffix for file in files if b"swordfish" in file.read_bytes()}

    async def is_scrubbed():  # the server unlinks old files in the background
        return not files_with_it()

    await store.delete(writer.fence)
    assert (list(contents(own)), files_with_it()) == (["perdure:store"], {".aof", ".rdb"})
    await store.scrub()
    await eventually(is_scrubbed)


async def test_reads_and_appends_cost_the_same_in_a_long_log_and_a_full_store(own, store):
    async def commands(writer):
        own.client.config_resetstat()
        await writer.write(type="rare", key="k", summary=Summary(user=writer.id, wake_at=1))
        await writer.read(types=["rare"], backward=True)
        await store.find(writer.id, "k")
        await store.sessions(user=writer.id)
        await store.sessions(limit=1)
        await store.changes(0, limit=1)
        await store.due(1)
        counts = own.client.info("commandstats")
        return {name: stats["calls"] for name, stats in counts.items()}

    short = await written(store, "short")
    small = await commands(short)
    await asyncio.gather(*(written(store, f"s{n}") for n in range(100)))

    assert await commands(await written(store, "long", 2000)) == small
    assert own.client.info("clients")["connected_clients"] <= server.CONNECTIONS + 1


# Opening


@pytest.mark.parametrize(
    ("settings", "fixes"),
    [
        ({}, []),
        ({"maxmemory": "1gb", "maxmemory_policy": "volatile-lru"}, []),
        ({"maxmemory_policy": "allkeys-lru"}, []),
        ({"maxmemory": "1gb", "maxmemory_policy": "allkeys-lfu"}, ["maxmemory-policy noeviction"]),
        ({"appendonly": "no", "appendfsync": "everysec"}, ["appendonly yes", "appendfsync always"]),
        ({"no_appendfsync_on_rewrite": "yes"}, ["no-appendfsync-on-rewrite no"]),
    ],
    ids=str,
)
async def test_a_writer_is_warned_once_of_settings_that_can_lose_data(
    opened, caplog, settings, fixes
):
    with running_valkey(**settings) as valkey:
        await written(await opened(valkey.url))
        await opened(valkey.url, create=False)

    assert [each.name for each in caplog.records] == ["perdure"] * bool(fixes)
    assert caplog.text.count("(it is") == len(fixes)
    assert all(fix in caplog.text for fix in fixes)


async def test_a_user_with_the_documented_rights_works_and_is_told_what_is_unknown(
    own, opened, caplog
):
    own.client.execute_command("ACL SETUSER app on >secret ~perdure:* &perdure:* +@all -@dangerous")
    store = await opened(own.url.replace("//", "//app:secret@"))

    async with store.ownership_lock():
        await store.hold(await store.claim("first"))
    await store.delete((await written(store, **EVERYTHING)).fence)
    await store.scrub()

    assert ((await store.owner()).alive, await store.hidden_damage()) == (True, [])
    unknown, unscrubbed = caplog.messages
    assert "Cannot tell" in unknown
    assert "Deleted sessions stay" in unscrubbed

    own.client.execute_command("ACL SETUSER app +config|get +info +bgrewriteaof +bgsave")
    await (await opened(store.url)).scrub()
    assert len(caplog.messages) == 2


async def test_tls_works_and_checks_the_certificate(opened):
    url = f"rediss://127.0.0.1:{(port := free_port())}"
    with (
        certificate() as (own, key),
        running_valkey(tls_port=port, tls_cert_file=own, tls_key_file=key, tls_auth_clients="no"),
    ):
        with pytest.raises(StoreError, match="certificate verify failed"):
            await open_store(url)
        store = await opened(f"{url}?ssl_ca_certs={own}")
        await store.hold(await store.claim("first"))

        assert (await store.owner()).alive
        assert seqs(await (await written(store)).read()) == [1]


async def test_stores_share_a_server_by_prefix_or_database(own, opened):
    first, *others = [await opened(own.url + each) for each in ("", "/1", "?prefix=perdure2")]
    await first.hold(await first.claim("first"))
    await written(first)

    async with first.ownership_lock():
        for other in others:
            async with other.ownership_lock():
                assert await other.claim("other") == 1
            assert ((await other.owner()).alive, await other.sessions()) == (False, [])


@pytest.mark.parametrize(
    ("command", "create", "message"),
    [
        ("PING", False, "There is no store"),
        ("HSET perdure:store format 2", True, "newer perdure .format 2"),
        ("SET perdure:store open", True, "another program's"),
        ("SET perdure:sessions 5", True, "another program's"),
    ],
)
async def test_what_is_not_our_store_is_refused_unchanged(own, command, create, message):
    own.client.execute_command(command)
    before = contents(own)

    with pytest.raises(StoreError, match=message):
        await open_store(own.url, create=create)

    assert contents(own) == before


async def test_a_cluster_and_a_replica_are_refused(own):
    with running_valkey(cluster_enabled="yes", cluster_port=free_port()) as cluster:
        with pytest.raises(StoreError, match="cluster mode"):
            await open_store(cluster.url)

        own.client.replicaof("127.0.0.1", cluster.port)
        with pytest.raises(StoreError, match="is a replica"):
            await open_store(own.url)


@pytest.mark.parametrize(
    "form",
    [
        "redis://ann:sword/fish@{}",
        "redis://ann:sword#fish@{}",
        "redis://ann:sword?fish@{}",
        "redis://:swordfish@{}/chats",
        "redis://:swordfish@{}?prefx=a",
        "redis://:swordfish@{}?prefix=a:b",
    ],
)
async def test_a_bad_url_is_refused_without_echoing_its_password(valkey, form):
    with pytest.raises(StoreError, match=r"not valid|may hold only") as raised:
        await open_store(form.format(f"127.0.0.1:{valkey.port}"))

    assert "fish" not in str(raised.value)
