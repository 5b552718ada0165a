"""Passages and their vectors in a SQLite file, which processes on one machine can share."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from perdure.actors.errors import ConfigurationError
from perdure.actors.text import describe_error
from perdure.knowledge.contracts import Document, KnowledgeError
from perdure.knowledge.embeddings import Embedder

if TYPE_CHECKING:
    from apsw import Connection

BUSY_SECONDS = 60

_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS perdure_embedder (name TEXT NOT NULL, dimensions INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS perdure_sources (
    scope TEXT, key TEXT, digest TEXT NOT NULL, PRIMARY KEY (scope, key)
);
CREATE TABLE IF NOT EXISTS perdure_passages (
    scope TEXT NOT NULL, key TEXT NOT NULL, vector BLOB NOT NULL,
    text TEXT NOT NULL, source TEXT NOT NULL, metadata TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS perdure_passages_by_key ON perdure_passages (scope, key);
COMMIT;
"""
_NEAREST = """
SELECT rowid, vec_distance_cosine(vector, ?) AS distance FROM perdure_passages
WHERE scope = ? ORDER BY distance, rowid DESC
"""


class Passage(NamedTuple):
    text: str
    source: str
    metadata: Mapping[str, Any]


class Source(NamedTuple):
    """Passages that are replaced together."""

    key: str
    passages: Sequence[Passage]
    digest: str = ""


class VectorFile:
    """Each call opens the file, so this pickles and threads share nothing."""

    def __init__(self, path: str | os.PathLike[str], embedder: Embedder) -> None:
        if not isinstance(path, str | os.PathLike) or Path(path).is_dir():
            raise ConfigurationError(f"Give the path of a database file, not {path!r:.200}.")
        if not isinstance(embedder, Embedder):
            raise ConfigurationError(
                "An embedder is LocalEmbedder(...), OpenAIEmbedder(...) or an object with "
                f"`name` and `embed`, and not a {type(embedder).__name__}."
            )
        self.path = Path(path).expanduser().resolve()
        self._embedder = embedder

    def digest(self, scope: str, key: str) -> str | None:
        with self._open() as db:
            sql = "SELECT digest FROM perdure_sources WHERE scope = ? AND key = ?"
            return next((digest for [digest] in db.execute(sql, (scope, key))), None)

    def stored(self, scope: str) -> list[str]:
        """The keys."""
        with self._open() as db:
            sql = "SELECT key FROM perdure_sources WHERE scope = ? ORDER BY key"
            return [key for [key] in db.execute(sql, (scope,))]

    def put(self, scope: str, sources: Sequence[Source]) -> None:
        """A search sees the old passages or the new ones, also after a crash."""
        vectors = self._embed([each.text for source in sources for each in source.passages])
        remaining = iter(vectors)
        with self._writing() as db:
            if vectors and not self._check_embedder(db, vectors[0]):
                row = (self._embedder.name, len(vectors[0]) // 4)
                db.execute("INSERT INTO perdure_embedder VALUES (?, ?)", row)
            for key, passages, digest in sources:
                _delete(db, scope, key)
                db.execute("INSERT INTO perdure_sources VALUES (?, ?, ?)", (scope, key, digest))
                db.executemany(
                    "INSERT INTO perdure_passages VALUES (?, ?, ?, ?, ?, ?)",
                    [
                        (scope, key, next(remaining), text, source, json.dumps(metadata))
                        for text, source, metadata in passages
                    ],
                )

    def delete(self, scope: str, keys: Iterable[str]) -> int:
        with self._writing() as db:
            return sum(_delete(db, scope, key) for key in keys)

    def nearest(self, scope: str, query: str, limit: int) -> list[Document]:
        """By exact cosine similarity. Of equal texts, the latest counts."""
        [vector] = self._embed([query])
        found: dict[str, Document] = {}
        with self._open() as db, db:
            self._check_embedder(db, vector)
            for id, distance in db.execute(_NEAREST, (vector, scope)):
                sql = "SELECT text, source, metadata FROM perdure_passages WHERE rowid = ?"
                [(text, source, metadata)] = db.execute(sql, (id,))
                score = min(max(1 - distance, 0.0), 1.0)
                found.setdefault(text, Document(text, score, source, json.loads(metadata)))
                if len(found) == limit:
                    break
        return list(found.values())

    def _embed(self, texts: Sequence[str]) -> list[bytes]:
        from sqlite_vec import serialize_float32

        vectors: list[bytes] = []
        for at in range(0, len(texts), 1000):  # as lists of floats they are eight times as large
            for vector in self._embedder.embed(texts[at : at + 1000]):
                if not 0 < math.hypot(*vector) < math.inf:
                    raise KnowledgeError(f"{self._embedder.name} gave a zero or invalid vector.")
                vectors.append(serialize_float32(vector))
        if len(vectors) != len(texts) or len(set(map(len, vectors))) > 1:
            raise KnowledgeError(f"{self._embedder.name} must give each text a vector of one size.")
        return vectors

    def _check_embedder(self, db: "Connection", vector: bytes) -> bool:
        """False if the file has none yet."""
        ours = (self._embedder.name, len(vector) // 4)
        theirs = db.execute("SELECT name, dimensions FROM perdure_embedder").fetchall()
        if theirs and theirs[0] != ours:
            raise KnowledgeError(
                f"{self.path} was embedded with {theirs[0][0]} ({theirs[0][1]} dimensions), not "
                f"{ours[0]} ({ours[1]}). Use that embedder, or another file."
            )
        return bool(theirs)

    @contextmanager
    def _writing(self) -> Iterator["Connection"]:
        with self._open() as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            db.execute("COMMIT")  # otherwise closing rolls back

    @contextmanager
    def _open(self) -> Iterator["Connection"]:
        # Many builds of Python have a sqlite3 module that cannot load extensions.
        import apsw
        import sqlite_vec

        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(apsw.Connection(str(self.path))) as db:
                db.set_busy_timeout(BUSY_SECONDS * 1000)
                db.enable_load_extension(True)
                db.load_extension(sqlite_vec.loadable_path())
                if not db.table_exists("main", "perdure_passages"):
                    db.execute(_SCHEMA)
                yield db
        except (apsw.Error, OSError) as error:
            raise KnowledgeError(f"{self.path} cannot be used: {describe_error(error)}") from None


def _delete(db: "Connection", scope: str, key: str) -> int:
    db.execute("DELETE FROM perdure_passages WHERE scope = ? AND key = ?", (scope, key))
    db.execute("DELETE FROM perdure_sources WHERE scope = ? AND key = ?", (scope, key))
    return db.changes()
