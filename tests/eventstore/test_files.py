"""What the contract leaves open in a folder: torn writes, edits, names and costs."""

import asyncio
import codecs
import json
import os
import re
import resource
import threading
from pathlib import Path

import pytest

from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.files import disk, lines
from perdure.eventstore.opening import open_store
from perdure.eventstore.store import Checkpoint, LogInfo, SessionKey, Summary
from perdure.testing.contract.odd_text import ODD_NAMES
from tests.eventstore.logs import activate, record, seqs, written
from tests.support import PATIENCE_SECONDS


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def store(opened):
    return await opened("file://chats")


def file_of(writer):
    [path] = Path("chats/sessions").glob(f"*.{writer.id}.jsonl")
    return path


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


# The format


async def test_each_line_is_an_event_in_json_with_its_payload_nested_if_it_can_be(store):
    writer = await written(store, count=2, data='{"text": "会话", "data":{"a":1}}', key=',"data":')
    unnestable = ["{\n}", "NaN", "no JSON", "", '1},"seq":{']
    for data in unnestable:
        await writer.write(data=data)

    events = [json.loads(line) for line in file_of(writer).read_bytes().splitlines()]

    assert re.fullmatch(r"helper\.chat\.\w+\.\w+\.jsonl", file_of(writer).name)
    assert [event["seq"] for event in events] == seqs(await writer.read()) == [*range(1, 8)]
    assert events[0]["data"] == {"text": "会话", "data": {"a": 1}}
    assert [event["text"] for event in events[2:]] == unnestable
    assert [each.data for each in await writer.read(after=2)] == unnestable


async def test_no_name_leaves_the_folder_or_collides_on_any_file_system(store):
    names = [*ODD_NAMES, "..", "../../x", "", "\0", "x" * 511 + "y", "🦜" * 512, "ß", "SS", "ﬁ"]
    await asyncio.gather(*(written(store, name, agent=name) for name in names))

    logs = list(Path().rglob("*.jsonl"))

    assert [path.name for path in Path().iterdir()] == ["chats"]
    assert {path.parent for path in logs} == {Path("chats/sessions")}
    assert len({path.name.lower().rsplit(".", 2)[0] for path in logs}) == len(names)
    assert all(path.name.isascii() and len(path.name) < 143 for path in logs)  # eCryptfs's limit


async def test_an_inserted_log_id_cannot_be_a_path(store):
    before = contents()

    with pytest.raises(ValueError, match="pattern"):
        await store.insert(LogInfo(SessionKey("a", "b"), "/../x", 1, 1, 0, Summary()), [record(1)])

    assert contents() == before


# Crashes


async def test_an_append_cut_at_any_byte_is_whole_or_absent(store):
    writer = await written(store, count=2)
    size = (path := file_of(writer)).stat().st_size
    await writer.write(2, key="k", data='"会"', summary=Summary(wake_at=1))
    whole = path.read_bytes()

    for cut in range(size, len(whole) + 1):
        os.truncate(path, 0)
        path.write_bytes(whole[:cut])
        log, events, found, due = await asyncio.gather(
            store.describe(writer.key), writer.read(), store.find(writer.id, "k"), store.due(1)
        )
        expected = (4, 4, True, True) if cut >= len(whole) - 1 else (2, 2, False, False)
        assert (log.head, len(events), bool(found), bool(due)) == expected


TEARS = {
    "within a line": lambda new: new[:-20],
    "between lines": lambda new: new[: new.index(b"\n") + 1],
    "nothing but zeros": lambda new: bytes(len(new)),
    "a hole before the commit": lambda new: bytes(30) + new[30:],
}


@pytest.mark.parametrize("tear", TEARS.values(), ids=TEARS)
@pytest.mark.parametrize("head", [0, 2])
async def test_the_next_writer_repairs_a_torn_append(store, opened, tear, head):
    writer = await (written(store, count=head) if head else activate(store))
    old = (path := file_of(writer)).read_bytes()
    await writer.write(3, data='"torn"', checkpoint=Checkpoint(head + 3, 1, "torn"))
    path.write_bytes(torn := old + tear(path.read_bytes()[len(old) :]))

    again = await activate(await opened(store.url))
    assert (again.head, len(await again.read()), path.read_bytes()) == (head, head, torn)
    await again.write(3)

    assert await writer.read() == [record(seq) for seq in range(1, head + 4)]
    assert [json.loads(line)["seq"] for line in path.read_text().splitlines()] == seqs(
        await writer.read()
    )
    assert (await store.checkpoint(writer.id), await store.hidden_damage()) == (None, [])


async def test_a_write_that_fails_half_way_leaves_nothing(store):
    writer = await written(store)
    before = contents()
    room = resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (file_of(writer).stat().st_size + 200, room[1]))
    try:
        [result] = await asyncio.gather(writer.write(5), return_exceptions=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, room)

    assert "free space" in str(result)
    assert contents() == before
    await writer.write(5)


async def test_files_and_their_folder_are_synced_off_the_event_loop(store, monkeypatch):
    synced = []

    def sync(descriptor):
        assert threading.current_thread() is not threading.main_thread()
        synced.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(disk, "sync", sync)
    writer = await written(store)
    [card] = (folder := Path("chats/sessions")).glob("*.json")
    expected = [path.stat().st_ino for path in (card, folder, file_of(writer), folder)]
    await store.delete(writer.fence)

    assert synced == expected
    assert list(folder.iterdir()) == []


async def test_processes_create_one_store_together_and_one_log_stays_gapless(start, opened):
    child = start(
        """
        import asyncio, contextlib, multiprocessing
        import perdure.eventstore.files
        from perdure.eventstore.errors import FencedError
        from perdure.eventstore.opening import open_store
        from tests.eventstore.logs import written

        async def main():
            barrier.wait(60)
            store, done = await open_store("file://new/chats"), 0
            while done < 5:
                with contextlib.suppress(FencedError):
                    await written(store, count=2)
                    done += 1

        forks = multiprocessing.get_context("fork")
        barrier = forks.Barrier(4)
        for _ in range(4):
            forks.Process(target=lambda: asyncio.run(main())).start()
        """
    )

    assert child.communicate(timeout=PATIENCE_SECONDS) == ("", "")
    writer = await activate(await opened("file://new/chats"))
    assert seqs(await writer.read()) == list(range(1, 41))


# Edits and damage

HARMLESS = {
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "BOM": lambda text: codecs.BOM_UTF8 + text,
    "blank lines": lambda text: b"\n" + text.replace(b"\n", b" \n\n"),
    "no last newline": bytes.rstrip,
}


@pytest.mark.parametrize("resave", HARMLESS.values(), ids=HARMLESS)
async def test_a_store_that_an_editor_saved_reads_the_same_and_goes_on(store, opened, resave):
    await store.claim("first")
    writer = await written(store, count=3, key="k")
    before = await store.sessions(), await writer.read()

    for path in Path("chats").rglob("*.json*"):
        path.write_bytes(resave(path.read_bytes()))

    for reader in (store, await opened(store.url)):
        assert (await reader.sessions(), await reader.read(writer.id)) == before
    await writer.write()
    assert (seqs(await writer.read()), await store.hidden_damage()) == ([1, 2, 3, 4], [])


HARMFUL = {
    "UTF-16": (lambda text: text.decode().encode("utf-16"), "UTF-8"),
    "CR": (lambda text: text.replace(b"\n", b"\r"), "checksum|LF"),
    "indented": (lambda text: text.replace(b',"', b',\n  "'), "one line of compact JSON"),
    "last payload": (lambda text: text.replace(b'"n":3', b'"n":9'), "Event 3, on line 3.*checksum"),
    "last payload, no newline": (lambda text: text.replace(b'"n":3', b'"n":9')[:-1], "Event 3"),
    "last line": (lambda text: text[:-40] + b"\n", "Event 3, on line 3"),
}


@pytest.mark.parametrize(("edit", "cause"), HARMFUL.values(), ids=HARMFUL)
async def test_a_harmful_edit_is_named_and_never_taken_for_a_torn_append(store, edit, cause):
    writer = await written(store, count=3)
    (path := file_of(writer)).write_bytes(edited := edit(path.read_bytes()))

    again = await activate(store)
    with pytest.raises(DamagedLogError, match=cause):
        await again.scan()
    with pytest.raises(DamagedLogError, match="is damaged"):
        await again.write()

    assert path.read_bytes() == edited
    await store.delete(again.fence)
    assert not path.exists()


@pytest.mark.parametrize("junk", [b'"n":7', b"\xff" * 5, bytes(5)], ids=repr)
async def test_damage_in_the_middle_harms_only_that_session_until_it_is_undone(store, junk):
    waking = Summary(wake_at=1)
    writer, neighbour = await written(store, count=3), await written(store, "next", summary=waking)
    await writer.write(summary=waking)
    sound, path = await writer.read(), file_of(writer)
    path.write_bytes((text := path.read_bytes()).replace(b'"n":2', junk))

    for call in (writer.read(), writer.read(types=["note"]), store.find(writer.id, "any")):
        with pytest.raises(DamagedLogError, match=f"Event 2, on line 2 of .*{path.name}"):
            await call
    assert await writer.read(after=2) == sound[2:]
    assert await store.due(1) == [writer.key, neighbour.key]
    assert seqs(await neighbour.read()) == [1]

    path.write_bytes(text + b"\n")
    assert await writer.read() == sound


async def test_what_no_read_shows_is_reported(store):
    extra, cardless, garbled, sound = [await written(store, id, 2) for id in "abcd"]
    file_of(extra).write_bytes(file_of(extra).read_bytes().replace(b"\n", b"\n<<<<<<< HEAD\n", 1))
    next(Path("chats/sessions").glob("helper.b.*.json")).unlink()
    next(Path("chats/sessions").glob("helper.c.*.json")).write_text("{")

    found = sorted(await store.hidden_damage(), key=lambda damage: damage.message)

    assert [damage.kind for damage in found] == ["stray", "store", "stray"]
    assert file_of(cardless).name in found[0].message
    assert found[2].message.startswith("Line 2 ")
    assert [log.key for log in await store.sessions()] == [extra.key, sound.key]
    assert seqs(await extra.read()) == [1, 2]
    with pytest.raises(DamagedLogError, match="not the JSON"):
        await store.describe(garbled.key)


async def test_a_delete_that_a_crash_cut_short_counts_and_scrubbing_finishes_it(store):
    writer = await written(store)

    file_of(writer).unlink()

    assert (await store.describe(writer.key), await store.sessions()) == (None, [])
    await store.scrub()
    assert list(Path("chats/sessions").iterdir()) == []


# Costs


async def test_only_new_lines_are_read_however_long_the_log(store, opened, monkeypatch):
    writer = await written(store, count=1000)
    await writer.write()
    await store.find(writer.id, "k")
    fresh = await opened(store.url)
    decoded = counted(monkeypatch, lines, "decode")

    await written(fresh)
    await store.find(writer.id, "k")
    await writer.read(after=500, limit=2)

    assert len(decoded) < 10


async def test_a_scan_for_due_sessions_opens_only_the_files_that_changed(store, monkeypatch):
    writers = await asyncio.gather(*(written(store, f"s{n}") for n in range(20)))
    await store.due(1)
    await writers[3].write(summary=Summary(wake_at=1))
    decoded, loaded = counted(monkeypatch, lines, "decode"), counted(monkeypatch, disk, "load")

    assert await store.due(1) == [writers[3].key]
    assert (len(set(decoded)), loaded) == (1, [])


# Opening


@pytest.mark.parametrize(
    ("url", "folder"),
    [
        ("file://a/b", "a/b"),
        ("file://{here}/a", "a"),
        ("file://localhost{here}/a", "a"),
        ("file://~/a", "home/a"),
        ("file://my%20chats/100%/会话?#", "my chats/100%/会话?#"),
    ],
)
async def test_a_url_means_the_same_folder_from_anywhere(
    url, folder, opened, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    writer = await written(await opened(url.format(here=tmp_path)))
    monkeypatch.chdir(tmp_path.parent)

    assert (tmp_path / folder / "perdure.json").is_file()
    assert await (await opened(writer.store.url, create=False)).read(writer.id) == [record(1)]


@pytest.mark.parametrize(
    ("url", "create", "message"),
    [
        ("file://photos", True, "not a perdure store: it holds 'cat.jpg'"),
        ("file://photos/cat.jpg", True, "is a file"),
        ("file://photos/cat.jpg/chats", True, "Cannot open"),
        ("file://newer", True, "newer perdure .format 2"),
        ("file://missing", False, "There is no store"),
        ("file://", True, "needs a folder"),
        ("file://~no-such-user/chats", True, "Cannot find"),
    ],
)
async def test_what_is_not_our_store_is_refused_unchanged(url, create, message):
    for path, text in [("photos/cat.jpg", ""), ("newer/perdure.json", '{"format": 2}')]:
        Path(path).parent.mkdir()
        Path(path).write_text(text)
    before = contents()

    with pytest.raises(StoreError, match=message):
        await open_store(url, create=create)

    assert contents() == before
