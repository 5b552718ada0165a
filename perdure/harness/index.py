"""Ranked full-text search over the lines of a folder's memory files."""

import fcntl
import hashlib
import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from perdure.actors.errors import InputError
from perdure.harness import terms
from perdure.harness.documents import read_text

INDEX_FILE = "memory_index.db"
RANKED_LINES = 2000
"""Ranking is what takes time, so a word in more lines than this has only its latest ranked."""
_COMMON_TERMS = 6  # weighing one reads all of its occurrences
_CLOCK_NS = 2 * 10**9  # the coarsest that file systems stamp files with

_VERSION = 1  # of the tables and of `terms.indexed`
_SCHEMA = f"""
BEGIN;
CREATE TABLE files (path BLOB PRIMARY KEY, stamp TEXT, digest BLOB);
CREATE TABLE lines (id INTEGER PRIMARY KEY, path BLOB, number INTEGER, content TEXT);
CREATE INDEX lines_by_path ON lines (path);
CREATE VIRTUAL TABLE words USING fts5(
    terms, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
);
PRAGMA user_version = {_VERSION};
COMMIT;
"""

logger = logging.getLogger("perdure")


@dataclass(frozen=True)
class Hit:
    path: str
    """Relative to the folder."""
    line_number: int
    """From 1."""
    content: str
    rank: float
    """BM25 as SQLite gives it: the lower, the better."""


class _Found(NamedTuple):
    hits: list[Hit]
    left_out: list[str]
    """Why, for each file that cannot be read."""


class MemoryIndex:
    """Searches `MEMORY.md` and `memory/*.md`. Its `memory_index.db` is only a cache."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()

    def search(self, query: str, limit: int = 10) -> list[Hit]:
        """The lines that have any of the query's words, best first. It blocks.

        A file that cannot be read is left out, with a warning in the process's log.
        """
        found = self._find(query, limit)
        for why in found.left_out:
            logger.warning("A memory file in %s was not searched. %s", self.folder, why)
        return found.hits

    def _find(self, query: str, limit: int = 10) -> _Found:
        if not isinstance(query, str):
            raise InputError(f"The query must be text, not {query!r:.60}.")
        if type(limit) is not int or not 1 <= limit <= RANKED_LINES:
            raise InputError(f"The limit is from 1 to {RANKED_LINES:,}, not {limit!r:.60}.")
        sought = terms.sought(query[: terms.QUERY_CHARS])
        if not (sought and self.folder.is_dir()):
            return _Found([], [])
        folder = self.folder.resolve()
        cache = folder / INDEX_FILE
        with _locked(folder):
            if not cache.is_symlink():
                try:
                    return _search(cache, folder, sought, limit)
                except (sqlite3.DatabaseError, UnicodeDecodeError):
                    pass
            try:
                for suffix in ("-journal", ""):
                    Path(f"{cache}{suffix}").unlink(missing_ok=True)
                return _search(cache, folder, sought, limit)
            except (OSError, sqlite3.OperationalError):  # the folder is read-only, or full
                return _search(":memory:", folder, sought, limit)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """SQLite's own lock would not keep a damaged file from being replaced under a reader."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _search(cache: Path | str, folder: Path, sought: list[str], limit: int) -> _Found:
    with closing(sqlite3.connect(cache, timeout=60)) as db:
        [version] = db.execute("PRAGMA user_version").fetchone()
        if not version:
            db.executescript(_SCHEMA)
        elif version != _VERSION:
            raise sqlite3.DatabaseError("Another release wrote this index.")
        with db:
            left_out = _refresh(db, folder)
        return _Found([_hit(db, id, rank) for id, rank in _best(db, sought, limit)], left_out)


def _hit(db: sqlite3.Connection, id: int, rank: float) -> Hit:
    match db.execute("SELECT path, number, content FROM lines WHERE id = ?", [id]).fetchone():
        case (bytes(path), int(number), str(content)):
            return Hit(os.fsdecode(path), number, content, rank)
    raise sqlite3.DatabaseError("The index is damaged.")


def _memory_files(folder: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The days in order and then `MEMORY.md`, so that a higher id is a later line."""

    def entries(parent: str | Path) -> list[os.DirEntry[str]]:
        with os.scandir(parent) as found:
            return sorted(found, key=lambda each: each.name)

    def is_inside(entry: os.DirEntry[str]) -> bool:
        if not entry.is_symlink():
            return True
        target = Path(os.path.realpath(entry))
        return target.is_relative_to(folder) and target.exists()

    top = entries(folder)
    for days in top:
        if days.name.lower() == "memory" and is_inside(days) and days.is_dir():
            for day in entries(days.path):
                # Editors and macOS leave hidden files beside the real ones.
                is_page = day.name.lower().endswith(".md") and not day.name.startswith(".")
                if is_page and is_inside(day) and day.is_file():
                    yield f"{days.name}/{day.name}", day
    for each in top:
        if each.name.lower() == "memory.md" and is_inside(each) and each.is_file():
            yield each.name, each


def _refresh(db: sqlite3.Connection, folder: Path) -> list[str]:
    known = {path: (stamp, digest) for path, stamp, digest in db.execute("SELECT * FROM files")}
    now, left_out = time.time_ns(), []
    for name, entry in _memory_files(folder):
        with suppress(FileNotFoundError):  # removed since it was listed
            path, stat = os.fsencode(name), entry.stat()
            stamp = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            before = known.get(path, (None, None))
            if stamp != before[0]:
                try:
                    text = read_text(Path(entry))
                except (InputError, PermissionError) as error:
                    left_out.append(str(error))
                    continue  # its old lines go, as a removed file's do
                # A second edit within one tick of the clock would leave the stamp as it is.
                settled = abs(now - stat.st_ctime_ns) > _CLOCK_NS
                after = (stamp if settled else None, hashlib.sha256(text.encode()).digest())
                if after[1] != before[1]:
                    _replace_lines(db, path, text)
                if after != before:
                    db.execute("REPLACE INTO files VALUES (?, ?, ?)", [path, *after])
            known.pop(path, None)
    for path in known:
        _replace_lines(db, path, "")
        db.execute("DELETE FROM files WHERE path = ?", [path])
    return left_out


def _replace_lines(db: sqlite3.Connection, path: bytes, text: str) -> None:
    """Lines that are where they were stay, so that appending to a long file is cheap."""
    rows = db.execute("SELECT id, number, content FROM lines WHERE path = ?", [path])
    old = {(number, content): id for id, number, content in rows}
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    new = [line for line in lines if line[1] and old.pop(line, None) is None]
    for table in ("lines", "words"):
        db.executemany(f"DELETE FROM {table} WHERE rowid = ?", [[id] for id in old.values()])
    [last] = db.execute("SELECT coalesce(max(id), 0) FROM lines").fetchone()
    added = [(id, path, *line) for id, line in enumerate(new, last + 1)]
    db.executemany("INSERT INTO lines VALUES (?, ?, ?, ?)", added)
    db.executemany(
        "INSERT INTO words (rowid, terms) VALUES (?, ?)",
        ((id, terms.indexed(content)) for id, _, _, content in added),
    )


def _best(db: sqlite3.Connection, sought: list[str], limit: int) -> list[tuple[int, float]]:
    """Ranks each line with a rare term, and the latest of those that have only common ones."""
    rare, common = _by_rarity(db, sought)
    ranks: dict[int, float] = {}

    def rank(expression: str) -> None:
        for id, score in db.execute(
            "SELECT * FROM (SELECT rowid AS id, bm25(words) AS score FROM words WHERE words MATCH ?"
            " ORDER BY rowid DESC LIMIT ?) ORDER BY score, id DESC LIMIT ?",
            [expression, RANKED_LINES, limit],
        ):
            # An expression scores only its own terms, so the best score is the fullest.
            ranks[id] = min(score, ranks.get(id, 0))

    if rare:
        rank(" OR ".join(rare))
    if rare and common:
        rank(f"({' OR '.join(rare)}) AND ({' OR '.join(common)})")
    if common:
        rank(" AND ".join(common))
    if len(common) > 1 and len(ranks) < limit:
        rank(" OR ".join(common))
    return sorted(ranks.items(), key=lambda each: (each[1], -each[0]))[:limit]


def _by_rarity(db: sqlite3.Connection, sought: list[str]) -> tuple[list[str], list[str]]:
    """As many of the rarest as fit in `RANKED_LINES` together, and the next few."""
    counted = []
    for term in (f'"{each}"' for each in sought):
        count, reach = db.execute(
            "SELECT count(*), max(id) FROM"
            " (SELECT rowid AS id FROM words WHERE words MATCH ? ORDER BY rowid LIMIT ?)",
            [term, RANKED_LINES + 1],
        ).fetchone()
        if count:
            # Of two that were not counted to the end, the rarer took longer to get that far.
            counted.append((count, -reach, term))
    rare: list[str] = []
    common: list[str] = []
    total = 0
    for count, _, term in sorted(counted):
        total += count
        (rare if total <= RANKED_LINES else common).append(term)
    return rare, common[:_COMMON_TERMS]
