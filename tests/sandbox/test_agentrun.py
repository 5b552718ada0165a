"""Against a stand-in. The service itself has not been tried."""

import asyncio
import json
import logging
import pickle
import random
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from perdure import ConfigurationError
from perdure.actors import limits
from perdure.sandbox import AgentRunSandbox, FolderSnapshots, NasMount, OssMount, SandboxError
from perdure.sandbox.agentrun import jobs, service
from perdure.sandbox.agentrun.mounts import Layout
from perdure.sandbox.agentrun.settings import sandbox_id
from tests.harness.scribe import calls
from tests.runtime.observe import wait_for_event
from tests.sandbox.agentrun_stand_in import ACCOUNT, KEY, serving
from tests.sandbox.contract import BackEndContract, branches, recorded, sh
from tests.support import wait_until

NAS = {"nas": [NasMount("nas.example", "/mnt/nas", "/agents")], "workspace": "/mnt/nas/work"}
OSS = OssMount("files", "oss.example", "/data/in", "/shared", read_only=True)
ID = sandbox_id("global")
TREE = "setsid sleep 601 & env -i sleep 602 & echo on"
LEFT = "grep -lsxz '60[12]' /proc/[0-9]*/cmdline"


@pytest.fixture(scope="module")
def running():
    with serving() as stand_in:
        yield stand_in


@pytest.fixture
def cloud(running, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(service, "RETRY_SECONDS", 0.001)
    running.reset(tmp_path / "cloud")
    return running


@pytest.fixture
def make(cloud):
    urls = {"base_url": f"{cloud.url}/2025-09-10", "mcp_url": f"{cloud.url}/mcp"}
    given = {"template": "shell", "api_key": KEY, "account_id": ACCOUNT, **urls}
    return lambda **options: pickle.loads(pickle.dumps(AgentRunSandbox(**given | options)))


@pytest.fixture
async def box(make):
    boxes = []

    def box(**options):
        boxes.append(make(**{"workspace": "/tmp"} | options)._box(None, "global"))
        return boxes[-1]

    yield box
    for each in boxes:
        await each.close()


async def run(box, command, seconds=30):
    return await box.execute(command, seconds, lambda _: None)


class TestContract(BackEndContract):
    """Streaming holds too, since output is polled for while a command runs."""

    @pytest.fixture
    def lose_files(self, cloud):
        return cloud.drop_sandboxes

    def test_an_interrupt_ends_the_command_and_needs_no_reconciling(self, bench, make, monkeypatch):
        """Over a network the result comes after the turn has given up on it, and settles it."""
        monkeypatch.setattr(limits, "UNWIND_SECONDS", 0)
        chat = bench.start(make())
        turn = chat.submit(calls(("execute", {"command": f"{TREE}; wait"})))
        wait_for_event(chat, "tool/chunk")
        chat.interrupt()

        assert turn.wait().status == "interrupted"
        wait_for_event(chat, "tool/result")
        assert "the turn was interrupted" in chat.resume().wait().text
        assert sh(chat, f"{LEFT}; true") == ""


def test_on_nas_each_sessions_files_outlast_its_sandbox_with_no_snapshot(bench, make, cloud):
    chat = bench.start(make(**NAS))
    sh(chat, "touch mine")
    [(id, machine)] = cloud.machines.items()
    assert (machine.folder / "run/synced").exists()
    assert list((machine.folder / "tmp").iterdir()) == []
    cloud.drop_sandboxes()

    assert sh(chat, "ls") == "mine"
    assert (branches(chat), recorded(chat, "saved", "snapshot")) == ("DA", [])
    assert sh(bench.session("b"), "find /mnt -name mine") == ""

    chat.delete()
    wait_until(lambda: id not in cloud.machines)
    assert list((cloud.nas / "agents" / id).iterdir()) == []


def test_a_backup_of_nas_is_restored_only_if_the_files_are_gone(bench, make, cloud, tmp_path):
    chat = bench.start(make(**NAS, snapshots=FolderSnapshots(tmp_path / "backup")))
    sh(chat, "touch saved")
    [id] = cloud.machines
    cloud.drop_sandboxes()
    (cloud.nas / "agents" / id / "work/later").touch()
    assert sh(chat, "ls").split() == ["later", "saved"]

    cloud.drop_sandboxes()
    shutil.rmtree(cloud.nas / "agents" / id / "work")
    assert sh(chat, "ls").split() == ["later", "saved"]

    cloud.drop_sandboxes()
    cloud.mounts_work = False
    assert sh(chat, "ls").split() == ["later", "saved"]
    assert branches(chat) == "DABB"


async def test_without_a_backup_nothing_runs_where_nas_is_not_mounted(box, cloud):
    cloud.mounts_work = False
    with pytest.raises(SandboxError, match="has not mounted the NAS"):
        await box(**NAS).start()

    cloud.mounts_work = True
    await box(**NAS).start()


async def test_the_requests_of_a_life_cycle(box, cloud):
    cloud.statuses = ["CREATING", "CREATING", "RUNNING"]
    tools = NasMount("tools.example", "/home/tools", tls=True)
    await box(nas=[*NAS["nas"], tools], workspace="/mnt/nas/w", oss=[OSS]).start()
    await box().start()
    await box().destroy()
    await box().destroy()

    methods = " ".join(method for method, _, _ in cloud.requests)
    assert methods == "GET POST GET GET GET GET DELETE DELETE"
    [body] = cloud.sent("POST")
    assert body.pop("nasMountConfig")["mountPoints"] == [
        {
            "serverAddr": "nas.example",
            "mountDir": "/mnt/nas",
            "remotePath": f"/agents/{ID}",
            "enableTLS": False,
        },
        {
            "serverAddr": "tools.example",
            "mountDir": "/home/tools",
            "remotePath": "/",
            "enableTLS": True,
        },
    ]
    assert body.pop("ossMountConfig")["mountPoints"] == [
        {
            "bucketName": "files",
            "bucketPath": "/shared",
            "endpoint": "oss.example",
            "mountDir": "/data/in",
            "readOnly": True,
        }
    ]
    assert body == {"sandboxId": ID, "templateName": "shell", "sandboxIdleTimeoutSeconds": 1800}


async def test_the_id_follows_from_the_key_and_the_namespace(box, cloud):
    await box(namespace="staging").start()

    # SHA-256 of "abc" begins ba7816bf8f01cfea414140de5dae2223b0.
    assert sandbox_id("abc") == "Q9W1DFWF077YMGA183F5VBH24E"
    assert list(cloud.machines) == [sandbox_id("staging/global")]


async def test_passing_refusals_get_three_attempts(box, cloud):
    cloud.refusals = {"GET": [429, 502], "POST": [503, 409]}
    await box().start()
    assert len(cloud.sent("POST")) == 3

    cloud.refusals = {"DELETE": [503, 503, 503, 400, 200]}
    for words, sent in [("503.*again later", 3), ("400.*Check the", 4), ("200.*REFUSED", 5)]:
        with pytest.raises(SandboxError, match=words):
            await box().destroy()
        assert len(cloud.sent("DELETE")) == sent


@pytest.mark.parametrize("status", ["FAILED", "TERMINATED"])
async def test_a_start_that_fails_is_an_error_and_the_next_makes_it_anew(box, cloud, status):
    cloud.statuses = ["CREATING", status]
    with pytest.raises(SandboxError, match=f"is {status}. Check the template shell"):
        await box().start()

    cloud.statuses = ["READY"]
    await box().start()
    assert (len(cloud.sent("POST")), len(cloud.sent("DELETE"))) == (2, 1)


async def test_the_wait_for_a_start_is_bounded(box, cloud):
    cloud.statuses = ["CREATING"]
    with pytest.raises(SandboxError, match=r"not ready in 1 s \(status: CREATING"):
        await box(start_timeout=1).start()


async def test_the_key_is_in_no_error_log_or_repr(box, make, cloud, caplog):
    caplog.set_level(logging.DEBUG)
    wrong = box(api_key="sk-wrong-key")
    for work in (wrong.start, lambda: wrong.pipe("true")):
        with pytest.raises(SandboxError, match=r"401.*Check AGENTRUN_API_KEY") as caught:
            await work()
        assert "sk-wrong" not in str(pickle.loads(pickle.dumps(caught.value)))

    assert "sk-wrong" not in caplog.text
    assert KEY not in repr(vars(make()))


async def test_binary_data_travels_in_chunks_and_none_is_lost_unnoticed(box, cloud):
    await (box := box()).start()
    data = random.Random(0).randbytes(2 * jobs.CHUNK_BYTES)
    assert await box.pipe("cat; echo é >&2; exit 4", data) == (4, data, "é\n")

    cloud.rewrite = lambda text: text if text.startswith("###") else text[:400]
    with pytest.raises(SandboxError, match="write_file has lost data"):
        await box.pipe("cat", data)


async def test_an_answer_that_cannot_be_read_is_never_a_success(box, cloud):
    await (box := box()).start()
    for cloud.rewrite, words in [
        (lambda text: "Done.", "cannot be read"),
        (lambda text: text.replace("exitCode", "other"), "cannot be read"),
        (lambda text: text.replace(':>"', '"'), "cannot be read"),
        (lambda text: text.replace(ID, "another"), "from the sandbox another"),
        (lambda text: 1 / 0, "process_exec_cmd failed"),
    ]:
        with pytest.raises(SandboxError, match=words):
            await run(box, "echo hi")

    cloud.rewrite = lambda text: json.dumps(json.loads(text[text.index("{") :])["result"])
    assert await run(box, "echo hi") == ("hi\n", 0, "")
    assert "syntax error" in (await run(box, "fi")).output


async def test_a_command_whose_answer_is_lost_runs_once(box, cloud):
    await (box := box()).start()
    await run(box, "true")
    cloud.lose_answers = 2

    assert await run(box, "echo once >> log; cat log") == ("once\n", 0, "")


async def test_a_commands_processes_end_with_it(box):
    await (box := box()).start()
    assert (await run(box, f"{TREE}; wait", 0.5)).stopped == "it ran for 0.5 s"
    assert (await run(box, f"{TREE}; until [ $({LEFT} | wc -l) = 2 ]; do :; done")).code == 0

    assert (await run(box, LEFT)).output == ""


async def test_a_command_that_nobody_follows_ends_itself(box, monkeypatch):
    await (box := box()).start()
    monkeypatch.setattr(jobs, "ORPHAN_SECONDS", 1)
    output = jobs.Job(box._channel, f"{TREE}; wait").output()
    assert await anext(output) == b"on\n"
    await output.aclose()

    async with asyncio.timeout(30):
        while (await run(box, LEFT)).output:
            pass


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"snapshots": None}, "drops an idle sandbox's files"),
        ({**NAS, "workspace": "/mnt/nas"}, "below a NAS mount's top"),
        ({"oss": [OSS], "workspace": "/data"}, "holds the mount /data/in"),
        ({"oss": [OSS], "workspace": "/data/in/w"}, "on the OSS mount"),
        ({"oss": [OSS, OSS]}, "overlap"),
        ({"oss": [OssMount("b", "e", f"/mnt/{n}") for n in range(6)]}, "at most 5"),
        ({"nas": NAS["nas"][0]}, "a list of NasMount"),
        ({"workspace": "work"}, "absolute path"),
        ({"api_key": "two\nlines"}, "AGENTRUN_API_KEY"),
        ({"mcp_url": None}, "set AGENTRUN_MCP_URL"),
        ({"mcp_url": "nowhere"}, "not a valid address"),
        ({"base_url": None, "region": "a.b/"}, "AGENTRUN_REGION"),
        ({"idle_seconds": 0}, "idle_seconds"),
    ],
)
def test_bad_settings_are_refused(make, monkeypatch, options, words):
    monkeypatch.delenv("AGENTRUN_MCP_URL", raising=False)
    with pytest.raises(ConfigurationError, match=words):
        make(**options)


@pytest.mark.parametrize("folder", ["/opt/x", "/mnt", "/mnt/", "/mnt/../etc", "/homely/x", ""])
def test_a_mount_lies_under_one_of_three_folders(folder):
    with pytest.raises(ConfigurationError, match="mount_dir"):
        NasMount("nas.example", folder)


def test_snapshots_lie_apart_from_what_is_mounted(make, tmp_path):
    snapshots = FolderSnapshots(tmp_path)
    for prefix in ("", "shared", "/shared/backup/"):
        snapshots.bucket, snapshots.prefix = "files", prefix
        with pytest.raises(ConfigurationError, match="snapshots overlap"):
            make(**NAS, oss=[OSS], snapshots=snapshots)
    for bucket, prefix in [("files", "shared-backup/"), ("other", "shared")]:
        Layout("/w", [], [OSS]).check_backup(SimpleNamespace(bucket=bucket, prefix=prefix))


def test_settings_come_from_the_environment_and_no_client_is_imported_yet():
    names = {"API_KEY": KEY, "MCP_URL": "https://mcp.example", "REGION": "r", "TEMPLATE": "t"}
    script = (
        "import sys; from perdure.sandbox import AgentRunSandbox as Sandbox;"
        "print(Sandbox()._settings.base_url, 'mcp' in sys.modules)"
    )
    given = [f"AGENTRUN_{name}={value}" for name, value in names.items()]
    line = ["env", "ALIYUN_ACCOUNT_ID=1", *given, sys.executable, "-c", script]

    said = subprocess.check_output(line, text=True)
    assert said.split() == [
        "https://1.agentrun-data.r.aliyuncs.com/2025-09-10",
        "False",
    ]
