import base64
from datetime import timedelta

import pytest

from perdure import Image, InputError, StateError, StoreError
from perdure.eventstore.events import now_ms
from perdure.eventstore.sql import SqlStore
from perdure.operations import Operations, deleting
from perdure.operations.durations import milliseconds
from perdure.testing import LocalRuntime
from tests.operations.shop import DAY, PICTURE, SECRET, SHOP, bytes_of, contents, plant, sql


def ids(report):
    return [key.id for key in report.deleted]


def test_durations_are_read_as_people_type_them():
    for text in ["36h", "1d12h", " 1 Day, 12 hours ", "1.5d", "2160 min", timedelta(hours=36)]:
        assert milliseconds(text) == 1.5 * DAY
    assert [milliseconds(each) // DAY for each in ("2 weeks", "6mo", "1y")] == [14, 180, 365]
    for text in ["", "30", "-1d", "d", "1,5d", "30 dais", "1d ago", 30, timedelta(days=-1)]:
        with pytest.raises(InputError, match="such as 30d"):
            milliseconds(text)
    with pytest.raises(InputError, match="minutes or months"):
        milliseconds("6m")


def test_prune_takes_what_is_old_finished_and_chosen(store, monkeypatch):
    monkeypatch.setattr(deleting, "SESSIONS_PER_LOCK", 2)
    old = [now_ms() - 31 * DAY]
    plant(store, x=old, y=old, z=old, revived=[*old, now_ms() - 29 * DAY])
    operations = Operations(store)

    assert ids(operations.prune("30d", dry_run=True)) == ["x", "y", "z"]
    assert ids(operations.prune("30d")) == ["x", "y", "z"]
    assert ids(operations.prune("0s", agent="other")) == []
    assert ids(operations.prune("0s", user="ann")) == ["ann"]
    report = operations.prune("0s")
    assert (ids(report), report.kept_open) == (["bob", "revived"], 1)
    assert list(contents(store)) == ["cat"]


@pytest.mark.parametrize("step", ["activate", "delete"])
def test_a_turn_that_starts_while_prune_is_at_its_session_is_kept(store, monkeypatch, step):
    method, turns = getattr(SqlStore, step), []

    async def raced(self, *arguments):
        monkeypatch.undo()
        turns.append(runtime.session(SHOP, "ann").submit("refund"))
        return await method(self, *arguments)

    with LocalRuntime([SHOP], store=store) as runtime:
        runtime.session(SHOP, "ann").call("so that an actor has it")
        monkeypatch.setattr(SqlStore, step, raced)

        assert ids(Operations(store).prune("0s")) == ["bob"]
        [request] = turns[0].wait().pending
        outcome = runtime.session(SHOP, "ann").respond(request.request_id, True).wait()
        assert outcome.text == "Heard: Refunded 5."


def test_a_session_that_someone_else_deletes_first_leaves_no_row(store):
    def delete_ann(done, _):
        if done == 1:
            Operations(store).delete("shop", "ann")

    assert ids(Operations(store).prune("0s", progress=delete_ann)) == ["bob"]
    assert sql(store, "SELECT session_id FROM perdure_logs") == [("cat",)]


def test_an_open_turn_is_deleted_only_while_no_runtime_holds_the_store(store):
    with LocalRuntime([SHOP], store=store), pytest.raises(StateError, match="cancel the turn"):
        Operations(store).delete("shop", "cat")
    assert ids(Operations(store).delete("shop", "cat", dry_run=True)) == ["cat"]
    assert "cat" in contents(store)

    Operations(store).delete("shop", "cat")
    with pytest.raises(InputError, match="no session 'cat'"):
        Operations(store).delete("shop", "cat")


@pytest.mark.parametrize(
    "erase", [lambda ops: ops.delete("shop", "private-id"), lambda ops: ops.prune("0s")]
)
def test_what_is_erased_is_in_no_file_while_a_runtime_has_the_store_open(new, erase):
    traces = [SECRET.encode(), base64.b64encode(PICTURE)[100:160], b"private-id"]
    with LocalRuntime([SHOP], store=new) as runtime:
        runtime.session(SHOP, "open").call("refund")
        chat = runtime.session(SHOP, "private-id")
        chat.call([SECRET, Image.from_bytes(PICTURE, "image/png")])
        assert all(trace in bytes_of(new) for trace in traces)

        erase(Operations(new))

        assert [trace for trace in traces if trace in bytes_of(new)] == []
        with pytest.raises(StateError, match="was deleted"):  # which its actor learns only now
            chat.call("hello")
        assert chat.call("recall").text == ""


def test_a_wrong_path_makes_no_store(new):
    with pytest.raises(StoreError, match="There is no store"):
        Operations(new).prune("30d")
    assert list(new.parent.iterdir()) == []


def test_prune_and_stats_on_postgresql(file, postgres_url):
    operations = Operations(f"{postgres_url}&password=hunter2")
    operations.restore(file)

    assert ids(operations.prune("0s")) == ["ann", "bob"]
    stats = operations.stats()
    assert (stats.sessions, stats.size > 0, "hunter2" in repr(stats)) == (1, True, False)


def test_a_runtimes_own_delete_leaves_no_text_in_the_files_either(tmp_path):
    with LocalRuntime([SHOP], store=(store := tmp_path / "shop.db")) as runtime:
        (chat := runtime.session(SHOP, "ann")).call(SECRET)
        assert SECRET.encode() in bytes_of(store)

        chat.delete()

        assert SECRET.encode() not in bytes_of(store)
