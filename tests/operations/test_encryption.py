"""Encryption at rest, and turning it on, off and over to another key."""

import base64
import gzip
import zlib

import pytest

from perdure import Runtime, StoreError, StoreOwnedError
from perdure.operations import Operations
from perdure.stores import Codec, Encryption, Record
from perdure.testing import LocalRuntime
from tests.operations.shop import (
    PICTURE,
    SECRET,
    SHOP,
    bytes_of,
    contents,
    faults,
    named,
    spoil,
    sql,
)

OLD, NEW = Encryption.new_key(), Encryption.new_key()
TRACES = [SECRET.encode(), "naïve".encode(), base64.b64encode(PICTURE)[100:160]]


def traces_in(data):
    return [trace for trace in TRACES if trace in data]


@pytest.fixture
def locked(file):
    Operations(locked := file.with_name("locked.db"), codec=Encryption(OLD)).restore(file)
    return locked


def test_no_payload_title_or_checkpoint_is_in_the_files(store, new, monkeypatch):
    assert traces_in(bytes_of(store)) == TRACES
    monkeypatch.setenv("PERDURE_KEYS", OLD)

    with LocalRuntime([SHOP], store=new) as runtime:
        for _ in range(15):
            runtime.session(SHOP, "ann").call(SECRET)
        runtime.restart()
        assert SECRET in runtime.session(SHOP, "ann").call("recall").text
        assert runtime.sessions()[0].title == SECRET
        assert traces_in(bytes_of(new)) == []
    assert contents(new)["ann"].checkpoint


def test_actors_on_ray_get_the_key_from_their_driver(shared_ray, locked):
    with Runtime([SHOP], store=locked, codec=Encryption(OLD), pool_size=1) as runtime:
        assert runtime.session(SHOP, "ann").call("recall").text == SECRET
        assert traces_in(bytes_of(locked)) == []


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("", "is encrypted. Set PERDURE_KEYS"),
        (NEW, "Wrong key"),
        ("hunter2", "not a password"),
        (OLD[:-5], "not a password"),
        (f"{OLD},ü", "not a password"),
    ],
    ids=["missing", "wrong", "password", "cut", "not ASCII"],
)
def test_a_bad_key_says_so_and_changes_nothing(locked, monkeypatch, keys, complaint):
    before = bytes_of(locked)
    monkeypatch.setenv("PERDURE_KEYS", keys)

    with pytest.raises(StoreError, match=complaint) as refusal:
        LocalRuntime([SHOP], store=locked)
    assert not keys or keys not in str(refusal.value)
    assert bytes_of(locked) == before


def test_a_plain_store_in_use_refuses_a_key(store, new, file):
    with LocalRuntime([SHOP], store=new):
        for used in (store, new):
            with pytest.raises(StoreError, match="in use without a codec"):
                Operations(used, codec=Encryption(OLD)).restore(file)
    with pytest.raises(StoreError, match="not encrypted"):
        Operations(store, codec=Encryption(OLD)).rekey()


@pytest.mark.parametrize(("id", "seq"), [("ann", 1), ("bob", 2)])
def test_a_value_that_is_moved_to_another_place_is_damage(locked, id, seq):
    place = "log_id = (SELECT id FROM perdure_logs WHERE session_id = ?) AND seq = ?"
    [(data,)] = sql(locked, f"SELECT data FROM perdure_events WHERE {place}", "bob", 1)
    [row] = sql(locked, f"SELECT * FROM perdure_events WHERE {place}", id, seq)
    checksum = Record(*row[1:-2], data).checksum()
    update = f"UPDATE perdure_events SET data = ?, checksum = ? WHERE {place}"
    sql(locked, update, data, checksum, id, seq)

    assert [(each.key.id, each.seq) for each in faults(locked, Encryption(OLD))] == [(id, seq)]


class Squeeze(Codec):
    name = "zlib"

    def encode(self, data, context):
        return zlib.compress(data)

    def decode(self, data, context):
        return zlib.decompress(data)


SQUEEZE = Squeeze()


def test_a_codec_of_ones_own_is_used_and_then_required(store, file, new, monkeypatch):
    Operations(new, codec=SQUEEZE).restore(file)
    assert (contents(new, SQUEEZE), traces_in(bytes_of(new))) == (contents(store), [])
    for other in (None, Encryption(OLD)):
        with pytest.raises(StoreError, match="the codec 'zlib'"):
            contents(new, other)

    monkeypatch.setenv("PERDURE_CODEC", f"{__name__}:SQUEEZE")
    with LocalRuntime([SHOP], store=new) as runtime:
        assert runtime.session(SHOP, "ann").call("recall").text == SECRET
    monkeypatch.setenv("PERDURE_CODEC", f"{__name__}:Squeeze")
    with pytest.raises(StoreError, match="must name a Codec object"):
        contents(new)


def test_a_backup_takes_no_key_and_stays_encrypted(store, locked, file, new):
    assert Operations(locked).backup(file, overwrite=True).encoded
    assert traces_in(gzip.decompress(file.read_bytes())) == []

    for codec, complaint in [(None, "is encrypted"), (Encryption(NEW), "Wrong key")]:
        with pytest.raises(StoreError, match=complaint):
            Operations(new, codec=codec).restore(file)
    assert not new.exists()
    Operations(new, codec=Encryption(NEW, OLD)).restore(file)
    assert contents(new, Encryption(NEW)) == contents(store)


@pytest.mark.parametrize("early", [True, False])
def test_encryption_is_turned_off_by_decrypting_either_way(store, locked, file, new, early):
    key = Encryption(OLD)
    Operations(locked, codec=key).backup(file, overwrite=True, decrypt=early)
    Operations(new, codec=None if early else key).restore(file, decrypt=not early)

    assert contents(new) == contents(store)


def test_a_copy_of_an_encrypted_session_is_bound_to_its_own_log(store, locked, new):
    operations = Operations(locked, codec=Encryption(OLD))
    operations.export_session("shop", "ann", new)
    operations.import_session(new, as_id="nan")

    assert contents(locked, Encryption(OLD))["nan"].records == contents(store)["ann"].records


def test_rekey_survives_an_interruption_and_leaves_nothing_to_the_old_key(store, locked):
    both = Encryption(NEW, OLD)
    operations = Operations(locked, codec=both)
    [(old_title,)] = sql(locked, "SELECT title FROM perdure_logs WHERE session_id = 'ann'")

    def die(done, _):
        if done == 1:
            raise InterruptedError

    assert operations.rekey(dry_run=True).rewritten == 3
    with pytest.raises(InterruptedError):
        operations.rekey(progress=die)
    assert contents(locked, both) == contents(store)
    with pytest.raises(StoreError, match="Wrong key"):
        contents(locked, Encryption(NEW))

    report = operations.rekey()
    assert (report.rewritten, report.unchanged) == (2, 1)
    assert contents(locked, Encryption(NEW)) == contents(store)
    assert old_title.encode() not in bytes_of(locked)
    with pytest.raises(StoreError, match=r"cannot be opened\. Wrong key"):
        contents(locked, Encryption(OLD))


def test_rekey_is_refused_beside_a_runtime_and_unfinished_while_a_session_is_damaged(
    locked, monkeypatch
):
    monkeypatch.setenv("PERDURE_KEYS", f"{NEW},{OLD}")
    with LocalRuntime([SHOP], store=locked), pytest.raises(StoreOwnedError, match="Stop it"):
        Operations(locked).rekey()
    spoil(locked, "bob")

    assert named(Operations(locked).rekey()) == ["bob"]
    with pytest.raises(StoreError, match="Wrong key"):
        faults(locked, Encryption(NEW))
    Operations(locked).delete("shop", "bob")
    assert Operations(locked).rekey().unchanged == 2
    assert faults(locked, Encryption(NEW)) == []
