"""The back end that runs commands on this machine, inside bubblewrap."""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

import psutil
from pydantic import ValidationError

from perdure.actors.agent.context import Context
from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import check_counts
from perdure.eventstore.files import disk
from perdure.eventstore.store import EventStore, SessionKey
from perdure.harness import processes
from perdure.sandbox.box import SCRIPT_SECONDS, Box, SandboxError
from perdure.sandbox.bubblewrap import INSTALL, NOBODY, ROOT, Confinement
from perdure.sandbox.capability import Sandbox, SandboxOptions, own_key
from perdure.sandbox.contents import Contents
from perdure.sandbox.state import Marker

WATCH_SECONDS = 0.2


class LocalSandbox(Sandbox):
    """Commands see their workspace, the system's programs, and nothing else of the host.

    Args:
        network: Gives them the host's network, its loopback and metadata services included.
        env: Variables for commands, which get none of the host's.
        read_only_paths: More of the host's folders, such as a toolchain, at the same paths.
        memory_bytes: Of a command's processes together.
        max_processes: Of a command, threads included.
        max_file_bytes: Of one file.
        folder: Holds each sandbox's files. By default it is beside the store, or, if that is a
            server, in the user's cache.
        host_workspace: A folder of yours, as every session's. It is never emptied or removed.
    """

    def __init__(
        self,
        *,
        network: bool = False,
        env: Mapping[str, str] | None = None,
        read_only_paths: Iterable[str | os.PathLike[str]] = (),
        memory_bytes: int = 2 * 2**30,
        max_processes: int = 512,
        max_file_bytes: int = 2**30,
        folder: str | os.PathLike[str] | None = None,
        host_workspace: str | os.PathLike[str] | None = None,
        **options: Unpack[SandboxOptions],
    ) -> None:
        if host_workspace is not None:
            options.setdefault("snapshots", None)  # none would ever be restored
        super().__init__(**options)
        check_counts(2**24, memory_bytes=memory_bytes)
        check_counts(4, max_processes=max_processes, max_file_bytes=max_file_bytes)
        if not isinstance(network, bool) or isinstance(read_only_paths, str | os.PathLike):
            raise ConfigurationError("network is True or False, and read_only_paths a list.")
        for name, value in (env or {}).items():
            if not (isinstance(value, str) and re.fullmatch(r"[^=\0]+", name)) or "\0" in value:
                raise ConfigurationError(f"The variable {name!r:.60} needs a name and a text.")
        self._confinement = Confinement(
            network,
            memory_bytes,
            max_processes,
            max_file_bytes,
            dict(env or {}),
            list(map(_absolute, read_only_paths)),
        )
        self._folder = None if folder is None else _absolute(folder)
        self._host_workspace = None if host_workspace is None else _absolute(host_workspace)
        self._works = False

    async def instructions(self, context: Context) -> str:
        """Trying it here fails the turn. A tool's error would reach only the model."""
        if not self._works:
            with TemporaryDirectory() as folder:
                await (box := _LocalBox(self._confinement, Path(folder), None)).start()
                finished = await box.execute("true", SCRIPT_SECONDS, lambda _: None)
            if finished.code is None:
                raise asyncio.CancelledError
            if finished.code:
                raise SandboxError(f"{finished.output.strip()[:500]}. {INSTALL}")
            self._works = True
        network = "" if self._confinement.network else " It has no network."
        return (
            f"Your commands and file tools work in a sandbox, whose workspace is {ROOT}.{network}"
        )

    def _box(self, store: EventStore, key: str) -> "_LocalBox":
        return _LocalBox(self._confinement, self._home(store) / key, self._host_workspace)

    def _home(self, store: EventStore) -> Path:
        if store.annex and not self._folder:
            return store.annex / "sandboxes"
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "perdure")
        return (self._folder or cache) / hashlib.sha256(store.name.encode()).hexdigest()[:16]

    async def _tidy(self, store: EventStore) -> None:
        home = self._home(store)
        for place in await asyncio.to_thread(lambda: list(home.glob(own_key("*")))):
            box = self._box(store, place.name)
            with contextlib.suppress(ValidationError):
                if session := Marker.model_validate_json(await box.recall()).session:
                    log = await store.describe(SessionKey(*session))
                    if not (log and own_key(log.id) == place.name) and not box.supplied:
                        await box.destroy()


class _LocalBox(Box):
    root = ROOT

    def __init__(self, confinement: Confinement, place: Path, host_workspace: Path | None) -> None:
        self._confinement = confinement
        self._place = place
        self._files = host_workspace or place / "workspace"
        self.supplied = host_workspace is not None

    async def start(self) -> None:
        if self.supplied and not self._files.is_dir():
            raise SandboxError(f"The sandbox's host_workspace {self._files} does not exist.")
        if absent := [each for each in self._confinement.read_only if not each.exists()]:
            raise SandboxError(f"{absent[0]} is among read_only_paths, and is not here.")
        # No other user of the host gets at what commands leave, such as a setuid program.
        self._place.mkdir(0o700, parents=True, exist_ok=True)
        if not self._files.is_dir():
            (self._place / "state").unlink(missing_ok=True)
            self._files.mkdir(exist_ok=True)
        if not self.supplied:
            self._files.chmod(0o755)  # a command may have locked itself out
            if os.geteuid() == 0:
                os.chown(self._files, NOBODY, NOBODY)

    async def recall(self) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return (self._place / "state").read_bytes()
        return b""

    async def remember(self, data: bytes) -> None:
        await asyncio.to_thread(disk.replace, self._place / "state", data)

    async def execute(
        self, command: str, seconds: float, progress: Callable[[str], None]
    ) -> processes.Finished:
        line = self._confinement.command(self._files, command)
        return await processes.run(line, Path("/"), {}, seconds, progress, self._past_a_limit)

    async def _past_a_limit(self, pid: int) -> str:
        """The kernel bounds each process's memory. Without a cgroup, their sum takes watching."""
        most = self._confinement
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            sizes = await asyncio.to_thread(_sizes_below, pid, exact=False)
            if sum(sizes) > most.memory_bytes:
                sizes = await asyncio.to_thread(_sizes_below, pid, exact=True)
            if sum(sizes) > most.memory_bytes:
                return f"it used more than {most.memory_bytes:,} bytes of memory"
            if len(sizes) > most.processes + 1:
                return f"it started more than {most.processes:,} processes"

    async def pipe(self, script: str, data: bytes = b"") -> tuple[int, bytes, str]:
        pipe, line = (
            asyncio.subprocess.PIPE,
            self._confinement.command(self._files, script, own=True),
        )
        process = await asyncio.create_subprocess_exec(
            *line, env={}, cwd="/", stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        try:
            output, errors = await asyncio.wait_for(process.communicate(data), SCRIPT_SECONDS)
        except TimeoutError:
            raise SandboxError(f"Work on the sandbox's files took {SCRIPT_SECONDS} s.") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.communicate()
        return process.returncode or 0, output, errors.decode(errors="replace")

    async def destroy(self) -> None:
        if self._files.is_dir():
            await self.start()
            await Contents(self).empty()  # from inside, however commands left its permissions
        await asyncio.to_thread(shutil.rmtree, self._place, ignore_errors=True)


def _sizes_below(pid: int, *, exact: bool) -> list[int]:
    """`exact` is slower, and counts only once the pages that forked processes share."""
    sizes = []
    with contextlib.suppress(psutil.Error):
        for each in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                sizes.append(each.memory_info().rss)
                if exact:
                    sizes[-1] = each.memory_full_info().pss
    return sizes


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().absolute()
