"""What holds on every back end. A subclass gives the fixtures `make` and `lose_files`."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure import tool
from perdure.harness import Workspace
from perdure.sandbox import FolderSnapshots
from perdure.testing import LocalRuntime
from tests.harness.scribe import Scribe, calls, use
from tests.harness.test_workspace import QUIET, put
from tests.runtime.observe import wait_for_event


def sh(chat, command, **options):
    """What it wrote, unless there is more to say."""
    return use(chat, "execute", command=command, **options).removeprefix("Exit code: 0").strip()


def recorded(chat, name, field):
    return [
        each.payload["data"].get(field) for each in chat.events(types=[f"custom/sandbox/{name}"])
    ]


def branches(chat):
    return "".join(recorded(chat, "started", "branch"))


class Bench:
    """Runtimes on one store, of which only the latest is open."""

    def __init__(self, folder):
        self.folder = folder
        self.scribe = Scribe()
        self._open = contextlib.ExitStack()

    def start(self, *capabilities, others=(), **options):
        self.close()
        self.agent = self.scribe.agent(*capabilities, **options)
        runtime = LocalRuntime(
            [self.agent, *others], store=self.folder / "s.db", grace_seconds=0.01
        )
        self.runtime = self._open.enter_context(runtime)
        return self.session()

    def session(self, id="a", user=None):
        return self.runtime.session(self.agent, id, user=user)

    def close(self):
        self._open.close()


class BackEndContract:
    """`make(**options)` gives a sandbox. `lose_files()` does what the loss of its machine would."""

    @pytest.fixture
    def snapshots(self, tmp_path):
        return FolderSnapshots(tmp_path / "snapshots")

    def test_a_command_gives_its_code_and_output_and_streams_it(self, bench, make):
        chat = bench.start(make())
        command = "mkdir -p 'a b'; echo \"it's\" é; printf '\\377'; exit 3"

        assert sh(chat, command) == "Exit code: 3\n\nit's é\n\ufffd"
        assert "it's é" in "".join(chat.snapshot().items[1].progress)
        assert sh(chat, 'basename "$PWD" >&2', working_directory="a b") == "a b"
        assert sh(chat, "echo on; sleep 60", timeout=1) == "It was stopped: it ran for 1 s.\n\non"

    def test_an_interrupt_ends_the_command_and_needs_no_reconciling(self, bench, make):
        chat = bench.start(make())
        command = "(while :; do date +%N > beat; sleep 0.01; done) & touch began; echo on; wait"
        turn = chat.submit(calls(("execute", {"command": command})))
        wait_for_event(chat, "tool/dispatch")
        self.wait_until_it_runs(chat)
        chat.interrupt()

        assert turn.wait().status == "interrupted"
        wait_for_event(chat, "tool/result")  # a slow end is unknown until then
        assert "the turn was interrupted" in chat.resume().wait().text
        assert sh(chat, "rm -f beat; sleep 0.2; ls") == "began"

    def wait_until_it_runs(self, chat):
        """A back end that does not stream has to tell otherwise."""
        wait_for_event(chat, "tool/chunk")

    def test_the_file_tools_work_on_the_files_that_commands_see(self, bench, make):
        chat, name = bench.start(make()), "-d/it's $(é).txt"
        use(chat, "write_file", path=name, content="one\n-two\n" + "x" * 300_000)
        sh(chat, "printf '\\0-two' > bin; chmod +x ./-d/*")
        use(chat, "edit_file", path=name, old_string="one", new_string="1")

        assert use(chat, "read_file", path=name, limit=2) == "1\n-two"
        assert sh(chat, "test -x ./-d/* && wc -c < ./-d/*") == "300007"
        assert use(chat, "grep_files", pattern="-two") == f"{name}:2:-two"
        assert use(chat, "glob_files", pattern="**/*.txt") == name
        assert use(chat, "list_files") == "-d/\nbin (5 bytes)"
        assert "is not a file" in use(chat, "read_file", path="absent")
        assert "is a folder" in use(chat, "write_file", path="-d", content="")

    def test_the_branches_of_a_start(self, bench, make, lose_files, snapshots, tmp_path):
        put(tmp_path, {"ws/AGENTS.md": "persona", "ws/MEMORY.md": "private", "seed/s": "seed"})

        def start(ephemeral=None, **later):
            entries, ephemeral = {".": tmp_path / "seed", **later}, ephemeral or {"e": "fresh"}
            sandbox = make(snapshots=snapshots, entries=entries, ephemeral=ephemeral)
            return bench.start(Workspace(tmp_path / "ws", **QUIET), sandbox)

        show = 'for f in *; do echo -n "$f=$(cat $f) "; done'
        assert (
            sh(chat := start(), f"{show}; echo 1 | tee e > s") == "AGENTS.md=persona e=fresh s=seed"
        )
        put(tmp_path, {"ws/AGENTS.md": "changed"})
        expected = "AGENTS.md=changed e=fresh s=1"
        assert sh(chat := start(later="new"), show) == expected
        lose_files()
        assert sh(chat, show) == expected

        lose_files()
        failing = start(ephemeral={"e": tmp_path / "absent"})
        assert "which is not there" in sh(failing, show)
        assert sh(chat := start(later="new"), show) == "AGENTS.md=changed e=fresh later=new s=1"
        assert branches(chat) == "DABC"

    def test_changes_that_were_not_saved_are_told_of_once(self, bench, make, lose_files, snapshots):
        chat = bench.start(make(snapshots=snapshots), tools=[ask])
        sh(chat, "touch saved")
        [request] = chat.call(calls(("execute", {"command": "touch not"}), ("ask", {}))).pending
        lose_files()
        chat.respond(request.request_id, "ok").wait()

        assert sh(chat, "ls").startswith("[The sandbox was set up anew from an older state.")
        assert sh(chat, "ls") == "saved"

    def test_two_sessions_on_a_shared_scope_lose_no_write(self, bench, make, snapshots):
        bench.start(make(scope="agent", snapshots=snapshots))
        command = "n=$(cat n || echo 0); sleep 0.02; echo $((n + 1)) > n"
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda id: sh(bench.session(id), command), "ababab"))

        assert sh(bench.session("c"), "cat n") == "6"


@tool(external=True)
def ask():
    """It suspends the turn."""
