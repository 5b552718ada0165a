"""A sandbox's files. Each operation runs inside it, so no path or link can reach the host."""

import asyncio
import contextlib
import hashlib
import os
import posixpath
from collections.abc import Collection, Iterable
from shlex import quote

from perdure.actors.errors import InputError
from perdure.eventstore.events import new_id
from perdure.harness.documents import FILE_BYTES
from perdure.harness.files import Entry
from perdure.sandbox.box import Box, SandboxError, checked

LISTING_BYTES = 64 * 2**20

_REFUSED = 66  # the exit code of a script that finds the model's path wrong
# Without the delay, tar makes a folder read-only as soon as it meets a path outside it.
_UNPACK = "tar -xzp --no-same-owner --delay-directory-restore"


class Contents:
    def __init__(self, box: Box) -> None:
        self._box = box

    async def run(self, script: str, data: bytes = b"") -> bytes:
        start = f"set -o pipefail; export LC_ALL=C; cd {quote(self._box.root)} || exit"
        piped = await self._box.pipe(f"{start}\n{script}", data)
        if piped[0] == _REFUSED:
            raise InputError(piped[2].strip()[:2000])
        return checked(piped)

    async def listing(self, without: Collection[str]) -> tuple[list[bytes], str]:
        """The paths that a snapshot takes, and a text that changes whenever one of them does."""
        found = await self.bounded(
            # What its owner may not read would fail every snapshot.
            "find . ! -type l \\( ! -readable -o -type d ! -executable \\) "
            "-exec chmod u+rX {} \\; , -type d -printf '%m %P\\0' "
            "-o \\( -type f -o -type l \\) -printf '%m,%s,%i,%C@ %P\\0'",
            LISTING_BYTES,
            "The list of the sandbox's files",
        )
        skipped = {b"", *(os.fsencode(each) for each in without)}
        rows = sorted(row.partition(b" ")[::-2] for row in found.split(b"\0"))
        rows = [row for row in rows if row[0] not in skipped]
        return [path for path, _ in rows], hashlib.sha256(repr(rows).encode()).hexdigest()

    async def pack(self, paths: list[bytes], most_bytes: int) -> bytes:
        script = "tar -c --format=gnu --hard-dereference --no-recursion --null -T - | gzip -1n"
        listed = b"".join(b"./%s\0" % path for path in paths)
        return await self.bounded(script, most_bytes, "The snapshot", listed)

    async def restore(self, archive: bytes) -> None:
        await self.empty()
        await self.run(_UNPACK, archive)

    async def add(self, archive: bytes, *, replace: bool = True) -> None:
        """Raises `InputError` if something is in the way, having written the rest."""
        kept = "" if replace else "--skip-old-files"
        await self.run(f"{_UNPACK} {kept} || exit {_REFUSED}", archive)

    async def remove(self, paths: Iterable[str]) -> None:
        """A folder that has taken the place of one stays."""
        again = 'chmod u+rwx "${path%/*}"; rm -f "$path"'
        script = f'while IFS= read -rd "" path; do rm -f "$path" || {{ {again}; }}; done; true'
        await self.run(script, b"".join(os.fsencode(f"./{path}\0") for path in paths))

    async def empty(self) -> None:
        await self.run("chmod -R u+rwX . && find . -mindepth 1 -delete")

    async def bounded(self, script: str, most: int, what: str, data: bytes = b"") -> bytes:
        # 141 is how a command ends that `head` has cut off.
        output = await self.run(f"{script} | head -c {most + 1} || [ $? = 141 ]", data)
        if len(output) > most:
            raise SandboxError(f"{what} is larger than {most:,} bytes. Remove some files.")
        return output


class BoxFiles:
    """For the file tools, which run in a thread."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._loop = asyncio.get_running_loop()

    def read(self, path: str) -> bytes:
        check = f"[ -f {_quoted(path)} ] || {_refuse(f'{path} is not a file here.')}"
        return self._run(f"{check}; head -c {FILE_BYTES + 1} {_quoted(path)} || exit {_REFUSED}")

    def write(self, path: str, data: bytes) -> None:
        outside = f"{path} is outside the workspace, where no file lasts. Give a relative path."
        steps = [
            f"file=$(realpath -m {_quoted(path)})",
            f'{{ [ ! -d "$file" ] || {_refuse(f"{path} is a folder.")}; }}',
            f'{{ [[ $file = "$(pwd -P)"/* ]] || {_refuse(outside)}; }}',
            f'draft="${{file%/*}}/.draft-{new_id()}"',
            'mkdir -p "${file%/*}/" && cat > "$draft"',
            '{ [ ! -e "$file" ] || chmod --reference="$file" "$draft"; }',
            'mv "$draft" "$file"',
        ]
        failed = f'{{ [ -z "$draft" ] || rm -f "$draft"; exit {_REFUSED}; }}'
        self._run(f"draft=; {' && '.join(steps)} || {failed}", data)

    def entries(self, path: str, *, recursive: bool) -> list[Entry]:
        files = "-xtype f -printf '%s %p\\0'"
        folders = "" if recursive else f"-maxdepth 1 ! -samefile {_quoted(path)} -xtype d "
        folders += "" if recursive else "-printf '%y %p\\0' -o"
        return self._listed(path, f"find -H {_quoted(path)} {folders} {files}")

    def may_hold(self, path: str, text: str) -> list[Entry]:
        first = quote(text.replace("\0", "\n").partition("\n")[0])
        return self._listed(path, f"grep -rlIFZ -e {first} {_quoted(path)} | sed -z 's/^/0 /'")

    def locked(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()  # the whole call has the sandbox to itself

    def _listed(self, path: str, script: str) -> list[Entry]:
        check = f"[ -e {_quoted(path)} ] || {_refuse(f'There is no folder {path}.')}"
        found = self._run(f"{check}; {script} | head -c {LISTING_BYTES}; true")
        rows = (row.partition(" ") for row in found.decode(errors="replace").split("\0")[:-1])
        return sorted(
            (
                Entry(posixpath.normpath(name), int(n) if n.isdigit() else None)
                for n, _, name in rows
            ),
            key=lambda each: each.path,
        )

    def _run(self, script: str, data: bytes = b"") -> bytes:
        work = self._contents.run(script, data)
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _quoted(path: str) -> str:
    if "\0" in path or len(path) > 4096:
        raise InputError(f"{path!r:.200} is no path.")
    return quote(posixpath.join(".", path))  # so that it is never an option


def _refuse(text: str) -> str:
    return f"{{ printf %s {quote(text)} >&2; exit {_REFUSED}; }}"
