"""A knowledge base and a memory store that need no service."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from perdure.actors import validation
from perdure.actors.errors import InputError
from perdure.actors.text import storable
from perdure.knowledge import passages
from perdure.knowledge.contracts import (
    MOST_RESULTS,
    Document,
    Knowledge,
    KnowledgeError,
    MemoryEntry,
    MemoryStore,
    RetrieveConfig,
)
from perdure.knowledge.embeddings import Embedder, LocalEmbedder
from perdure.knowledge.passages import Section
from perdure.knowledge.vectors import Passage, Source, VectorFile

_MODULES = ("apsw", "sqlite_vec", "semantic_text_splitter", "pypdf")
_FILES, _TEXTS = "file:", "text:"
_SCOPE = "knowledge"
_PASSAGE_TOKENS, _OVERLAP_TOKENS = 160, 20  # with headings, within what the default model reads


class LocalKnowledge(Knowledge):
    """Text, Markdown and PDF in a SQLite file, found by the similarity of their embeddings.

    Args:
        embedder: By default a `LocalEmbedder`.
        passage_tokens: The largest passage, by an estimate of its tokens.
        overlap_tokens: How much of a passage the next one may repeat.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = ".perdure/knowledge.db",
        *,
        embedder: Embedder | None = None,
        passage_tokens: int = _PASSAGE_TOKENS,
        overlap_tokens: int = _OVERLAP_TOKENS,
    ) -> None:
        _require("LocalKnowledge", embedder)
        self._tokens = validation.whole(passage_tokens, "passage_tokens", 32, 1600)
        self._overlap = validation.whole(overlap_tokens, "overlap_tokens", 0, passage_tokens - 1)
        self._file = VectorFile(path, embedder or LocalEmbedder())

    def ingest(self, path: str | os.PathLike[str]) -> int:
        """Read a file, or those under a folder. Returns how many were new, changed or gone.

        A file that cannot be read keeps what it had. The error comes once the others are in.
        """
        root = Path(path).expanduser().resolve()
        if not root.exists():
            raise InputError(f"There is no file or folder {root}.")
        if not root.is_dir():
            return int(self._put(self._key(root), root.name, passages.read(root), {}))
        changed, problems = self._remove_under(root, only_missing=True), []
        files = list(_files_under(root))
        for file in files:
            name = file.relative_to(root)
            try:
                changed += self._put(self._key(file), name.as_posix(), passages.read(file), {})
            except InputError as error:
                problems.append(f"In {file.parent}: {error}")
        if problems:
            summary = f"{len(problems)} of {len(files)} files were not read."
            raise InputError("\n".join([summary, *problems[:20]]))
        if not (files or changed):
            raise InputError(f"{root} has no file that ends in {', '.join(passages.SUFFIXES)}.")
        return changed

    def add(
        self,
        text: str,
        *,
        source: str,
        markdown: bool = False,
        metadata: Mapping[str, Any] | None = None,
    ) -> bool:
        """Store text in place of what that source had. False if it is unchanged."""
        if not (isinstance(text, str) and isinstance(source, str) and source.strip()):
            raise InputError("Give the text as a string, and a source that is not blank.")
        try:
            metadata = json.loads(json.dumps(dict(metadata or {})))
        except (TypeError, ValueError) as error:
            raise InputError(f"metadata must be a mapping that JSON can hold: {error}") from None
        sections = passages.sections(text, markdown=markdown)
        return self._put(_TEXTS + storable(source), source, sections, metadata or {})

    def remove(self, source: str | os.PathLike[str]) -> int:
        """Drop a source that was added, or a file or folder that was ingested. Returns how many."""
        added = isinstance(source, str) and self._file.delete(_SCOPE, [_TEXTS + storable(source)])
        if added or not os.fspath(source):  # an empty path would mean the working directory
            return int(added)
        return self._remove_under(Path(source).expanduser().resolve(), only_missing=False)

    def search(self, query: str, config: RetrieveConfig) -> list[Document]:
        # A wrong path, or another node of a cluster, must not pass for a lack of matches.
        if not self._file.path.exists():
            raise KnowledgeError(
                f"{self._file.path} is not on this machine. Check the path, or ingest first."
            )
        return self._file.nearest(_SCOPE, query, config.limit)

    def _put(
        self, key: str, name: str, sections: list[Section], metadata: Mapping[str, Any]
    ) -> bool:
        content = json.dumps([name, sections, metadata, self._tokens, self._overlap])
        digest = hashlib.sha256(content.encode()).hexdigest()
        if self._file.digest(_SCOPE, key) == digest:
            return False
        parts = passages.cut(sections, self._tokens, self._overlap)
        stored = [_passage(storable(name), each, metadata) for each in parts]
        self._file.put(_SCOPE, [Source(key, stored, digest)])
        return True

    def _key(self, file: Path) -> str:
        """Relative to the database, so that a project can move. As JSON, since any name fits."""
        return _FILES + json.dumps(os.path.relpath(file, self._file.path.parent))

    def _remove_under(self, root: Path, *, only_missing: bool) -> int:
        def goes(key: str) -> bool:
            relative = json.loads(key.removeprefix(_FILES))
            file = Path(os.path.normpath(self._file.path.parent / relative))
            return file.is_relative_to(root) and not (only_missing and file.exists())

        keys = [key for key in self._file.stored(_SCOPE) if key.startswith(_FILES)]
        return self._file.delete(_SCOPE, list(filter(goes, keys)))


class LocalMemory(MemoryStore):
    """Memories in a SQLite file, word for word, found by the similarity of their embeddings.

    Args:
        embedder: By default a `LocalEmbedder`.
        score_threshold: The least similarity of a memory that is recalled.
    """

    idempotent = True

    def __init__(
        self,
        path: str | os.PathLike[str] = ".perdure/memory.db",
        *,
        embedder: Embedder | None = None,
        score_threshold: float = 0.25,
    ) -> None:
        _require("LocalMemory", embedder)
        self._threshold = validation.number(score_threshold, "score_threshold", 0, 1)
        self._file = VectorFile(path, embedder or LocalEmbedder())

    def record(self, user: str, entries: Sequence[MemoryEntry]) -> None:
        sources = []
        for entry in entries:
            whole = passages.sections(entry.text, markdown=False)
            parts = passages.cut(whole, _PASSAGE_TOKENS, _OVERLAP_TOKENS)
            sources.append(Source(entry.key, [_passage(entry.role, each, {}) for each in parts]))
        self._file.put(_scope_of(user), sources)

    def recall(self, user: str, query: str, limit: int = 5) -> list[Document]:
        validation.whole(limit, "limit", 1, MOST_RESULTS)
        found = self._file.nearest(_scope_of(user), storable(query), limit) if query.strip() else []
        return [each for each in found if each.score >= self._threshold]

    def forget(self, user: str) -> None:
        """Delete all of a user's memories. Deleting a session deletes none."""
        self._file.delete(_scope_of(user), self._file.stored(_scope_of(user)))


def _require(what: str, embedder: Embedder | None) -> None:
    # Both at once, or installing one would only lead to the next message.
    validation.require(what, "knowledge" if embedder else "knowledge,onnx", *_MODULES)


def _scope_of(user: str) -> str:
    return f"user:{validation.text(user, 'user')}"


def _passage(name: str, part: Section, metadata: Mapping[str, Any]) -> Passage:
    if part.page:
        return Passage(part.text, f"{name}, page {part.page}", {**metadata, "page": part.page})
    if part.heading:  # which often says what the text under it is about
        text = f"{part.heading}\n\n{part.text}"
        return Passage(text, f"{name}, {part.heading}", {**metadata, "heading": part.heading})
    return Passage(part.text, name, metadata)


def _files_under(root: Path) -> Iterator[Path]:
    for file in sorted(root.rglob("*")):
        hidden = any(part.startswith(".") for part in file.relative_to(root).parts)
        if file.suffix.lower() in passages.SUFFIXES and not hidden and file.is_file():
            yield file
