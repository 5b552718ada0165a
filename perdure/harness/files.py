"""The file tools, on whatever holds the files."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from fnmatch import translate
from typing import Annotated, NamedTuple, Protocol

from pydantic import Field

from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.tools import tool
from perdure.actors.errors import InputError
from perdure.actors.text import excerpt, storable
from perdure.harness.documents import FILE_BYTES, as_lines, decoded
from perdure.harness.eviction import FOLDER as EVICTED

RESULT_CHARS = 60_000
MATCH_CHARS = 500

Count = Annotated[int, Field(ge=0)]
Pattern = Annotated[str, Field(max_length=1000)]


class Entry(NamedTuple):
    path: str
    size: int | None
    """None for a folder."""


class Files(Protocol):
    """Its methods block, and raise `InputError` for a path that is wrong or out of reach."""

    def read(self, path: str) -> bytes: ...

    def write(self, path: str, data: bytes) -> None: ...

    def entries(self, path: str, *, recursive: bool) -> Iterable[Entry]:
        """In order. With `recursive`, only files."""
        ...

    def may_hold(self, path: str, text: str) -> Iterable[Entry]:
        """The files at or below a path, in order. Those without this text may be left out."""
        ...

    def locked(self) -> AbstractContextManager[None]: ...


class OwnsFiles(Capability):
    """It has file tools and a shell, so a workspace beside it gives none."""


class FileTools(Capability):
    def __init__(self, files: Callable[[Context], Files]) -> None:
        self._files = files

    @tool(read_only=True, paths=["path"])
    def read_file(
        self, path: str, context: ToolContext, offset: Count = 0, limit: Count = 0
    ) -> str:
        """Read a text file.

        Args:
            path: Relative to the workspace.
            offset: The lines to skip.
            limit: The lines to read. 0 reads as many as fit.
        """
        if path.startswith(EVICTED):
            raise InputError("That is no file. Read it with read_tool_result.")
        lines = lines_of(as_lines(decoded(self._files(context).read(path), path)))
        if offset and offset >= len(lines):
            return f"The file has only {len(lines):,} lines."
        wanted = lines[offset : offset + limit if limit else None]
        return fitted(wanted, lambda count: f"Go on with offset={offset + count}.")

    @tool(idempotent=True, sequential=True, paths=["path"])
    def write_file(self, path: str, content: str, context: ToolContext) -> str:
        """Create a text file and its folders, or replace the file.

        Args:
            path: Relative to the workspace.
        """
        files = self._files(context)
        with files.locked():
            files.write(path, _encoded(content))
        return f"Wrote {path}."

    @tool(sequential=True, paths=["path"])
    def edit_file(
        self,
        path: str,
        old_string: Annotated[str, Field(min_length=1)],
        new_string: str,
        context: ToolContext,
        replace_all: bool = False,
    ) -> str:
        """Replace exact text in a file.

        Args:
            path: Relative to the workspace.
            old_string: It must occur once, unless `replace_all` is set.
        """
        files = self._files(context)
        with files.locked():
            text = decoded(files.read(path), path)
            # The model was shown LF, and the file keeps its own line ends.
            old = "(?:\r\n?|\n)".join(map(re.escape, as_lines(old_string).split("\n")))
            ending = first[0] if (first := re.search("\r\n?|\n", text)) else "\n"
            new, count = as_lines(new_string).replace("\n", ending), len(re.findall(old, text))
            if not count:
                raise InputError(
                    f"old_string is not in {path}. Read the file, and copy it exactly."
                )
            if count > 1 and not replace_all:
                raise InputError(f"old_string occurs {count} times. Give more, or set replace_all.")
            _check_size(count * (len(new) - len(old_string)))
            files.write(path, _encoded(re.sub(old, lambda _: new, text)))
        return f"Replaced {count} occurrence(s) in {path}."

    @tool(read_only=True, paths=["path"])
    def grep_files(
        self,
        pattern: Annotated[Pattern, Field(min_length=1)],
        context: ToolContext,
        path: str = ".",
        glob: Pattern = "",
    ) -> str:
        """Find the lines of text files that hold some text.

        Args:
            pattern: Exact text, and no regular expression.
            path: A file or a folder.
            glob: Only files that match, such as *.md.
        """
        files, wanted = self._files(context), glob if "/" in glob else f"**/{glob or '*'}"

        def matches() -> Iterator[str]:
            for name in _globbed(files.may_hold(path, pattern), path, wanted):
                with suppress(InputError):  # it is no text
                    text = as_lines(decoded(files.read(name), name))
                    for number, line in enumerate(lines_of(text) if pattern in text else (), 1):
                        if (at := line.find(pattern)) >= 0:
                            start = max(at - MATCH_CHARS // 2, 0)
                            yield f"{name}:{number}:{line[start : start + MATCH_CHARS]}"

        return fitted(matches(), lambda _: "Narrow the search.") or "No line matches."

    @tool(read_only=True, paths=["path"])
    def glob_files(self, pattern: Pattern, context: ToolContext, path: str = ".") -> str:
        """Find files by their paths.

        Args:
            pattern: Such as notes/*.md. ** stands for any number of folders.
            path: The folder to start from.
        """
        found = _globbed(self._files(context).entries(path, recursive=True), path, pattern)
        return fitted(found, lambda _: "Narrow the pattern.") or "No file matches."

    @tool(read_only=True, paths=["path"])
    def list_files(self, context: ToolContext, path: str = ".") -> str:
        """List a folder."""
        entries = self._files(context).entries(path, recursive=False)
        rows = (
            f"{name}/" if size is None else f"{name} ({size:,} bytes)" for name, size in entries
        )
        return fitted(rows, lambda _: "Use glob_files.") or "The folder is empty."


def lines_of(text: str) -> list[str]:
    """As editors count them, and `splitlines` does not."""
    return text.removesuffix("\n").split("\n") if text else []


def fitted(lines: Iterable[str], advice: Callable[[int], str]) -> str:
    """As many as a result holds. `advice` is given their number if there are more."""
    shown: list[str] = []
    room = RESULT_CHARS
    for line in lines:
        if (room := room - len(line) - 1) < 0 and shown:
            return "\n".join([*shown, f"[There is more. {advice(len(shown))}]"])
        shown.append(excerpt(line, RESULT_CHARS))
    return "\n".join(shown)


def _globbed(entries: Iterable[Entry], folder: str, pattern: str) -> Iterator[str]:
    wanted = [
        None if part == "**" else re.compile(translate(part)) for part in _parts(pattern) or ["*"]
    ]
    for entry in entries:
        parts = _parts(entry.path)
        if _matches(wanted, parts[min(len(_parts(folder)), len(parts) - 1) :]):
            yield entry.path


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


def _matches(wanted: list[re.Pattern[str] | None], parts: list[str]) -> bool:
    reached = {0}  # how many parts the pattern so far can stand for
    for each in wanted:
        if each is None and reached:
            reached = set(range(min(reached), len(parts) + 1))
        elif each:
            reached = {n + 1 for n in reached if n < len(parts) and each.match(parts[n])}
    return len(parts) in reached


def _encoded(text: str) -> bytes:
    if "\0" in text:  # reading would refuse the file
        raise InputError("A text file cannot hold the character NUL. Leave it out.")
    _check_size(len(data := storable(text).encode()))
    return data


def _check_size(size: int) -> None:
    if size > FILE_BYTES:
        raise InputError(f"A file holds {FILE_BYTES // 2**20} MiB at most. Split it.")
