"""What is particular to PostgreSQL. The contract suite has the rest."""

import asyncio
import itertools
from unittest import mock

import asyncpg
import pytest

from perdure import AsyncRuntime, StoreError
from perdure.eventstore import batching, postgres_server
from perdure.eventstore.opening import open_store
from perdure.eventstore.postgres import CONNECTIONS
from perdure.eventstore.store import SessionKey, Summary, without_secrets
from tests.agent.local import until
from tests.databases.pgbouncer import pgbouncer
from tests.databases.tls import certificate
from tests.eventstore.conftest import opened  # noqa: F401 (a fixture)
from tests.eventstore.logs import activate, seqs, written
from tests.runtime.observe import actors
from tests.runtime.puppet import PUPPET, Stage, call, gate
from tests.server.serving import free_port
from tests.support import sigkill

_databases = itertools.count()


@pytest.fixture
async def store(opened, postgres_url):  # noqa: F811
    return await opened(postgres_url)


@pytest.fixture
async def outsider(postgres_url):
    connection = await asyncpg.connect(postgres_url)
    yield connection
    connection.terminate()


def new_database(postgres, options=""):
    postgres.sql(f"CREATE DATABASE {(name := f'database{next(_databases)}')} {options}")
    return f"{postgres.url.rpartition('/')[0]}/{name}"


async def refusal(url, **options):
    with pytest.raises(StoreError) as raised:
        await (await open_store(url, **options)).close()
    return str(raised.value)


async def blocked(outsider):
    return await outsider.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted")


# Opening


async def test_many_open_one_new_store_together_beside_other_tables(postgres, postgres_url):
    postgres.sql("CREATE TABLE orders (id int)", postgres_url)
    assert "There is no store" in await refusal(postgres_url, create=False)

    stores = await asyncio.gather(*(open_store(postgres_url) for _ in range(8)))
    await asyncio.gather(*(store.close() for store in stores))

    assert postgres.sql("SELECT generation FROM perdure_owner", postgres_url) == ["0"]


async def test_a_newer_releases_store_is_refused(store, postgres):
    postgres.sql("UPDATE perdure_schema SET version_num = '9999'", store.url)

    assert "newer perdure" in await refusal(store.url)


async def test_an_encoding_that_lacks_characters_is_refused(postgres):
    latin = "ENCODING 'LATIN1' LOCALE 'C' LOCALE_PROVIDER libc TEMPLATE template0"

    assert "ENCODING 'UTF8'" in await refusal(new_database(postgres, latin))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://perdure:swordfish@127.0.0.1:{closed}/postgres", "Connect call failed"),
        ("POSTGRES://perdure:swordfish@127.0.0.1:{port}/absent", '"absent" does not exist'),
        ("postgresql://127.0.0.1:{port}/postgres?user=ann&password=swordfish", '"ann" does not'),
        ("postgresql://perdure:swordfish/1@127.0.0.1:{port}/postgres", "percent-encoded"),
    ],
)
async def test_a_wrong_url_is_refused_by_its_cause_and_without_its_password(postgres, url, cause):
    message = await refusal(url.format(port=postgres.port, closed=free_port()))

    assert cause in message
    assert "swordfish" not in message


async def test_too_old_a_server_is_refused(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres_server, "OLDEST_VERSION", 99)

    assert "Use PostgreSQL 99 or later" in await refusal(postgres_url)


async def test_tls_works_and_what_is_wrong_with_it_is_named(
    opened,  # noqa: F811
    postgres,
    postgres_url,
    monkeypatch,
    tmp_path,
):
    monkeypatch.setenv("HOME", str(tmp_path))  # which has no root.crt
    url = f"{postgres_url}&sslmode=verify-full"
    with (
        certificate() as (own, key),
        certificate() as (other, _),
        postgres.configured(ssl_cert_file=own, ssl_key_file=key, ssl="on"),
    ):
        assert seqs(await (await written(await opened(f"{url}&sslrootcert={own}"))).read()) == [1]

        for option, cause in {
            "": "root.crt",
            f"&sslrootcert={other}": "certificate verify failed",
            "&sslmode=on": "must be one of",
        }.items():
            message = await refusal(url + option)
            assert (cause in message, "sslrootcert=" in message) == (True, True)


@pytest.mark.parametrize("password", ["a@b", "a/b", "a?b=c", "a&b=c@d", "a#b"])
def test_no_part_of_a_password_is_shown(password):
    shown = without_secrets(f"postgresql://ann:x{password}y@host/shop?password={password}")

    assert shown in ("postgresql://host/shop", "postgresql://…")


async def test_pgbouncer_works_in_session_mode_and_is_refused_in_transaction_mode(postgres):
    url = new_database(postgres)
    with pgbouncer(postgres, "transaction") as port:
        assert "pool_mode = session" in await refusal(url.replace(str(postgres.port), str(port)))

    with pgbouncer(postgres, "session") as port:
        store = await open_store(url.replace(str(postgres.port), str(port)))
        async with store.ownership_lock():
            await store.hold(await store.claim("me"))
            assert (await store.owner()).alive
            assert seqs(await (await written(store)).read()) == [1]
            await store.release()
            assert not (await store.owner()).alive
        await store.close()


async def test_it_syncs_whatever_the_default_is_and_warns_if_the_server_cannot(
    postgres, postgres_url, caplog
):
    lax = f"{postgres_url}&synchronous_commit=off"
    connection = await postgres_server.Server(lax).connect()
    assert await connection.fetchval("SHOW synchronous_commit") == "on"
    await connection.close()

    with postgres.configured(fsync="off"):
        await (await open_store(postgres_url)).close()

    assert ["Set fsync = on" in message for message in caplog.messages] == [True]


# Writing


async def test_200_sessions_share_commits_and_a_few_connections_and_notify_nothing(
    opened,  # noqa: F811
    postgres,
    postgres_url,
    outsider,
):
    await (await open_store(postgres_url)).close()
    store = await opened(f"{postgres_url}&application_name=busy&log_statement=all")
    start = len(postgres.log())

    async def stream(number):
        writer = await activate(store, str(number))
        for _ in range(5):
            await writer.write()
        assert len(await writer.read()) == 5

    await asyncio.gather(*map(stream, range(200)))

    commits = await outsider.fetchval("SELECT count(DISTINCT xmin::text) FROM perdure_events")
    assert commits < 100  # of 1,000 appends
    connections = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'busy'"
    assert 1 < await outsider.fetchval(connections) <= CONNECTIONS
    statements = postgres.log()[start:].lower()
    assert ("insert into perdure_events" in statements, "notify" in statements) == (True, False)


async def test_a_claim_waits_for_an_append_that_is_under_way_and_fences_one_that_waits(
    store, outsider
):
    early, late = await written(store, "early"), await written(store, "late")
    other = await open_store(store.url)
    late.store = other
    async with outsider.transaction():
        await outsider.execute("SELECT FROM perdure_logs WHERE session_id = 'early' FOR UPDATE")
        calls = []
        for call_ in (early.write(), store.claim("next"), late.write()):
            calls.append(asyncio.create_task(call_))
            while await blocked(outsider) < len(calls):
                assert not calls[-1].done()

    *_, generation, refused = await asyncio.gather(*calls, return_exceptions=True)
    await other.close()

    assert (generation, type(refused).__name__) == (1, "StoreOwnedError")
    assert (len(await early.read()), len(await late.read())) == (2, 1)


async def test_a_transaction_of_a_frozen_process_gives_up_its_locks(store):
    writer = await written(store)

    with pytest.raises(StoreError):  # noqa: PT012
        async with store._writing() as frozen:
            await frozen.exec_driver_sql("SELECT FROM perdure_logs FOR UPDATE")
            await writer.write()

    assert seqs(await writer.read()) == [1, 2]


async def test_a_servers_limit_on_idling_does_not_end_the_connections_that_hold_locks(postgres_url):
    connection = await postgres_server.Server(f"{postgres_url}&idle_session_timeout=1h").connect()
    assert await connection.fetchval("SHOW idle_session_timeout") == "0"
    await connection.close()


async def test_large_appends_do_not_share_a_statement(store, outsider, monkeypatch):
    monkeypatch.setattr(batching, "GROUP_CHARS", 100)
    writers = [await activate(store, id) for id in "abc"]

    await asyncio.gather(*(each.write(data="1" * 60) for each in writers))

    assert await outsider.fetchval("SELECT count(DISTINCT xmin::text) FROM perdure_events") == 3


# Outages


async def test_a_repeated_append_waits_for_the_standby_as_its_first_attempt_did(store, postgres):
    writer = await written(store)

    def waiting():
        return set(postgres.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))

    async def one_waits():  # each write does, once the server has taken in the setting
        if write[-1].done():
            write.append(asyncio.create_task(writer.write()))
        return waiting()

    with postgres.configured(synchronous_standby_names="absent"):
        write = [asyncio.create_task(writer.write())]
        await until(one_waits)
        [first] = waiting()
        postgres.sql(f"SELECT pg_terminate_backend({first})")  # which leaves it committed here
        await until(lambda: write[-1].done() or waiting() - {first})
        assert not write[-1].done()
    await write[-1]

    assert seqs(await writer.read()) == list(range(1, len(write) + 2))


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_calls_ride_out_a_restart_and_the_claim_is_taken_up_again(store, postgres, end):
    await store.hold(await store.claim("me"))
    writer = await written(store, key="k")

    getattr(postgres, end)()
    calls = asyncio.gather(
        writer.write(summary=Summary(wake_at=1)),
        store.find(writer.id, "k"),
        store.write_notes({"a": "b"}),
        store.describe(writer.key),
    )
    await asyncio.to_thread(postgres.start)
    await calls

    assert (seqs(await writer.read()), await store.due(1)) == ([1, 2], [writer.key])

    async def held():
        return (await store.owner()).alive

    await until(held)


async def test_a_long_outage_is_an_error_that_passes_with_it(store, postgres, monkeypatch):
    monkeypatch.setattr(postgres_server, "OUTAGE_SECONDS", 0.1)
    writer = await written(store)

    postgres.stop()
    try:
        with pytest.raises(StoreError, match="Cannot write to the store postgresql://127"):
            await writer.write()
    finally:
        postgres.start()

    await writer.write()
    assert seqs(await writer.read()) == [1, 2]


async def test_every_turn_ends_unasked_if_the_database_restarts_while_they_recover(
    shared_ray, postgres, postgres_url, tmp_path
):
    stage, url = Stage(tmp_path), postgres_url.replace("perdure@", "perdure:swordfish@")
    message = stage.script(["Well", gate("go"), call("charge")])
    async with AsyncRuntime([PUPPET], store=url) as runtime:
        await asyncio.gather(*(runtime.session(PUPPET, str(n)).submit(message) for n in range(40)))
        await asyncio.to_thread(stage.wait_for, "model", 40)
        assert "swordfish" not in "".join(postgres.sql("TABLE perdure_owner", url))

        sigkill(actors("SessionActor") + actors("AgentActor"))
        await asyncio.to_thread(stage.wait_for, "model", 41)
        stage.open("go")
        postgres.kill()
        await asyncio.to_thread(postgres.start)

        statuses = "SELECT DISTINCT status FROM perdure_logs"
        await until(lambda: postgres.sql(statuses, url) == ["completed"])
        assert len({each["key"] for each in stage.ledger("charge")}) == 40
        assert len(stage.ledger("charge")) == 40
        assert (await runtime.call(PUPPET, "a\0b")).text == "Heard: a\0b"


@pytest.mark.parametrize(
    ("page", "index"),
    [({"user": "7"}, "by_user"), ({"after": SessionKey("a", "7")}, "by_key")],
)
async def test_a_page_among_many_sessions_is_read_from_an_index(store, outsider, page, index):
    await outsider.execute(
        "INSERT INTO perdure_logs "
        "(agent, session_id, id, epoch, head, updated_at, status, title, user_id) "
        "SELECT 'a', n, n, 1, 1, 0, 'idle', '', n % 1000 FROM generate_series(1, 10000) n; "
        "ANALYZE perdure_logs"
    )
    with mock.patch.object(store, "_query", wraps=store._query) as query:
        assert len(await store.sessions(limit=10, **page)) == 10

    sql = query.call_args[0][0].compile(compile_kwargs={"literal_binds": True})
    assert f"perdure_logs_{index}" in await outsider.fetchval(f"EXPLAIN (FORMAT JSON) {sql}")
