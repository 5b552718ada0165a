"""The Docker SDK, which blocks, as an event loop can use it."""

import asyncio
import contextlib
import socket
import ssl
import struct
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from perdure.sandbox.box import SandboxError

if TYPE_CHECKING:
    from docker import APIClient

T = TypeVar("T")

STDERR = 2
EXIT_SECONDS = 5
POLL_SECONDS = 0.02

_HEADER = struct.Struct(">BxxxL")  # a frame's stream and size


class RefusedError(SandboxError):
    """The engine has answered with an error."""

    status: int | None = None


class Engine:
    """One call's connection."""

    def __init__(self, base_url: str | None) -> None:
        self._base_url = base_url
        self._api: APIClient | None = None
        self._closed = False
        self._undo = contextlib.ExitStack()
        # Not the loop's pool, which file tools can fill while they wait for this.
        self._thread = ThreadPoolExecutor(1, "perdure-docker")

    async def ask(self, what: str, request: Callable[["APIClient"], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._ask, what, request))

    def _ask(self, what: str, request: Callable[["APIClient"], T]) -> T:
        import docker
        from urllib3.exceptions import HTTPError

        try:
            if self._api is None:
                url = self._base_url
                self._api = docker.APIClient(url) if url else docker.from_env().api
                self._undo.callback(self._api.close)
                # A Unix socket has no proxy, and looking for one slows every request.
                self._api.trust_env = not self._api.base_url.startswith("http+docker://")
            if self._api.base_url.startswith("http+docker://ssh"):
                raise SandboxError("ssh:// is not supported. Forward Docker's socket with ssh -L.")
            return request(self._api)
        except docker.errors.APIError as error:
            refusal = RefusedError(f"Docker could not {what}: {error.explanation!s:.1000}")
            refusal.status = error.status_code
            raise refusal from None
        except (docker.errors.DockerException, OSError, HTTPError) as error:
            raise SandboxError(
                f"Docker could not be asked to {what}: {error!s:.500}. Check that its engine runs, "
                "that this user may use it, and that base_url or DOCKER_HOST names it."
            ) from None

    async def pull(self, image: str) -> None:
        def pull(api: "APIClient") -> None:
            # A pull that fails midway has the status 200, and says so only in its stream.
            for line in api.pull(image, stream=True, decode=True):
                if problem := line.get("errorDetail", {}).get("message") or line.get("error"):
                    raise RefusedError(f"Docker could not pull {image}: {problem:.1000}")
                if self._closed:
                    return

        try:
            await self.ask(f"pull {image}", pull)
        except RefusedError as error:
            advice = "Check the image's name, and run 'docker login' if it is private."
            raise SandboxError(f"{error}. {advice}") from None

    async def run(self, container: str, line: list[str], environment: Mapping[str, str]) -> "Exec":
        def run(api: "APIClient") -> Exec:
            made = api.exec_create(
                container, line, stdin=True, environment=dict(environment), workdir="/"
            )
            started = Exec(self, made["Id"], api.exec_start(made["Id"], socket=True))
            self._undo.callback(started.close)  # its caller may have been cancelled
            return started

        return await self.ask("run a command", run)

    def close(self) -> None:
        """It does not wait, so an interrupt is not held up by a pull."""
        if not self._closed:
            self._closed = True
            self._thread.submit(self._undo.close)
            self._thread.shutdown(wait=False)


class Exec:
    """A process in a container, and the connection that carries its input and output."""

    def __init__(self, engine: Engine, id: str, raw: Any) -> None:
        self._engine, self._id = engine, id
        # The SDK gives the socket itself with TLS, and otherwise a file that only reads.
        self._socket: socket.socket = getattr(raw, "_sock", raw)
        self._socket.setblocking(False)
        self._response = raw._response
        self._unread = bytearray()

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        with contextlib.suppress(OSError):  # it has ended, and its exit code says how
            while rest:
                rest = rest[await self._once_ready(self._socket.send, rest[: 2**16], True) :]

    async def frames(self) -> AsyncIterator[tuple[int, bytes]]:
        unread = self._unread
        while True:
            while len(unread) >= _HEADER.size:
                stream, size = _HEADER.unpack_from(unread)
                if len(unread) < (end := _HEADER.size + size):
                    break
                data = bytes(unread[_HEADER.size : end])
                del unread[:end]
                yield stream, data
            try:
                data = await self._once_ready(self._socket.recv, 2**16, False)
            except OSError:  # a reset is also how it ends with input unread
                return
            if not data:
                return
            unread += data

    async def code(self) -> int:
        for _ in range(int(EXIT_SECONDS / POLL_SECONDS)):
            found = await self._engine.ask(
                "tell how a command ended", lambda api: api.exec_inspect(self._id)
            )
            if not found["Running"] and found["ExitCode"] is not None:
                return int(found["ExitCode"])
            await asyncio.sleep(POLL_SECONDS)
        raise SandboxError("The connection to Docker broke while a command ran. Check its effects.")

    def close(self) -> None:
        self._response.close()
        self._socket.close()

    async def _once_ready(self, act: Callable[[Any], T], argument: object, writing: bool) -> T:
        """The loop's own socket methods refuse one that already speaks TLS."""
        loop, number = asyncio.get_running_loop(), self._socket.fileno()
        await asyncio.sleep(0)  # endless output must not starve the loop
        while True:
            with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                return act(argument)
            ready = asyncio.Event()
            (loop.add_writer if writing else loop.add_reader)(number, ready.set)
            try:
                await ready.wait()
            finally:
                (loop.remove_writer if writing else loop.remove_reader)(number)
