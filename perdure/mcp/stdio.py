"""A server that runs as a child process."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from signal import Signals
from typing import Any

from mcp import StdioServerParameters, stdio_client

from perdure.actors.agent import subprocesses
from perdure.eventstore.events import new_id
from perdure.mcp.logs import logger
from perdure.mcp.settings import Command, Settings

# The SDK would wait 2 s at each step, which is more than an agent has for closing.
EXIT_SECONDS = 0.6
PIPE_BYTES = 2**16
STDERR_CHARS = 1000


class Process:
    def __init__(self, settings: Settings, command: Command) -> None:
        self._settings = settings
        self._command = command
        self._tag, self._mark = subprocesses.mark_within(new_id())
        self._stderr: int | None = None
        self._unfinished = b""
        self._tail = ""

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        command, loop = self._command, asyncio.get_running_loop()
        parameters = StdioServerParameters(
            command=command.program,
            args=command.args,
            env=command.env | self._mark,
            cwd=command.cwd,
        )
        # Inherited, its stderr would reach the user's terminal with any key that it prints.
        self._stderr, writer = os.pipe()
        os.set_blocking(self._stderr, False)
        loop.add_reader(self._stderr, self._read)
        try:
            # Open to the end, or the reader would spin on a pipe that the server has closed.
            with os.fdopen(writer, "w") as errors:
                async with stdio_client(parameters, errors) as streams:
                    yield streams
        finally:
            self._read()
            loop.remove_reader(self._stderr)
            os.close(self._stderr)
            self._stderr = None

    def remark(self) -> str:
        """What may explain a failed start."""
        self._read()
        unfinished = self._settings.secrets.hide(self._unfinished.decode(errors="replace"))
        said = (self._tail + unfinished).strip()
        return f" Its stderr ends: {said[-STDERR_CHARS:]}" if said else ""

    async def end(self, talking: asyncio.Task[None]) -> None:
        """The SDK has closed its stdin. Whatever the server started goes with it."""
        try:
            await asyncio.wait([talking], timeout=EXIT_SECONDS)
            if not talking.done():
                await asyncio.to_thread(subprocesses.kill_marked, self._tag, Signals.SIGTERM)
                await asyncio.wait([talking], timeout=EXIT_SECONDS)
        finally:
            await asyncio.to_thread(subprocesses.kill_marked, self._tag)

    def _read(self) -> None:
        if self._stderr is None:
            return
        with contextlib.suppress(BlockingIOError):
            self._unfinished += os.read(self._stderr, PIPE_BYTES)
        # Whole lines, because half a secret would not be recognised.
        *lines, self._unfinished = self._unfinished.split(b"\n")
        self._unfinished = self._unfinished[:PIPE_BYTES]
        for line in lines:
            text = self._settings.secrets.hide(line.decode(errors="replace"))
            logger.info("%s: %s", self._settings.name, text)
            self._tail = f"{self._tail}{text}\n"[-STDERR_CHARS:]
