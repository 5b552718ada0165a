"""Scopes, snapshots and the guard, which are the same on every back end."""

import asyncio
import contextlib
import io
import tarfile
from datetime import timedelta
from pathlib import Path
from tempfile import mkdtemp

import pytest

from perdure import Agent, ConfigurationError
from perdure.actors.settings import ONE_OFF
from perdure.harness import Workspace
from perdure.operations import Operations
from perdure.sandbox import FolderSnapshots, LocalSandbox, archives
from perdure.sandbox.guards import Lease
from tests.harness.scribe import Scribe, calls, use
from tests.runtime.observe import wait_for_event
from tests.sandbox.contract import branches, recorded, sh
from tests.support import wait_until
from tests.teams.cast import crashing


def kept(bench, pattern="snapshots/*/*"):
    return sorted((bench.folder / "s.db-annex").glob(pattern))


def lose_files(bench):
    # Moved, since only root could remove what is in a read-only folder.
    (bench.folder / "s.db-annex/sandboxes").rename(Path(mkdtemp(dir=bench.folder), "lost"))


@pytest.mark.parametrize(
    ("scope", "sharers"), [("session", ""), ("user", "b"), ("agent", "bcd"), ("global", "bcde")]
)
def test_a_scope_says_who_shares_the_files(bench, scope, sharers):
    sandbox = LocalSandbox(scope=scope)
    other = Agent("other", model=Scribe().agent().model, capabilities=[sandbox])
    bench.start(sandbox, others=[other])
    sh(bench.session("a", "ann"), "touch mine")
    lose_files(bench)

    chats = [bench.session("b", "ann"), bench.session("c", "bob"), bench.session("d")]
    chats.append(bench.runtime.session(other, "e", user="ann"))
    assert "".join(chat.id for chat in chats if sh(chat, "ls") == "mine") == sharers


def test_a_snapshot_is_made_only_of_a_change_and_the_oldest_go(bench):
    chat = bench.start(LocalSandbox(keep_snapshots=2, ephemeral=lambda c: {"key": c.turn_id}))
    odd = "mkfifo pipe; ln -s /usr/bin/env link; echo 1 > $'a\\n\\377'; ln a* hard; chmod 0 hard"
    for command in (odd, "ls", "chmod u+w hard; echo 2 > hard", "mkdir empty"):
        sh(chat, command)

    names = recorded(chat, "saved", "snapshot")
    assert list(map(archives.number_of, names)) == [1, 1, 2, 3]
    assert [each.name for each in kept(bench)] == names[2:]
    with tarfile.open(kept(bench)[-1]) as tar:
        assert tar.getnames() == ["./a\n\udcff", "./empty", "./hard", "./link"]
    lose_files(bench)
    assert sh(chat, "cat a*; readlink link") == "2\n/usr/bin/env"
    assert len(set(recorded(chat, "saved", "snapshot"))) == 3


def test_a_node_that_gets_a_session_back_drops_its_stale_files(bench, tmp_path):
    def on(node):
        return bench.start(LocalSandbox(folder=tmp_path / node))

    sh(on("one"), "touch a")
    sh(on("two"), "mv a b")
    assert (sh(chat := on("one"), "ls"), branches(chat)) == ("b", "DBB")


def test_without_snapshots_lost_files_are_told_of(bench):
    chat = bench.start(LocalSandbox(snapshots=None))
    sh(chat, "touch a")
    assert (sh(chat, "ls"), kept(bench)) == ("a", [])

    lose_files(bench)
    assert "may be missing" in sh(chat, "ls")


def test_a_snapshot_that_is_too_large_is_a_warning_and_the_files_stay(bench):
    chat = bench.start(LocalSandbox(max_snapshot_bytes=1000, save="call"))

    assert "larger than 1,000 bytes" in sh(chat, "head -c 300000 /dev/urandom > big")
    assert chat.snapshot().items[-1].note.warning
    assert (sh(chat, "rm big"), len(kept(bench))) == ("", 1)


def member(name, kind=tarfile.REGTYPE, target=""):
    made = tarfile.TarInfo(name)
    made.type, made.linkname = kind, target
    return made


def archive_with(*members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for each in members:
            tar.addfile(each, io.BytesIO())
    return packed.getvalue()


@pytest.mark.parametrize(
    "archive",
    [
        archive_with(member("../out")),
        archive_with(member("/tmp/out")),
        archive_with(member("a", tarfile.SYMTYPE, "/tmp"), member("a/out")),
        archive_with(member("a", tarfile.SYMTYPE, "/tmp/out"), member("./a")),
        archive_with(member("a", tarfile.LNKTYPE, "/etc/passwd")),
        archive_with(member("a", tarfile.CHRTYPE)),
        archive_with(member(".", tarfile.SYMTYPE, "/")),
        archive_with(*(member(f"file {n}") for n in range(500)))[:-300],
        archives.archive_of({"big": bytes(30_000)}),
        b"no archive",
    ],
    ids=lambda _: "",
)
def test_an_archive_that_is_hostile_or_damaged_is_refused(archive):
    with pytest.raises(archives.DamagedArchiveError):
        archives.check(
            archives.name_for(1, archive), archive, 1000 if len(archive) < 999 else 10**6
        )


def test_the_snapshot_before_an_unfit_one_is_restored_and_the_model_is_told(bench):
    chat = bench.start(LocalSandbox())
    sh(chat, "touch a"), sh(chat, "touch b")
    latest, hostile = kept(bench)[-1], archive_with(member("../out"))
    latest.with_name(archives.name_for(3, hostile)).write_bytes(hostile)
    latest.write_bytes(latest.read_bytes()[:-1])
    lose_files(bench)

    told = sh(chat, "touch c; ls")
    assert ("may be missing" in told, told.split()[-2:]) == (True, ["a", "c"])
    lose_files(bench)
    assert sh(chat, "ls") == "a\nc"


def test_a_fork_has_the_files_of_its_turn_and_outlives_its_source(bench):
    chat = bench.start(LocalSandbox())
    first = chat.call(calls(("execute", {"command": "touch a"})))
    sh(chat, "touch b")
    early, late = chat.fork("early", at=first.turn_id), chat.fork("late")
    assert sh(early, "touch c; ls") == "a\nc"
    assert sh(chat, "ls") == "a\nb"

    [own] = set(recorded(chat, "started", "key"))
    chat.delete()
    wait_until(lambda: not kept(bench, f"*/{own}"))
    assert sh(late, "ls") == "a\nb"


def test_what_is_pruned_without_a_runtime_goes_when_the_agent_next_runs(bench, tmp_path):
    sandbox = LocalSandbox(scope="user")
    sh(bench.start(sandbox), "mkdir a; touch a/b; chmod 0 a .")
    sh(bench.session("b", "ann"), "touch shared")
    bench.close()
    assert len(Operations(tmp_path / "s.db").prune(older_than=timedelta(0)).deleted) == 2

    bench.start(sandbox)
    wait_until(lambda: not kept(bench, "*/session-*"))
    assert sh(bench.session("c", "ann"), "ls") == "shared"


def test_a_one_off_whose_caller_died_leaves_no_snapshot(bench, monkeypatch):
    monkeypatch.setattr("perdure.runtime.checked_session_id", str)  # only `call` may use such an id
    bench.start(LocalSandbox())
    sh(bench.session(ONE_OFF + "left"), "touch a")
    assert kept(bench, "snapshots/session-*")

    bench.start(LocalSandbox())

    wait_until(lambda: not kept(bench, "*/session-*"))


def test_files_that_another_node_left_of_a_deleted_session_are_tidied(bench, tmp_path):
    one, two = (LocalSandbox(folder=tmp_path / node) for node in ("one", "two"))
    sh(bench.start(one), "touch a"), sh(bench.session("b"), "touch b")
    bench.start(two).delete()

    bench.start(one)
    wait_until(lambda: [each.name for each in tmp_path.glob("one/*/*/workspace/*")] == ["b"])


def test_a_crash_at_any_commit_loses_no_file_and_raises_no_false_alarm():
    agent = Scribe().agent(LocalSandbox())
    for runtime in crashing(agent):
        chat = runtime.session(agent, "a")
        chat.call(calls(("write_file", {"path": "a", "content": "1"})))
        assert chat.call(calls(("read_file", {"path": "a"}))).text == "1"
        assert set(branches(chat)) <= {"A", "D"}


class Turnstile:
    def __init__(self):
        self.open, self.keys = False, []

    @contextlib.asynccontextmanager
    async def hold(self, key):
        self.keys.append(key)
        while not self.open:
            await asyncio.sleep(0.01)
        yield
        raise OSError("The lock's server is gone.")


def test_waiting_for_a_guard_can_be_interrupted_and_its_release_never_fails_a_call(bench):
    guard = Turnstile()
    chat = bench.start(LocalSandbox(scope="global", guard=guard))
    turn = chat.submit(calls(("execute", {"command": "touch early"})))
    wait_until(lambda: guard.keys)
    chat.interrupt()
    assert turn.wait().status == "interrupted"
    wait_for_event(chat, "tool/result")
    assert "before this call began" in chat.resume().wait().text

    guard.open = True
    assert (sh(chat, "ls"), guard.keys) == ("", ["global"] * 2)


async def test_a_lease_is_released_once():
    lease, released = Lease(), []
    async with contextlib.AsyncExitStack() as holding:
        holding.callback(released.append, 1)
        await lease.enter(holding.pop_all())
    await lease.release(), await lease.release()

    assert released == [1]


@pytest.mark.parametrize(
    ("define", "advice"),
    [
        (lambda: LocalSandbox(scope="team"), "session, user, agent, global"),
        (lambda: LocalSandbox(snapshots="/backups"), "takes a SnapshotStore object"),
        (lambda: LocalSandbox(entries={"../a": ""}), "relative"),
        (lambda: LocalSandbox(env={"PORT": 80}), "'PORT' needs a name and a text"),
        (lambda: LocalSandbox(network="no"), "True or False"),
        (lambda: LocalSandbox(snapshot=FolderSnapshots("a")), "no option snapshot"),
        (lambda: Scribe().agent(LocalSandbox(), Workspace(shell=True)), "Drop the workspace's"),
    ],
)
def test_a_wrong_setting_is_refused(define, advice):
    with pytest.raises(ConfigurationError, match=advice):
        define()


class Unanswered(FolderSnapshots):
    async def put(self, key, name, archive):
        await super().put(key, name, archive)
        if archives.number_of(name) in (1, 3):
            raise TimeoutError


def test_a_save_whose_answer_is_lost_costs_no_later_file(bench, tmp_path):
    chat = bench.start(LocalSandbox(snapshots=Unanswered(tmp_path / "kept"), save="call"))
    chat.call(calls(*(("execute", {"command": f"touch {name}"}) for name in "abc")))

    assert (sh(chat, "ls"), branches(chat)) == ("a\nb\nc", "DA")


def test_read_only_folders_and_modes_are_restored(bench):
    chat = bench.start(LocalSandbox())
    sh(chat, "mkdir v1 v1.2; touch v1/a; ln -s /usr v1/link; chmod 666 v1/a; chmod 555 v1")
    lose_files(bench)

    assert sh(chat, "stat -c %a v1 v1/a; readlink v1/link") == "555\n666\n/usr"


def test_what_is_in_the_way_of_an_ephemeral_entry_is_told_of_and_can_be_removed(bench):
    chat = bench.start(LocalSandbox(ephemeral={".env": "key", "conf/key": "key"}))
    sh(chat, "rm .env; mkdir -p .env/bin; chmod a-w conf")

    assert "were not written. tar: .env" in sh(chat, "true")
    assert sh(bench.start(LocalSandbox()), "find . -mindepth 1 | sort").split() == [
        "./.env",
        "./.env/bin",
        "./conf",
    ]


def test_a_session_whose_scope_has_changed_is_told_and_its_deletion_leaves_nothing(bench):
    sh(bench.start(LocalSandbox()), "touch own")
    chat = bench.start(LocalSandbox(scope="agent"))
    sh(bench.session("b"), "touch shared")

    assert "may be missing" in sh(chat, "ls")
    assert sh(chat, "ls") == "shared"
    chat.delete()
    wait_until(lambda: not kept(bench, "*/session-*"))


def test_a_file_is_written_only_where_it_lasts_and_leaves_no_draft(bench):
    chat = bench.start(LocalSandbox())

    assert "outside the workspace" in use(chat, "write_file", path="/tmp/a.py", content="")
    assert "too long" in use(chat, "write_file", path="n" * 256, content="")
    use(chat, "write_file", path="/workspace/" + "n" * 255, content="")
    assert sh(chat, "ls -A") == "n" * 255


def test_a_deletion_that_fails_holds_up_no_other(bench):
    sh(chat := bench.start(LocalSandbox()), "touch a"), sh(bench.session("b"), "touch b")
    [own] = recorded(chat, "started", "key")
    (kept(bench, f"snapshots/{own}")[0] / "0 folder").mkdir()
    bench.close()
    for id in "ab":
        Operations(bench.folder / "s.db").delete("notes", id)

    bench.start(LocalSandbox())
    wait_until(lambda: [each.name for each in kept(bench, "snapshots/*")] == [own])
