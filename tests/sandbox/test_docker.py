"""The real SDK, against a stand-in for the engine."""

import asyncio
import contextlib
import functools
import json
import pickle
import threading
from types import SimpleNamespace

import pytest

from perdure import ConfigurationError, TurnFailedError
from perdure.actors import validation
from perdure.sandbox import DockerSandbox, SandboxError, docker, docker_scripts
from tests.sandbox.contract import BackEndContract, branches, sh
from tests.sandbox.docker_stand_in import IMAGE, StandIn

MINE = {"Entrypoint": ["/usr/bin/sleep"], "Cmd": ["180"]}
TREE = "env -i sleep 60 & setsid sleep 60 & echo on; sleep 60"


@pytest.fixture(autouse=True)
def engine(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("engine")
    proxies = {"proxies": {"default": {"httpProxy": "http://me:hunter2@proxy.invalid"}}}
    (folder / "config.json").write_text(json.dumps(proxies))
    with contextlib.closing(StandIn(folder)) as engine:
        # So that nothing can fall back to the machine's own engine or logins.
        monkeypatch.setenv("DOCKER_HOST", engine.url)
        monkeypatch.setenv("DOCKER_CONFIG", str(folder))
        monkeypatch.delenv("DOCKER_CERT_PATH", raising=False)
        monkeypatch.delenv("DOCKER_TLS_VERIFY", raising=False)
        yield engine


@pytest.fixture
def make(engine):
    return functools.partial(DockerSandbox, image=IMAGE, base_url=engine.url)


@pytest.fixture
async def started(make):
    async with contextlib.AsyncExitStack() as stack:

        async def started(alone=True, key="k", **options):
            box = make(**options)._box(SimpleNamespace(name="store"), key)
            stack.push_async_callback(box.close)
            box.alone = alone
            await box.start()
            return box

        yield started


def only(engine):
    [container] = engine.containers.values()
    return container


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


async def running(box, command):
    wrote = asyncio.Event()
    task = asyncio.create_task(box.execute(command, 60, lambda _: wrote.set()))
    await wrote.wait()
    return task


class TestContract(BackEndContract):
    @pytest.fixture
    def lose_files(self, engine):
        return engine.remove


def test_a_container_is_confined_and_gets_nothing_of_the_host(bench, engine, monkeypatch):
    monkeypatch.setenv("HOST_KEY", "hunter2")
    sandbox = DockerSandbox("other:2", env={"GIVEN": "yes"}, memory_bytes=2**26)
    seen = sh(bench.start(pickle.loads(pickle.dumps(sandbox))), "env")

    assert ("GIVEN=yes" in seen, "hunter2" in seen) == (True, False)
    assert engine.pulls == ["other:2"]
    assert only(engine).config["HostConfig"] == {
        "NetworkMode": "none",
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges"],
        "Memory": 2**26,
        "MemorySwap": 2**26,
        "PidsLimit": 512,
        "Init": False,
    }
    pickle.dumps(sandbox)


def test_new_settings_replace_the_container_and_a_deletion_removes_it(bench, engine, make):
    sh(bench.start(make(network=True)), "touch kept")
    assert only(engine).config["HostConfig"]["NetworkMode"] == "bridge"

    chat = bench.start(make())
    assert sh(chat, "ls") == "kept"
    assert (only(engine).config["HostConfig"]["NetworkMode"], branches(chat)) == ("none", "DB")
    chat.delete()
    bench.close()
    assert not engine.containers


async def test_a_container_that_others_may_be_using_is_not_replaced(started):
    await started(network=True)
    with pytest.raises(SandboxError, match=r"other settings.*docker rm -f perdure-"):
        await (await started(alone=False)).execute("true", 9, print)


async def test_the_container_of_a_session_deleted_elsewhere_is_tidied_away(engine, make, started):
    for id in ("gone", "here"):
        box = await started(key=f"session-{id}")
        await box.remember(json.dumps({"session": ["agent", id]}).encode())
        engine.containers[box._name].stop()

    async def describe(key):
        return SimpleNamespace(id="here") if "here" in key else None

    await make()._tidy(SimpleNamespace(name="store", describe=describe))
    assert (only(engine).name, only(engine).running) == (box._name, False)


async def test_two_that_race_to_create_it_get_the_same_one(engine, started):
    engine.before_create = threading.Barrier(2, timeout=20).wait
    one, other = await asyncio.gather(started(alone=False), started(alone=False))
    await one.remember(b"shared")

    assert await other.recall() == b"shared"


async def test_an_idle_container_stops_and_is_resumed_with_its_files(engine, started):
    box = await started(idle_seconds=1)
    await box.execute("touch kept", 9, print)
    await until(lambda: not only(engine).running)
    await box.start()
    only(engine).paused = True
    await box.start()

    assert (await box.execute("ls", 9, print)).output == "kept\n"


@pytest.mark.parametrize("supplied", [False, True])
async def test_no_process_outlasts_its_call(engine, started, supplied):
    options = {"image": None, "container": engine.add("mine", MINE).name} if supplied else {}
    box = await started(**options)
    commands, tree = only(engine).commands, TREE if supplied else f"env -i setsid sleep 60 & {TREE}"

    assert (await box.execute(tree.removesuffix("; sleep 60"), 9, print)).code == 0
    await until(lambda: len(commands()) == 1)
    (task := await running(box, tree)).cancel()
    assert (await task).stopped == "the turn was interrupted"
    await until(lambda: len(commands()) == 1)

    for engine.passes_on_hang_ups in (True, False):
        mark = box._new_mark()
        arguments = [tree, mark if supplied else "all", "60"]
        dying = await box._run(docker_scripts.EXECUTE, arguments, mark, {})
        await dying.send(b"\n")
        await until(lambda: commands().count("sleep") == tree.count("sleep"))
        dying.close()
        if not engine.passes_on_hang_ups:
            await started(**options)
        await until(lambda: len(commands()) == 1)


async def test_a_call_that_is_not_alone_leaves_the_others_running(started):
    task = await running(await started(), "echo on; until [ -e go ]; do sleep 0.01; done")
    await (await started(alone=False)).execute("true", 9, print)
    await (await started(alone=False)).execute("touch go", 9, print)

    assert (await task).code == 0


async def test_input_arrives_whole_or_the_script_dies(engine, started):
    box, data = await started(), bytes(range(256)) * 2**13
    assert await box.pipe("cat; echo e >&2; exit 4", data) == (4, data, "e\n")
    assert await box.pipe("exit 5", data) == (5, b"", "")

    cut = await box._run(docker_scripts.PIPE, ["cat > /draft && mv /draft /whole", "9"], "", {})
    await cut.send(b"\nhalf")
    await until((only(engine).folder / "draft").exists)
    cut.close()
    assert await cut.code() == 137
    assert not (only(engine).folder / "whole").exists()


def test_a_container_of_the_callers_is_never_emptied_or_removed(bench, engine, make):
    (engine.add("mine", MINE).folder / "notes").write_text("kept")
    chat = bench.start(make(image=None, container="mine", workspace="/srv/app"))

    assert sh(chat, "cp /notes .; pwd") == "/srv/app"
    chat.delete()
    bench.close()
    assert only(engine).running
    assert (only(engine).folder / "srv/app/notes").read_text() == "kept"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"image": "private/x:1"}, "access denied.*docker login"),
        ({"image": "huge:1"}, "could not pull huge:1: no space left"),
        ({"image": None, "container": "absent"}, "no container absent. Create it"),
        ({"image": None, "container": "bare"}, "tar: not found. The container needs"),
        ({}, "is not perdure's. Rename"),
    ],
)
async def test_a_start_that_fails_says_why(engine, started, options, words):
    engine.add("bare", MINE | {"Env": ["PATH=/usr/bin/none"]})
    if not options:
        engine.add(f"perdure-{docker._digest('store')}-k", MINE)
    with pytest.raises(SandboxError, match=words) as raised:
        await started(**options)

    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_without_an_engine_the_turn_fails_and_says_what_to_check(bench, engine, make):
    with pytest.raises(TurnFailedError, match="Check that its engine runs"):
        sh(bench.start(make(base_url=f"{engine.url}-absent")), "true")


def test_wrong_settings_and_a_missing_sdk_are_refused(make, monkeypatch):
    wrong = {"image": None, "container": "both", "workspace": "/", "network": "host"}
    for name, value in (wrong | {"env": {"A": None}, "idle_seconds": 0}).items():
        with pytest.raises(ConfigurationError, match=name):
            make(**{name: value})

    monkeypatch.setattr(validation, "find_spec", lambda _: None)
    with pytest.raises(ConfigurationError, match=r"pip install 'perdure\[docker\]'"):
        make()
