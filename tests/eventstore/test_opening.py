"""Finding, creating and migrating a SQLite store, and refusing what is not one."""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine, event

from perdure.eventstore import migrations, tables
from perdure.eventstore.errors import StoreError
from perdure.eventstore.opening import open_store
from tests.eventstore.logs import record, written
from tests.support import PATIENCE_SECONDS

either_way = pytest.mark.parametrize("create", [True, False], ids=["writer", "reader"])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


async def refusal(location, **options):
    """The message. The folder must be as it was."""
    before = contents()
    with pytest.raises(StoreError) as raised:
        await open_store(location, **options)
    assert contents() == before
    return str(raised.value)


def schema(path):
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT name, sql FROM sqlite_master WHERE tbl_name != ?"
        rows = connection.execute(query, [migrations.VERSION_TABLE])
        return {name: text and text.split() for name, text in rows}


# Migrations


async def test_migrations_build_exactly_the_declared_tables(opened):
    await opened("migrated.db")
    engine = create_engine("sqlite:///declared.db")
    tables.metadata.create_all(engine)
    engine.dispose()

    assert schema("migrated.db") == schema("declared.db") != {}


def test_the_latest_migration_is_the_one_that_stores_are_brought_to():
    scripts = ScriptDirectory(str(Path(migrations.__file__).parent))

    assert scripts.get_heads() == [migrations.LATEST]


async def test_a_failed_migration_leaves_no_half_schema(opened, monkeypatch):
    upgrade = migrations.upgrade

    def failing(connection):
        upgrade(connection)
        raise OSError("no space left")

    with monkeypatch.context() as patch:
        patch.setattr(migrations, "upgrade", failing)
        with pytest.raises(StoreError, match="no space left"):
            await open_store("chat.db")

    assert schema("chat.db") == {}
    await written(await opened("chat.db"))


async def test_one_process_creates_several_stores_at_once(opened):
    stores = await asyncio.gather(*(opened(f"{n}.db") for n in range(6)), return_exceptions=True)

    assert [store for store in stores if isinstance(store, Exception)] == []
    for store in stores:
        assert await (await written(store)).read() == [record(1)]


async def test_sixteen_processes_open_one_new_file_together(start, opened):
    child = start(
        """
        import asyncio, multiprocessing
        import alembic.command, perdure.eventstore.sqlite  # once, rather than sixteen times
        from perdure.eventstore.opening import open_store
        from tests.eventstore.logs import written

        async def main(id):
            for round in range(2):
                barrier.wait(60)
                store = await open_store(f"new/{round}.db")
                await written(store, id)
                await store.close()

        forks = multiprocessing.get_context("fork")
        barrier = forks.Barrier(16)
        for n in range(16):
            forks.Process(target=lambda: asyncio.run(main(str(n)))).start()
        """
    )

    assert child.communicate(timeout=PATIENCE_SECONDS) == ("", "")
    for round in range(2):
        store = await opened(f"new/{round}.db", create=False)
        assert len(await store.sessions()) == 16
        assert await store.claim("next") == 1


# Refusals


@either_way
async def test_a_store_from_a_newer_release_is_refused(create):
    await (await open_store("chat.db")).close()
    sql("chat.db", "UPDATE perdure_schema SET version_num = '9999'")

    assert "newer perdure (schema 9999" in await refusal("chat.db", create=create)


@either_way
@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
async def test_another_programs_database_is_refused(create, mode):
    sql("shop.db", f"PRAGMA journal_mode={mode}; CREATE TABLE orders (id)")

    message = await refusal("shop.db", create=create)

    assert "shop.db is not a perdure store" in message
    assert "'orders'" in message


@either_way
@pytest.mark.parametrize("text", ["hi", "Dear diary,\n" * 1000], ids=["short", "long"])
async def test_a_file_that_is_no_database_is_refused(create, text):
    Path("diary.txt").write_text(text)

    assert "diary.txt is not a perdure store" in await refusal("diary.txt", create=create)


@either_way
async def test_a_truncated_store_is_refused_as_damaged(create):
    await (await open_store("chat.db")).close()
    Path("chat.db").write_bytes(Path("chat.db").read_bytes()[:5000])

    message = await refusal("chat.db", create=create)

    assert "chat.db is damaged" in message
    assert "backup" in message


@either_way
async def test_a_folder_is_refused(create):
    Path("data").mkdir()

    assert "data is a folder" in await refusal("data", create=create)


async def test_a_path_through_a_file_is_refused():
    Path("file").touch()

    assert "Cannot open the store" in await refusal("file/chat.db")


async def test_a_reader_creates_nothing():
    Path("empty.db").touch()
    sql("blank.db", "PRAGMA journal_mode=WAL")

    assert "There is no store at" in await refusal("missing/chat.db", create=False)
    assert "empty.db is empty" in await refusal("empty.db", create=False)
    assert "blank.db is empty" in await refusal("blank.db", create=False)


def test_an_unwritable_place_is_refused_and_works_once_it_is_writable(start):
    child = start(
        """
        import asyncio, os, sys, tempfile
        from pathlib import Path
        from perdure.eventstore.errors import StoreError
        from perdure.eventstore.opening import open_store

        async def attempt(path):
            before = set(Path().rglob("*"))
            try:
                await (await open_store(path)).close()
                print("opened")
            except StoreError as error:
                assert set(Path().rglob("*")) == before, "the refusal left files behind"
                print(error)

        async def main(folder):
            os.chdir(folder)
            await (await open_store("old.db")).close()
            if os.geteuid() == 0:  # root may write anywhere
                for path in (Path(), *Path().rglob("*")):
                    os.chown(path, 65534, -1)
                os.setuid(65534)
            Path("closed").mkdir(0o555)
            await attempt("closed/new.db")
            await attempt("closed/deeper/new.db")
            os.chmod("old.db", 0o444)
            await attempt("old.db")
            os.chmod("old.db", 0o644)
            await attempt("old.db")

        # Only their owner can enter the folders that pytest makes.
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            asyncio.run(main(folder))
        """
    )
    output, errors = child.communicate(timeout=PATIENCE_SECONDS)

    assert errors == ""
    *refusals, last = output.splitlines()
    assert len(refusals) == 3
    assert all(".db" in line and "permissions" in line for line in refusals)
    assert last == "opened"


@pytest.mark.parametrize("form", [str, Path])
async def test_an_unknown_url_is_refused_without_echoing_its_password(form):
    message = await refusal(form("oracle://ann:swordfish@127.0.0.1/chat"))

    assert "oracle://… is not a store" in message
    assert "swordfish" not in message


@pytest.mark.parametrize(
    "location",
    ["", " ", ":memory:", "sqlite://", "sqlite:///", "sqlite:///:memory:", "memory://x", "a\0b"],
)
async def test_a_location_that_names_no_file_is_refused_with_the_forms_that_work(location):
    assert "file://FOLDER or memory://" in await refusal(location)


async def test_an_unknown_users_home_is_refused():
    assert "~no-such-user/chat.db" in await refusal("~no-such-user/chat.db")


# Paths


@pytest.mark.parametrize(
    ("location", "file"),
    [
        ("chat.db", "chat.db"),
        ("new/folders/chat.db", "new/folders/chat.db"),
        ("~/chat.db", "home/chat.db"),
        ("sqlite:///chat.db", "chat.db"),
        ("sqlite:///~/chat.db", "home/chat.db"),
        ("sqlite:///{here}/chat.db", "chat.db"),
        *(
            (name, name)
            for name in ("my chats/a b.db", "a?mode=ro", "a#b.db", "100%/a%20b.db", "会话.db")
        ),
    ],
)
async def test_a_path_means_the_same_file_from_any_folder(
    location, file, opened, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    store = await opened(location.format(here=tmp_path))
    monkeypatch.chdir(tmp_path.parent)

    writer = await written(store)

    assert (tmp_path / file).is_file()
    assert await (await opened(store.url, create=False)).read(writer.id) == [record(1)]


async def test_a_link_to_a_store_has_the_same_owner(opened):
    store = await opened("chat.db")
    await store.hold(await store.claim("first"))
    Path("link.db").symlink_to("chat.db")

    assert (await (await opened("link.db")).owner()).alive


async def test_each_memory_store_is_its_own_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    first, second = await open_store("memory://"), await open_store("memory://")

    await written(first)
    assert await second.sessions() == []
    assert contents() != {}

    await first.close()
    await second.close()
    assert contents() == {}


async def test_too_old_a_sqlite_is_refused_before_a_file_is_made(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))

    with pytest.raises(StoreError, match=r"needs SQLite 3\.32 or later"):
        await open_store("chat.db")

    assert not Path("chat.db").exists()


async def test_no_statement_has_the_returning_of_sqlite_3_35(opened):
    store, sent = await opened("chat.db"), []
    event.listen(store._engine.sync_engine, "before_cursor_execute", lambda *a: sent.append(a[2]))
    writer = await written(store)

    await store.changes(0)
    await store.delete(writer.fence)

    assert ("DELETE" in str(sent), "RETURNING" in str(sent)) == (True, False)
