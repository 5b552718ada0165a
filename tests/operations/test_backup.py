import codecs
import errno
import gzip
import hashlib
import json
import os
import zipfile
from pathlib import Path

import pytest

from perdure import Agent, InputError, StoreError, StoreOwnedError
from perdure.actors.settings import ONE_OFF
from perdure.operations import AsyncOperations, Operations, backup
from perdure.stores import Append, Fence, FencedError, SessionKey
from perdure.testing import FunctionModel, LocalRuntime
from tests.operations.shop import (
    SECRET,
    SHOP,
    contents,
    faults,
    named,
    plant,
    record,
    spoil,
    sql,
    with_store,
)


def test_a_store_goes_through_every_back_end_and_its_turn_continues(
    store, file, new, postgres_url, redis_url
):
    for location in (postgres_url, redis_url, f"file://{new.parent}/chats", new):
        operations = Operations(location)
        assert operations.restore(file, dry_run=True).added == 3
        assert operations.restore(file).open_turns == (("shop", "cat"),)
        assert (contents(location), faults(location)) == (contents(store), [])
        operations.backup(file, overwrite=True)
        assert operations.stats().sessions == 3
        if location != new:
            assert len(operations.prune("0s").deleted) == 2

    assert contents(new)["bob"].checkpoint
    with LocalRuntime([SHOP], store=new) as runtime:
        cat = runtime.session(SHOP, "cat")
        [request] = cat.snapshot().pending
        assert cat.respond(request.request_id, True).wait().text == "Heard: Refunded 5."


def test_the_file_is_private_and_as_documented(store, file):
    header, *lines, end = gzip.decompress(file.read_bytes()).split(b"\n")[:-1]
    ann = contents(store)["ann"]
    *block, checksum = lines[: ann.info.head + 3]

    assert file.stat().st_mode & 0o777 == 0o600
    assert json.loads(header).keys() == {"format", "version", "createdAt", "seal"}
    assert json.loads(block[0])["logId"] == ann.info.id
    assert [tuple(json.loads(line).values()) for line in block[1:-1]] == ann.records
    digest = hashlib.sha256(b"".join(line + b"\n" for line in block)).hexdigest()
    assert (json.loads(checksum), json.loads(end)) == ({"sha256": digest}, {"end": 3})


def test_each_session_is_a_prefix_whatever_happens_meanwhile(store, new, monkeypatch):
    before, read_whole = contents(store), backup.read_whole
    plant(store, **{f"{ONE_OFF}1": [1]})

    async def disturbed(opened, log):
        if log.key.id == "ann":
            runtime.session(SHOP, "ann").delete()
            for _ in range(15):  # which moves its checkpoint past the head that was listed
                runtime.session(SHOP, "bob").call("more")
        return await read_whole(opened, log)

    monkeypatch.setattr(backup, "read_whole", disturbed)
    with LocalRuntime([SHOP], store=store) as runtime:
        plant(store, **{f"{ONE_OFF}2": [1]})
        report = Operations(store).backup(file := new.with_name("live.gz"))
    Operations(new).restore(file)

    assert (report.sessions, report.problems) == (2, ())
    assert contents(new) == {"bob": before["bob"]._replace(checkpoint=None), "cat": before["cat"]}


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE perdure_events SET data = '{}' WHERE seq = 100",
        "DELETE FROM perdure_events WHERE seq = 100",
        "UPDATE perdure_logs SET title = CAST(x'ff' AS TEXT) WHERE session_id = 'bob'",
        "UPDATE perdure_logs SET head = 'many' WHERE session_id = 'bob'",
    ],
)
def test_a_damaged_session_in_the_store_is_named_and_left_out(store, new, damage):
    sql(store, damage)
    report = Operations(store).backup(file := new.with_name("rest.gz"))

    assert (report.sessions, named(report)) == (2, ["bob"])
    assert Operations(new).restore(file).problems == ()
    assert list(contents(new)) == ["ann", "cat"]


def flipped(data):
    third_session = data.rindex(b"\x1f\x8b\x08", 0, data.rindex(b"\x1f\x8b\x08"))
    at = data.rindex(b"\x1f\x8b\x08", 0, third_session) - 1000
    return data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :]


def without_bob(data):
    text = gzip.decompress(data)
    start, end = (text.index(b'{"agent":"shop","id":"%s"' % id) for id in (b"bob", b"cat"))
    return text[:start] + text[end:]


@pytest.mark.parametrize(
    ("damage", "kept", "complaint"),
    [
        (flipped, ["ann", "cat"], "damaged copy"),
        (lambda d: gzip.decompress(d).replace("ï".encode(), b"i", 1), ["ann", "cat"], "damaged"),
        (without_bob, ["ann", "cat"], "lacks 1 of its 3"),
        (lambda data: data[:-200], ["ann", "bob"], "cut short"),
        (lambda data: data[: data.rindex(b"\x1f\x8b\x08")], ["ann", "bob", "cat"], "cut short"),
        (lambda data: data + data, ["ann", "bob", "cat"], "after its end marker"),
    ],
)
def test_damage_to_the_file_costs_only_what_it_touches(store, file, new, damage, kept, complaint):
    file.write_bytes(damage(file.read_bytes()))
    report = Operations(new).restore(file)

    assert complaint in report.problems[-1].message
    assert complaint != "damaged copy" or named(report) == ["bob"]
    assert contents(new) == {id: log for id, log in contents(store).items() if id in kept}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_that_an_editor_saved_is_the_same_file(store, file, new, pack):
    text = gzip.decompress(file.read_bytes())
    file.write_bytes(pack(codecs.BOM_UTF8 + b"\r\n" + text.replace(b"\n", b"\r\n\r\n").rstrip()))

    assert Operations(new).restore(file).problems == ()
    assert contents(new) == contents(store)


def test_what_is_no_backup_is_refused_by_name_before_a_store_is_made(store, file, new):
    text = gzip.decompress(file.read_bytes())
    with zipfile.ZipFile(zipped := file.with_name("a.zip"), "w") as archive:
        archive.write(file)
    for data, cause in [
        (b"", "is empty"),
        (b'{"hello": 1}\n', "not a perdure backup"),
        (store.read_bytes(), "SQLite file"),
        (zipped.read_bytes(), "zip archive"),
        (text.decode().encode("utf-16"), "UTF-16"),
        (text.replace(b'"version":1', b'"version":2', 1), "Upgrade perdure"),
    ]:
        file.write_bytes(data)
        with pytest.raises(InputError, match=cause):
            Operations(new).restore(file)
    for path, cause in [(file.parent, "folder"), (file.with_name("no"), "No such"), ("-", "path")]:
        with pytest.raises(InputError, match=cause):
            Operations(new).restore(path)
    assert not new.exists()


def test_a_file_is_replaced_only_when_asked_by_a_whole_backup(store, file, monkeypatch):
    before, names = file.read_bytes(), set(store.parent.iterdir())
    operations = Operations(store)

    with pytest.raises(InputError, match="--overwrite"):
        operations.backup(file)
    with pytest.raises(InputError, match="not a backup"):
        operations.backup(store, overwrite=True)
    with pytest.raises(InputError, match="No such file"):
        operations.backup(store.parent / "no" / "such")
    assert operations.backup(file, overwrite=True, dry_run=True).sessions == 3

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        operations.backup(file, overwrite=True)
    assert (file.read_bytes(), set(store.parent.iterdir())) == (before, names)


def test_a_file_that_appears_meanwhile_is_kept(store, new):
    with pytest.raises(InputError, match="exists"):
        Operations(store).backup(new, progress=lambda *_: new.write_text("theirs"))
    assert new.read_text() == "theirs"


def test_restoring_adds_beside_a_runtime_and_overwrites_only_when_asked_without_one(store, file):
    operations, original = Operations(store), contents(store)
    again = operations.restore(file)
    assert (again.added, again.identical, again.problems) == (0, 3, ())

    operations.delete("shop", "cat")
    with LocalRuntime([SHOP], store=store) as runtime:
        runtime.session(SHOP, "ann").delete()
        for id in ("ann", "bob"):
            runtime.session(SHOP, id).call("later")
        with pytest.raises(StoreOwnedError, match="Stop it"):
            operations.restore(file, overwrite=True)
        assert operations.restore(file, overwrite=True, dry_run=True).replaced == 2

        report = operations.restore(file)
        assert (report.added, report.ahead, named(report)) == (1, 1, ["ann"])
        assert runtime.session(SHOP, "cat").cancel()
        assert runtime.session(SHOP, "ann").call("recall").text == "later"

    assert operations.restore(file, overwrite=True).replaced == 3
    assert contents(store) == original


def test_one_damaged_session_is_put_right_and_its_earlier_writer_fenced(store, file):
    original = contents(store)["bob"]
    [(epoch,)] = sql(store, "SELECT epoch FROM perdure_logs WHERE session_id = 'bob'")
    spoil(store, "bob")
    spoil(store, "ann")

    assert Operations(store).restore(file, id="bob", overwrite=True).replaced == 1
    assert [damage.key.id for damage in faults(store)] == ["ann"]
    with pytest.raises(InputError, match="holds no session 'bop'"):
        Operations(store).restore(file, id="bop")

    async def append(opened):
        log, generation = original.info, (await opened.owner()).generation
        fence = Fence(log.id, epoch, generation)
        await opened.append(Append(fence, log.head, [record(log.head + 1)], log.summary))

    with pytest.raises(FencedError):
        with_store(store, append)


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_running_turn_continues_once_restored_unless_it_is_interrupted(tmp_path, new, interrupt):
    with LocalRuntime([SHOP], store=(old := tmp_path / "old.db")) as runtime:
        runtime.session(SHOP, "dan").submit("hang")
        Operations(old).backup(file := tmp_path / "open.gz")

    assert Operations(new).restore(file, interrupt=interrupt).open_turns == (("shop", "dan"),)
    assert Operations(new).restore(file, interrupt=interrupt).problems == ()
    assert faults(new) == []
    with LocalRuntime([Agent("shop", model=FunctionModel(done))], store=new) as runtime:
        dan = runtime.session("shop", "dan")
        ending = next(e for e in dan.events(follow=True) if e.type == "run/end")
        assert ending.payload["status"] == ("interrupted" if interrupt else "completed")
        assert not interrupt or dan.resume().wait().text == "Done."


def done(_):
    yield "Done."


def test_an_export_comes_back_as_it_was_or_as_a_copy_with_its_own_log_id(store, file, new):
    Operations(store).export_session("shop", "bob", one := new.with_name("bob.gz"))
    target = Operations(new)
    target.import_session(one)
    target.import_session(one, as_id="rob")

    bob, rob = contents(new).values()
    assert bob == contents(store)["bob"]
    assert (rob.records, rob.info.id != bob.info.id) == (bob.records, True)
    assert target.import_session(one, as_id="rob").identical == 1
    assert faults(new) == []
    with pytest.raises(InputError, match="several sessions"):
        target.import_session(file)
    with pytest.raises(InputError, match="reserved"):
        target.import_session(one, as_id=f"{ONE_OFF}1")


def test_a_missing_or_damaged_session_is_not_exported(store, new):
    spoil(store, "bob")
    with pytest.raises(StoreError, match="Event 3"):
        Operations(store).export_session("shop", "bob", new)
    with pytest.raises(InputError, match="no session 'bop'"):
        Operations(store).export_session("shop", "bop", new)
    assert not new.exists()


async def test_both_apis_work_where_a_loop_runs_and_report_progress(store, new):
    steps, file = [], new.with_name("b.gz")
    await AsyncOperations(store).backup(file, progress=lambda *step: steps.append(step))
    assert steps == [(0, 3), (1, 3), (2, 3), (3, 3)]

    Operations(new).restore(file, progress=lambda *step: steps.append(step))
    assert steps[-1][1] == file.stat().st_size


def test_the_model_forgets_what_came_after_a_session_that_is_restored_beside_it(store, file):
    with LocalRuntime([SHOP], store=store) as runtime:
        ann = runtime.session(SHOP, "ann")
        ann.call("later")
        ann.delete()

        Operations(store).restore(file)

        assert ann.call("recall").text == SECRET


@pytest.mark.parametrize("damage", [Path.unlink, lambda card: card.write_text("{")])
def test_a_session_that_no_listing_leads_to_is_reported(file, tmp_path, damage):
    operations = Operations(f"file://{tmp_path}/chats")
    operations.restore(file)
    damage(*(tmp_path / "chats/sessions").glob("shop.bob.*.json"))

    report = operations.backup(file, overwrite=True)

    assert (report.sessions, ["shop.bob" in each.message for each in report.problems]) == (
        2,
        [True],
    )


@pytest.mark.parametrize("act", ["overwrite", "stop"])
def test_a_runtime_that_only_seems_dead_is_fenced(store, file, act):
    generation = with_store(store, lambda opened: opened.claim("restarting"), create=True)

    operations = Operations(store)
    operations.stop() if act == "stop" else operations.restore(file, overwrite=True)

    with pytest.raises(StoreOwnedError):
        with_store(store, lambda opened: opened.activate(SessionKey("shop", "bob"), generation))
