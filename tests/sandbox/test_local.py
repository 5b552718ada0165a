"""Real bubblewrap."""

import shutil
import socket

import pytest

from perdure import TurnFailedError
from perdure.harness import Workspace
from perdure.sandbox import LocalSandbox
from tests.harness.scribe import use
from tests.harness.test_workspace import QUIET, put
from tests.sandbox.contract import BackEndContract, sh


class TestContract(BackEndContract):
    @pytest.fixture
    def make(self):
        return LocalSandbox

    @pytest.fixture
    def lose_files(self, tmp_path):
        return lambda: shutil.rmtree(tmp_path / "s.db-annex/sandboxes")


def test_nothing_of_the_host_is_within_reach(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_KEY", "hunter2")
    (secret := tmp_path / "secret").write_text("hunter2")
    chat = bench.start(LocalSandbox(env={"GIVEN": "yes"}))

    assert (
        sh(chat, f"ln -s {secret} link; ls /etc/shadow /home /root /var {tmp_path}").count(
            "No such"
        )
        == 5
    )
    for path in ("link", str(secret), f"../..{secret}"):
        assert "is not a file" in use(chat, "read_file", path=path)
        use(chat, "write_file", path=path, content="mine")
    assert secret.read_text() == "hunter2"
    seen = sh(chat, "env; cat /proc/*/environ /proc/*/cmdline | tr '\\0' ' '")
    assert ("GIVEN=yes" in seen, "hunter2" in seen) == (True, False)
    assert sh(chat, "touch /usr/x /x /etc/x /dev/x").count("cannot touch") == 4
    status = sh(chat, "grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/self/status | cut -f2; id -u")
    assert status.split()[:3] == ["0" * 16, "0" * 16, "1"]
    assert status.split()[3] != "0"
    assert "unshare failed" in sh(chat, "unshare --user true")


@pytest.mark.parametrize("network", [False, True])
def test_the_hosts_loopback_is_reached_only_if_the_network_is_granted(bench, network):
    chat = bench.start(LocalSandbox(network=network))
    with socket.create_server(("127.0.0.1", 0)) as server:
        said = sh(chat, f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}")

    assert ("Connection refused" in said) != network


HOLD = "{ head -c 40M /dev/zero; sleep 60; } | tail -c 40M"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("head -c 200M /dev/zero | tail -c 200M", "memory exhausted"),
        (f"{HOLD} & {HOLD} & {HOLD} & wait", "more than 67,108,864 bytes of memory"),
        ("head -c 200M /dev/zero | split -b 1M - /tmp/", "No space left"),
        ("head -c 3M /dev/zero > big", "File size limit exceeded"),
        ("sh -c 'for n in $(seq 40); do sleep 60 & done'", "Cannot fork"),
        ("yes", "it wrote 10,000,000 characters"),
    ],
)
def test_a_command_is_held_to_the_limits(bench, command, words):
    sandbox = LocalSandbox(memory_bytes=2**26, max_processes=20, max_file_bytes=2**21)
    chat = bench.start(sandbox)
    sh(chat, command, timeout=60)

    assert words in chat.snapshot().items[1].text
    assert sh(chat, "echo fine") == "fine"


def test_a_directory_of_the_callers_is_used_and_never_emptied(bench, tmp_path):
    (own := tmp_path / "own").mkdir()
    put(tmp_path, {"own/mine": "kept", "own/AGENTS.md": "mine", "ws/AGENTS.md": "persona"})
    (tools := tmp_path / "tools").mkdir()
    chat = bench.start(
        Workspace(tmp_path / "ws", **QUIET),
        LocalSandbox(host_workspace=own, read_only_paths=[tools]),
    )

    assert "Read-only" in sh(chat, f"cp mine copy; touch {tools}/x")
    assert sh(chat.fork("b"), "cat AGENTS.md") == "mine"
    chat.delete()
    bench.close()
    assert sorted(each.name for each in own.iterdir()) == ["AGENTS.md", "copy", "mine"]


def test_without_bubblewrap_the_turn_fails_and_says_what_to_install(bench, monkeypatch, tmp_path):
    chat = bench.start(LocalSandbox())
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TurnFailedError, match="apt install bubblewrap"):
        sh(chat, "true")

    (fake := tmp_path / "bwrap").write_text("#!/bin/sh\necho No permissions; exit 1")
    fake.chmod(0o755)
    with pytest.raises(TurnFailedError, match=r"No permissions\. A local sandbox needs"):
        sh(chat, "true")


def test_the_variables_do_not_reach_the_programs_that_confine_a_command(bench):
    chat = bench.start(LocalSandbox(env={"LD_PRELOAD": "/workspace/absent.so"}))

    assert sh(chat, "true").count("absent.so") == 1  # bash's own complaint


def test_a_command_can_look_up_its_own_user_and_localhost(bench):
    said = sh(bench.start(LocalSandbox()), "whoami; wc -l < /etc/passwd; getent hosts sandbox")

    assert said.split()[:3] == ["nobody", "1", "127.0.0.1"]


def test_memory_that_forked_processes_share_counts_once(bench):
    chat = bench.start(LocalSandbox(memory_bytes=2**26))
    command = "printf -v x %8000000s; for n in {1..12}; do (sleep 0.5; :) & done; wait"

    assert sh(chat, command) == ""
