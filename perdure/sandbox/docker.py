"""The back end that gives each sandbox a Docker container."""

import asyncio
import contextlib
import functools
import hashlib
import io
import math
import posixpath
import shlex
import tarfile
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from pydantic import ValidationError

from perdure.actors.agent.context import Context
from perdure.actors.agent.threads import see_through
from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import check_counts, require
from perdure.eventstore.events import new_id
from perdure.eventstore.store import EventStore, SessionKey
from perdure.harness import processes
from perdure.sandbox import docker_scripts as scripts
from perdure.sandbox.box import SCRIPT_SECONDS, Box, SandboxError
from perdure.sandbox.capability import Sandbox, SandboxOptions, own_key
from perdure.sandbox.docker_engine import STDERR, Engine, Exec, RefusedError
from perdure.sandbox.state import Marker

if TYPE_CHECKING:
    from docker import APIClient

START_SECONDS = 30  # of waiting for another process that creates or removes the container
RETRY_SECONDS = 0.05
END_SECONDS = 5
MARKER_BYTES = 2**20
STORE, KEY, SETTINGS = "perdure.store", "perdure.key", "perdure.settings"
NEEDS = "The container needs /bin/bash 4.4 or later, and GNU's coreutils, find, grep, gzip and tar."


class _Blueprint(NamedTuple):
    """What a container cannot change once it is made."""

    image: str
    network: bool
    memory_bytes: int
    max_processes: int
    idle_seconds: int

    def create(self, api: "APIClient", name: str, labels: dict[str, str]) -> None:
        limits = api.create_host_config(
            network_mode="bridge" if self.network else "none",
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            mem_limit=self.memory_bytes,
            memswap_limit=self.memory_bytes,  # with the swap, so there is none
            pids_limit=self.max_processes,
            init=False,  # the keeper is process 1, whatever the engine's default
        )
        api.create_container(
            self.image,
            [str(self.idle_seconds)],
            entrypoint=["/bin/bash", "-c", scripts.KEEPER, scripts.KEEPER_NAME],
            name=name,
            hostname="sandbox",
            user="0:0",
            labels=labels,
            host_config=limits,
            healthcheck={"test": ["NONE"]},  # an image's checks would count as use
            use_config_proxy=False,  # the host's proxies may come with passwords
        )


class DockerSandbox(Sandbox):
    """Commands run in a container, as a root without capabilities.

    Args:
        image: It is pulled if the engine lacks it.
        container: The name or id of one of yours, for every session, in place of an image. It
            keeps its own user, network and limits, and is never emptied, stopped or removed.
        base_url: The engine's address. By default, DOCKER_HOST or Docker's current context.
        workspace: Its path in the container.
        network: Gives commands Docker's default bridge, which reaches the host and beyond.
        env: Variables for commands, which get the image's and none of the host's.
        memory_bytes: Of the container.
        max_processes: Of the container, threads included.
        idle_seconds: A container that is unused for so long stops, and keeps its files.
    """

    def __init__(
        self,
        image: str | None = None,
        *,
        container: str | None = None,
        base_url: str | None = None,
        workspace: str = "/workspace",
        network: bool = False,
        env: Mapping[str, str] | None = None,
        memory_bytes: int = 2 * 2**30,
        max_processes: int = 512,
        idle_seconds: int = 600,
        **options: Unpack[SandboxOptions],
    ) -> None:
        super().__init__(**options)
        require("DockerSandbox", "docker", "docker")
        if (image is None) == (container is None) or not isinstance(image or container, str):
            raise ConfigurationError("Write DockerSandbox(image) or DockerSandbox(container=name).")
        check_counts(2**24, memory_bytes=memory_bytes)
        check_counts(16, max_processes=max_processes)
        check_counts(1, idle_seconds=idle_seconds)
        if not isinstance(network, bool):
            raise ConfigurationError("network is True or False.")
        self._root = posixpath.normpath(str(workspace))
        if not (self._root.startswith("/") and self._root.strip("/")):
            raise ConfigurationError("workspace is an absolute path below /, such as /workspace.")
        self._environment = dict(env or {})
        # The engine takes a name without a value for one to remove.
        if not all(isinstance(each, str) for pair in self._environment.items() for each in pair):
            raise ConfigurationError("env has texts for its names and values.")
        self._blueprint = _Blueprint(
            image or "", network, memory_bytes, max_processes, idle_seconds
        )
        self._container, self._base_url = container, base_url
        self._works = False

    async def instructions(self, context: Context) -> str:
        """Trying it here fails the turn. A tool's error would reach only the model."""
        if not self._works:
            with contextlib.closing(Engine(self._base_url)) as engine:
                await engine.ask("answer", lambda api: api.ping())
            self._works = True
        network = "" if self._blueprint.network or self._container else " It has no network."
        where = f"a sandbox, whose workspace is {self._root}"
        return f"Your commands and file tools work in {where}.{network}"

    def _box(self, store: EventStore, key: str) -> "_DockerBox":
        return _DockerBox(self, _digest(store.name), key)

    async def _tidy(self, store: EventStore) -> None:
        if self._container:
            return
        with contextlib.closing(Engine(self._base_url)) as engine:
            ours: dict[str, Any] = {"label": f"{STORE}={_digest(store.name)}"}
            listed = await engine.ask(
                "list containers", lambda api: api.containers(all=True, filters=ours)
            )
        for key in (each["Labels"].get(KEY, "") for each in listed):
            if key.startswith(own_key("")):
                async with contextlib.AsyncExitStack() as stack:
                    stack.push_async_callback((box := self._box(store, key)).close)
                    if session := await box.session():
                        log = await store.describe(session)
                        if not (log and own_key(log.id) == key):
                            await box.destroy()


class _DockerBox(Box):
    def __init__(self, sandbox: DockerSandbox, store: str, key: str) -> None:
        self.root, self.supplied = sandbox._root, sandbox._container is not None
        self._sandbox, self._engine = sandbox, Engine(sandbox._base_url)
        self._own_name = f"perdure-{store}-{key}"
        self._name = sandbox._container or self._own_name
        settings = _digest(repr((*sandbox._blueprint, scripts.KEEPER)))
        self._labels = {STORE: store, KEY: key, SETTINGS: settings}
        self._outdated = False

    async def start(self) -> None:
        deadline, failures = time.monotonic() + START_SECONDS, 0
        while True:
            try:
                await self._bring_up()
                stale = f"{self._own_name}/" if self.supplied else "all"
                ending = stale if self.alone else ""
                code, output, errors = await self._script(scripts.SWEEP, ending)
                if not code:
                    return
                if (failures := failures + 1) > 1:  # once, it may have stopped just then
                    said = (errors or output.decode(errors="replace")).strip()[:500]
                    raise SandboxError(f"{said or f'Bash ended with {code}'}. {NEEDS}")
            except RefusedError as error:
                # Another process is creating, stopping or removing it.
                if error.status not in (404, 409) or time.monotonic() > deadline:
                    advice = NEEDS if "/bin/bash" in str(error) else ""
                    raise SandboxError(f"{error}. {advice}".strip()) from None
            await asyncio.sleep(RETRY_SECONDS)

    async def _bring_up(self) -> None:
        ask, name, found = self._engine.ask, self._name, await self._inspect()
        if found is None and self.supplied:
            raise SandboxError(f"Docker has no container {name}. Create it, or give an image.")
        if found and not self.supplied:
            self._outdated = found["Config"]["Labels"].get(SETTINGS) != self._labels[SETTINGS]
            if found["State"]["Dead"] or (self._outdated and self.alone):
                await self._remove(found["Id"])
                found, self._outdated = None, False
        if found is None:
            await self._create()
        elif found["State"]["Paused"]:
            await ask(f"unpause {name}", lambda api: api.unpause(name))
        if not (found and found["State"]["Running"]):
            await ask(f"start {name}", lambda api: api.start(name))

    async def _inspect(self) -> dict[str, Any] | None:
        name = self._name
        try:
            found = await self._engine.ask(f"find {name}", lambda api: api.inspect_container(name))
        except RefusedError as error:
            if error.status == 404:
                return None
            raise
        if not self.supplied and (found["Config"]["Labels"] or {}).get(KEY) != self._labels[KEY]:
            raise SandboxError(f"The container {name} is not perdure's. Rename or remove it.")
        return dict(found)

    async def _create(self) -> None:
        blueprint = self._sandbox._blueprint
        create = functools.partial(blueprint.create, name=self._name, labels=self._labels)
        what = f"create a container of {blueprint.image}"
        try:
            await self._engine.ask(what, create)
        except RefusedError as error:
            if error.status != 404:
                raise
            await self._engine.pull(blueprint.image)
            await self._engine.ask(what, create)

    async def execute(
        self, command: str, seconds: float, progress: Callable[[str], None]
    ) -> processes.Finished:
        if self._outdated:
            raise SandboxError(
                f"The container {self._name} has other settings, and without a guard it may be in "
                f"use. Run 'docker rm -f {self._name}'."
            )
        root, mark = shlex.quote(self.root), self._new_mark()
        ending = "all" if self.alone and not self.supplied else mark
        arguments = [f"mkdir -p {root} && cd {root} || exit; {command}", ending]
        arguments.append(str(math.ceil(seconds) + END_SECONDS))
        running: list[Exec] = []

        async def chunks() -> AsyncIterator[bytes]:
            environment = self._sandbox._environment
            running.append(await self._run(scripts.EXECUTE, arguments, mark, environment))
            await running[0].send(b"\n")
            async for _, data in running[0].frames():
                yield data

        try:
            finished = await processes.collect(
                chunks(), lambda: running[0].code(), seconds, progress
            )
            if finished.stopped and running:
                await see_through(asyncio.create_task(self._end(running[0], ending)))
            return finished
        finally:
            for each in running:
                each.close()

    async def _end(self, running: Exec, ending: str) -> None:
        try:
            async with asyncio.timeout(END_SECONDS):
                await running.send(b"\n")
                async for _ in running.frames():
                    pass
        except TimeoutError:  # the command has got at the script that watches it
            await self._sweep(ending)

    async def _sweep(self, ending: str) -> None:
        with contextlib.suppress(SandboxError):  # the next start tries again
            await self._script(scripts.SWEEP, ending, seconds=END_SECONDS)

    async def pipe(self, script: str, data: bytes = b"") -> tuple[int, bytes, str]:
        mark = self._new_mark()
        try:
            return await self._script(scripts.PIPE, script, str(len(data)), data=data, mark=mark)
        except (SandboxError, asyncio.CancelledError):
            await see_through(asyncio.create_task(self._sweep(mark)))
            raise

    async def _script(
        self,
        script: str,
        *arguments: str,
        data: bytes = b"",
        mark: str = "",
        seconds: int = SCRIPT_SECONDS,
    ) -> tuple[int, bytes, str]:
        running = await self._run(script, list(arguments), mark, {})
        # Sent meanwhile, since a script may write before it has read everything.
        sending = asyncio.create_task(running.send(b"\n" + data))
        output, errors = bytearray(), bytearray()
        # A command can replace the programs that bound a script's output.
        most = 2 * max(self._sandbox._options.get("max_snapshot_bytes", 0), 2**28)
        try:
            async with asyncio.timeout(seconds):
                async for stream, part in running.frames():
                    (errors if stream == STDERR else output).extend(part)
                    if len(output) + len(errors) > most:
                        raise SandboxError(f"Work on the sandbox's files wrote {most:,} bytes.")
                return await running.code(), bytes(output), errors.decode(errors="replace")
        except TimeoutError:
            raise SandboxError(f"Work on the sandbox's files took {seconds} s.") from None
        finally:
            sending.cancel()
            await asyncio.wait([sending])
            running.close()

    async def _run(
        self, script: str, arguments: list[str], mark: str, environment: Mapping[str, str]
    ) -> Exec:
        line = ["/bin/bash", "-c", script, "perdure", *arguments]
        return await self._engine.run(self._name, line, {**environment, scripts.MARK: mark})

    def _new_mark(self) -> str:
        return f"{self._own_name}/{new_id()}"

    async def session(self) -> SessionKey | None:
        """Whose it is. Unlike `recall`, this leaves a stopped container stopped."""

        def read(api: "APIClient") -> bytes:
            chunks, _ = api.get_archive(self._name, f"{self.root}.state", MARKER_BYTES)
            data = b""
            for chunk in chunks:
                if len(data := data + chunk) > MARKER_BYTES:
                    break
            with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
                first = archive.next()
                file = first and first.isreg() and archive.extractfile(first)
                return file.read(MARKER_BYTES) if file else b""

        with contextlib.suppress(RefusedError, tarfile.TarError, ValidationError):
            marker = Marker.model_validate_json(await self._engine.ask("read a file", read))
            return SessionKey(*marker.session) if marker.session else None
        return None

    async def destroy(self) -> None:
        if found := await self._inspect():
            await self._remove(found["Id"])

    async def _remove(self, id: str) -> None:
        """By its id, since the name may be its successor's by now."""
        try:
            await self._engine.ask(
                f"remove {self._name}", lambda api: api.remove_container(id, v=True, force=True)
            )
        except RefusedError as error:
            if error.status not in (404, 409):  # another process has done it, or is at it
                raise

    async def close(self) -> None:
        self._engine.close()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
