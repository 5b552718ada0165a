"""The memory index finds what the files say now."""

import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from perdure import InputError
from perdure.harness.index import INDEX_FILE, RANKED_LINES, MemoryIndex

DAY = "memory/2026-01-05.md"


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "ws").joinpath("memory").mkdir(parents=True)
    (folder / "MEMORY.md").write_text("# Facts\n\n- Zoë prefers tea\n- 用户养了一只猫\n")
    (folder / DAY).write_text(
        "- 下周三进行数据库迁移的演练\n- 移动端用Flutter开发\n- 数据很多\n"
        "- The database is slow\n- We postponed the database migration\n"
    )
    return folder


def found(folder, query, **options):
    return [(hit.path, hit.line_number) for hit in MemoryIndex(folder).search(query, **options)]


@pytest.mark.parametrize(
    ("query", "lines"),
    [
        ("数据库迁移", [(DAY, 1), (DAY, 3)]),
        ("迁移", [(DAY, 1)]),
        ("猫", [("MEMORY.md", 4)]),
        ("我的猫叫什么", [("MEMORY.md", 4)]),
        ("flutter", [(DAY, 2)]),
        ("ZOE", [("MEMORY.md", 3)]),
        ("\uff54\uff45\uff41", [("MEMORY.md", 3)]),
        ("What about the database migrations?", [(DAY, 5), (DAY, 4)]),
        ("Where is the tea?", [("MEMORY.md", 3)]),
        ("coffee 咖啡", []),
    ],
)
def test_words_are_found_in_either_language(folder, query, lines):
    assert found(folder, query) == lines


def test_hits_have_their_content_and_come_best_first(folder):
    best, other = MemoryIndex(folder).search("database migration")

    assert best.content == "- We postponed the database migration"
    assert best.rank < other.rank
    assert found(folder, "database migration", limit=1) == [(DAY, 5)]


def test_any_query_is_text(folder):
    for noise in ('"', "NOT", "NEAR(", "*", "terms:", "^", "-", "'; --", "\0", "\ud800", "\u0301"):
        assert found(folder, f"{noise} tea {noise}") == [("MEMORY.md", 3)]
        assert found(folder, noise) == []
    assert found(folder, "tea " + " ".join(map(str, range(100_000)))) == [("MEMORY.md", 3)]


def test_edits_and_removals_are_noticed(folder):
    assert found(folder, "tea slow")
    stat = (memory := folder / "MEMORY.md").stat()
    memory.write_text(memory.read_text().replace("tea", "gin"))
    os.utime(memory, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    (folder / DAY).unlink()

    assert (found(folder, "tea slow"), found(folder, "gin")) == ([], [("MEMORY.md", 3)])
    memory.write_text("New\n" + memory.read_text())
    assert found(folder, "gin") == [("MEMORY.md", 4)]


def test_files_are_read_however_they_are_saved(tmp_path):
    (tmp_path / "Memory").mkdir()
    (tmp_path / "memory.MD").write_bytes(b"\xef\xbb\xbftea\r\n\r\ntea\r\n")
    (tmp_path / "Memory/Day.MD").write_bytes(b"\rtea")
    for other in ("Memory/._Day.MD", "Memory/day.txt", "AGENTS.md"):
        (tmp_path / other).write_text("tea")

    assert found(tmp_path, "tea") == [("memory.MD", 3), ("memory.MD", 1), ("Memory/Day.MD", 2)]


def test_mistakes_are_named(folder):
    with pytest.raises(InputError, match="limit is from 1"):
        found(folder, "tea", limit=0)
    with pytest.raises(InputError, match="must be text"):
        found(folder, None)


def test_a_file_that_is_not_utf_8_costs_only_its_own_lines(folder, caplog):
    assert len(found(folder, "tea slow")) == 2
    (folder / DAY).write_bytes("slow 迁移".encode("gbk"))

    assert found(folder, "tea slow") == [("MEMORY.md", 3)]
    assert "2026-01-05.md is not UTF-8" in caplog.text
    (folder / DAY).write_bytes(b"slow")
    assert found(folder, "slow") == [(DAY, 1)]


def test_a_missing_folder_has_no_hits_and_is_not_made(tmp_path):
    assert found(tmp_path / "none", "tea") == []
    assert not (tmp_path / "none").exists()


def run_sql(cache, statement):
    with closing(sqlite3.connect(cache)) as db:
        db.executescript(statement)


@pytest.mark.parametrize(
    "damage",
    [
        lambda cache: cache.unlink(),
        lambda cache: cache.write_bytes(b"not a database" * 100),
        lambda cache: os.truncate(cache, 5000),
        lambda cache: run_sql(cache, "DELETE FROM lines"),
        lambda cache: run_sql(cache, "PRAGMA user_version = 99"),
        lambda cache: cache.unlink() or cache.mkdir(),
    ],
)
def test_the_index_is_only_a_cache(folder, damage):
    before = found(folder, "tea 迁移")
    damage(folder / INDEX_FILE)

    assert found(folder, "tea 迁移") == before


def test_no_link_leads_out(tmp_path, folder):
    (other := tmp_path / "other").mkdir()
    (other / "memory").symlink_to(folder / "memory")
    (other / "MEMORY.md").symlink_to(folder / "MEMORY.md")
    (other / INDEX_FILE).symlink_to(tmp_path / "elsewhere.db")
    (tmp_path / "secret.md").write_text("swordfish")
    (folder / "memory/out.md").symlink_to(tmp_path / "secret.md")
    (folder / "memory/loop.md").symlink_to("loop.md")

    assert found(other, "tea database") == found(folder, "swordfish") == []
    assert not (tmp_path / "elsewhere.db").exists()


def test_an_old_line_is_found_among_many_with_the_same_words(folder):
    many = "the database\nthe migration\n" * (RANKED_LINES + 1)
    (folder / "memory/2026-02-01.md").write_text(many)

    assert found(folder, "database migration")[0] == (DAY, 5)
    assert found(folder, "slow database")[0] == (DAY, 4)
    assert len(found(folder, "database migration")) == 10


def test_threads_and_processes_share_an_index(folder):
    def write_and_find(name):
        for number in range(5):
            (folder / f"memory/{name}.md").write_text(f"{name}x{number}")
            assert found(folder, f"{name}x{number}") == [(f"memory/{name}.md", 1)]

    (folder / INDEX_FILE).write_text("damaged" * 100)
    code = (
        "import sys; from perdure.harness.index import MemoryIndex; print(flush=True)\n"
        "for _ in range(50): assert MemoryIndex(sys.argv[1]).search('tea')"
    )
    with subprocess.Popen([sys.executable, "-c", code, folder], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write_and_find, "abcd"))

    assert other.returncode == 0
