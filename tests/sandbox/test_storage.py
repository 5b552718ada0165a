"""Snapshots and guards on real servers. For S3, a stand-in shows what SeaweedFS cannot."""

import asyncio
import contextlib
import json
import os
import pickle
import random
import shutil
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from obstore.store import S3Store

from perdure import ConfigurationError
from perdure.eventstore.opening import open_store
from perdure.sandbox import (
    FolderSnapshots,
    LocalSandbox,
    RedisGuard,
    RedisSnapshots,
    S3Snapshots,
    SandboxError,
    redis_client,
    s3,
)
from perdure.sandbox.snapshots import StoreSnapshots
from perdure.testing import LocalRuntime
from tests.databases.seaweed import BUCKET, KEYS
from tests.databases.valkey import running_valkey
from tests.harness.scribe import Scribe
from tests.sandbox.contract import branches, recorded, sh
from tests.server.serving import free_port
from tests.support import wait_until

# It starts first and is written to last, so that the other tests fill its warming up.
pytestmark = pytest.mark.usefixtures("seaweed")


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.command, self.path, self.headers))
        status, body = self.server.answers.pop(0)
        self.send_response(status)
        self.send_header("content-length", len(body))
        self.send_header("etag", '"1"')
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_PUT = do_POST = do_DELETE = answer


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    """It is the metadata address too, so that no test could reach the real one."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answers = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", server.url)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def page(name, more=""):
    entry = f"<Key>k/{name}</Key><Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
    token = more and f"<NextContinuationToken>{more}</NextContinuationToken>"
    return 200, f"<ListBucketResult><Contents>{entry}</Contents>{token}</ListBucketResult>"


@pytest.mark.parametrize(
    ("wrong", "advice"),
    [
        ({"bucket": "absent"}, "NoSuchBucket. Create"),
        ({"access_key_id": "the-wrong-id"}, "InvalidAccessKeyId"),
        ({"secret_access_key": "the-wrong-key"}, "Check the secret"),
        ({"access_key_id": "the-key-id\n"}, "white space"),
        ({"endpoint": f"http://127.0.0.1:{free_port()}"}, "connection refused.*endpoint"),
    ],
)
async def test_a_failure_of_s3_names_its_cause_and_no_key(seaweed, monkeypatch, wrong, advice):
    monkeypatch.setattr(s3, "RETRIES", 0)
    snapshots = S3Snapshots(**{"bucket": BUCKET, "endpoint": seaweed, **KEYS, **wrong})

    with pytest.raises(SandboxError, match=advice) as raised:
        await snapshots.get("k", "a")
    assert "the-" not in "".join(traceback.format_exception(raised.value)) + repr(snapshots)


async def test_a_404_from_something_else_is_no_missing_snapshot(stand_in):
    stand_in.answers.append((404, "No such route for the-key-id"))

    with pytest.raises(SandboxError, match=r"b: it answered 404\. Check the endpoint"):
        await S3Snapshots("b", endpoint=stand_in.url, **KEYS).get("k", "a")


async def test_the_metadata_address_is_asked_only_on_request(stand_in):
    with pytest.raises(SandboxError, match="machine_credentials=True"):
        await S3Snapshots("b", endpoint=stand_in.url).names("k")
    assert stand_in.requests == []

    role = {"AccessKeyId": "ROLE", "SecretAccessKey": "s", "Token": "t"}
    role = json.dumps({**role, "Expiration": "2999-01-01T00:00:00Z"})
    stand_in.answers += [(200, "token"), (200, "role"), (200, role), page("a")]
    snapshots = S3Snapshots("b", endpoint=stand_in.url, machine_credentials=True)
    assert await snapshots.names("k") == ["a"]
    assert "Credential=ROLE/" in stand_in.requests[-1][2]["authorization"]


async def test_requests_have_the_form_that_oss_takes_and_listing_is_paged(stand_in, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", stand_in.url)  # so that the bucket's host need not resolve
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://other.localhost")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of other keys")
    snapshots = S3Snapshots("b", endpoint="http://s3.localhost", virtual_hosted=True, **KEYS)
    stand_in.answers += [(200, ""), (204, ""), page("a", more="next"), page("b")]

    await snapshots.put("k", "a", bytes(6 * 2**20))
    await snapshots.delete("k", "a")
    assert await snapshots.names("k") == ["a", "b"]

    put, delete, _, second = stand_in.requests
    assert [put[:2], delete[:2]] == [(x, "http://b.s3.localhost/k/a") for x in ("PUT", "DELETE")]
    assert {
        name for name in map(str.lower, put[2]) if "amz" in name or name.endswith("coding")
    } == {
        "x-amz-date",
        "x-amz-content-sha256",
    }
    assert len(put[2]["x-amz-content-sha256"]) == 64
    assert "continuation-token=next" in second[1]


def test_on_oss_the_bucket_goes_in_the_host_unasked():
    config = S3Snapshots("b", endpoint="https://s3.oss-cn-hangzhou.aliyuncs.com/")._addressing()

    assert config["endpoint"] == "https://b.s3.oss-cn-hangzhou.aliyuncs.com"
    assert config["virtual_hosted_style_request"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"bucket": "s3://b"},
        {"prefix": "a/../b"},
        {"endpoint": "https://me:the-key@host"},
        {"endpoint": "https://host:99999"},
        {"access_key_id": "the-id"},
        {"machine_credentials": "no"},
    ],
)
def test_a_wrong_s3_setting_is_refused(wrong):
    with pytest.raises(ConfigurationError, match=next(iter(wrong))) as raised:
        S3Snapshots(**{"bucket": "b", **wrong})
    assert "the-" not in str(raised.value)


@pytest.mark.parametrize(
    ("make", "modules", "extra"),
    [
        (lambda: RedisSnapshots("redis://127.0.0.1"), ["redis", "redis.asyncio"], "redis"),
        (lambda: S3Snapshots("b"), ["obstore", "obstore.exceptions"], "s3"),
    ],
)
async def test_a_missing_library_is_named_here_and_on_a_node(monkeypatch, make, modules, extra):
    sent = make()
    for module in modules:
        monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(ConfigurationError, match=rf"perdure\[{extra}\]"):
        make()
    with pytest.raises(SandboxError, match=rf"perdure\[{extra}\]"):
        await sent.names("a")


def test_no_library_is_imported_before_its_first_use(scripts):
    source = """
        import sys
        from perdure.sandbox import RedisGuard, S3Snapshots
        RedisGuard("redis://127.0.0.1"), S3Snapshots("b")
        print({"redis", "obstore"} & {*sys.modules})
    """
    assert scripts.run(source) == "set()\n"


LOCK = "perdure:sandbox:lock:user:1"
HOLDER = """
import asyncio, sys
from perdure.sandbox import RedisGuard

async def main():
    async with RedisGuard(sys.argv[1], lease_seconds=1).hold("user-1"):
        print("holding")
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.fixture
async def guard(valkey):
    yield (guard := pickle.loads(pickle.dumps(RedisGuard(valkey.url))))
    await guard.close()
    valkey.client.delete(LOCK)


async def enter(guard, seconds=60):
    async with asyncio.timeout(seconds), guard.hold("user-1"):
        pass


async def test_a_lease_is_renewed_until_its_holder_is_killed(guard, valkey, scripts):
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    holder = scripts.start(HOLDER, valkey.url, env=env)
    assert holder.stdout.readline() == "holding\n"
    with pytest.raises(TimeoutError):
        await enter(guard, 1.3)
    assert 0 < valkey.client.pttl(LOCK) <= 1000

    holder.kill()
    await enter(guard)
    assert not valkey.client.exists(LOCK)


async def test_a_lost_lease_is_a_warning_and_frees_no_other(guard, valkey, caplog):
    async with guard.hold("user-1"):
        valkey.client.set(LOCK, "another's")

    assert (valkey.client.get(LOCK), "was lost" in caplog.text) == ("another's", True)


async def test_a_release_does_not_raise_when_the_server_is_gone(monkeypatch, caplog):
    monkeypatch.setattr(redis_client, "OUTAGE_SECONDS", 0)
    with running_valkey() as server:
        async with (guard := RedisGuard(server.url)).hold("a"):
            server.kill()
    await guard.close()

    assert "Releasing the lock a failed" in caplog.text


@pytest.mark.parametrize("kind", ["RedisGuard", "postgres", "redis"])
def test_sessions_that_contend_for_a_sandbox_lose_no_write(request, kind, redis_url, tmp_path):
    url = request.getfixturevalue("postgres_url") if kind == "postgres" else redis_url
    guard = RedisGuard(url) if kind == "RedisGuard" else StoreGuard(url)
    snapshots = RedisSnapshots(redis_url)

    with contextlib.ExitStack() as opened, ThreadPoolExecutor() as pool:
        chats = []
        for node in ("one", "two"):
            options = {"folder": tmp_path / node, "snapshots": snapshots, "guard": guard}
            agent = Scribe().agent(LocalSandbox(scope="global", **options))
            runtime = LocalRuntime([agent], store=tmp_path / f"{node}.db", grace_seconds=0.01)
            chats += [
                opened.enter_context(runtime).session(agent, "a"),
                runtime.session(agent, "b"),
            ]
        add = "touch n; n=$(($(cat n) + 1)); sleep 0.05; echo $n | tee n"
        counts = pool.map(lambda chat: sh(chat, add), chats)

        assert sorted(counts) == list("1234")


class StoreGuard:
    """A store's lock as a guard, since two runtimes cannot both own that store."""

    def __init__(self, url):
        self._url, self._stores = url, {}

    @contextlib.asynccontextmanager
    async def hold(self, key):
        if (loop := asyncio.get_running_loop()) not in self._stores:
            self._stores[loop] = asyncio.create_task(open_store(self._url))
        async with (await self._stores[loop]).lock(key):
            yield

    async def close(self):
        await (await self._stores[asyncio.get_running_loop()]).close()


async def test_the_keys_are_no_damage_to_a_store_under_the_same_prefix(redis_url):
    store = await open_store(redis_url)
    snapshots, guard = RedisSnapshots(redis_url), RedisGuard(redis_url)
    await snapshots.put("user-1", "a", b"1")
    async with guard.hold("user-1"):
        assert await store.hidden_damage() == []
    await asyncio.gather(store.close(), snapshots.close(), guard.close())


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("redis://me:the-secret@127.0.0.1:{port}", "user and password"),
        ("redis://me:the-secret@127.0.0.1:{closed}", "server is up"),
        ("redis://me:the-secret/2@127.0.0.1:{port}", "percent-encoded"),
    ],
)
async def test_a_failure_of_redis_names_its_fix_and_no_password(valkey, monkeypatch, url, advice):
    monkeypatch.setattr(redis_client, "OUTAGE_SECONDS", 0)
    url = url.format(port=valkey.port, closed=free_port())

    for each, use in ((RedisGuard(url), enter), (RedisSnapshots(url), lambda x: x.get("k", "a"))):
        with pytest.raises(SandboxError, match=advice) as raised:
            await use(each)
        assert "the-secret" not in "".join(traceback.format_exception(raised.value)) + repr(each)
        await each.close()


def test_a_wrong_redis_setting_is_refused():
    with pytest.raises(ConfigurationError, match="takes a URL"):
        RedisSnapshots("localhost:6379")
    with pytest.raises(ConfigurationError, match="lease_seconds"):
        RedisGuard("redis://127.0.0.1", lease_seconds=0)


@pytest.fixture
def place(request, tmp_path):
    """Snapshots, or the URL of a store. Servers cannot be asked for in an async fixture."""
    given = request.getfixturevalue
    return {
        "folder": lambda: FolderSnapshots(tmp_path),
        "postgres notes": lambda: given("postgres_url"),
        "redis notes": lambda: given("redis_url"),
        "redis": lambda: RedisSnapshots(given("redis_url")),
        "s3": lambda: S3Snapshots(BUCKET, prefix="/é b/c/", endpoint=given("seaweed"), **KEYS),
    }[request.param]()


@pytest.fixture
async def snapshots(place):
    if isinstance(place, str):
        yield StoreSnapshots(place := await open_store(place))
    else:
        await place.names("a")  # it pickles after use too
        await (copy := pickle.loads(pickle.dumps(place))).names("a")
        yield copy
        await copy.close()
    await place.close()


@pytest.mark.parametrize(
    "place", ["folder", "postgres notes", "redis notes", "redis", "s3"], indirect=True
)
async def test_archives_are_kept_by_key_and_name(snapshots):
    big, names = random.Random(0).randbytes(2 * 2**20 + 1), [f"{n:03}.tar.gz" for n in range(5)]
    assert (await snapshots.names("user-1"), await snapshots.get("user-1", "x")) == ([], None)
    await snapshots.delete("user-1", "x")

    for name in names:
        await snapshots.put("user-1", name, name.encode())
    await snapshots.put("user-1", names[0], big)
    await snapshots.put("user-12", "other", b"\xff\0")
    assert sorted(await snapshots.names("user-1")) == names
    assert await snapshots.get("user-1", names[0]) == big

    for name in [*names, "other"]:
        await snapshots.delete("user-1", name)
    assert (await snapshots.names("user-1"), await snapshots.get("user-1", names[0])) == ([], None)
    assert await snapshots.get("user-12", "other") == b"\xff\0"


def test_a_sandbox_is_restored_forked_and_deleted(bench, seaweed, monkeypatch):
    for name, value in {**KEYS, "endpoint_url": seaweed}.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    bucket = S3Store(BUCKET, client_options={"allow_http": True})
    chat = bench.start(LocalSandbox(snapshots=S3Snapshots(BUCKET, prefix="trip")))
    sh(chat, "echo 1 > a")
    shutil.rmtree(bench.folder / "s.db-annex/sandboxes")
    assert (sh(chat, "cat a"), branches(chat)) == ("1", "DB")

    fork, [key] = chat.fork("b"), set(recorded(chat, "started", "key"))
    assert bucket.list(f"trip/{key}").collect()
    chat.delete()
    wait_until(lambda: not bucket.list(f"trip/{key}").collect())
    assert sh(fork, "cat a") == "1"
