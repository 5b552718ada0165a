"""Running a command whose processes all end with it."""

import asyncio
import codecs
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from perdure.actors.agent import subprocesses
from perdure.eventstore.events import new_id

OUTPUT_CHARS = 10_000_000
PROGRESS_CHARS = 100_000  # each note is an event
TIMEOUT_SECONDS = 120
LONGEST_SECONDS = 3600


class Finished(NamedTuple):
    output: str
    code: int | None
    stopped: str = ""  # the limit that ended it

    def __str__(self) -> str:
        ending = f"It was stopped: {self.stopped}." if self.stopped else f"Exit code: {self.code}"
        return f"{ending}\n\n{self.output}".rstrip()


async def run(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    seconds: float,
    progress: Callable[[str], None],
    contained: Callable[[int], Awaitable[str]] | None = None,
) -> Finished:
    """Cancelling this ends the command, and gives what it has written.

    Args:
        contained: For a command whose end takes all of its processes along. It is given the process
            id, and returns once the command is past a limit, with the words for that.
    """
    tag, mark = (None, {}) if contained else subprocesses.mark_within(new_id())
    output = asyncio.StreamReader()
    # With asyncio's own pipe, waiting for the command would wait for what it left behind too.
    reading, writing = os.pipe()
    with open(reading, "rb") as source, open(writing, "wb") as sink:  # noqa: PTH123
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=folder,
            env={**environment, **mark},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            start_new_session=True,
        )
        sink.close()
        ended = asyncio.create_task(_end_the_rest(process, tag))
        pipe, watch = None, contained and asyncio.ensure_future(contained(process.pid))
        if watch:
            watch.add_done_callback(lambda done: None if done.cancelled() else _kill_group(process))
        try:
            pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(output), source
            )
            finished = await collect(
                _chunks(output), lambda: asyncio.shield(ended), seconds, progress
            )
            return finished._replace(stopped=watch.result()) if watch and watch.done() else finished
        finally:
            if watch:
                watch.cancel()
            if process.returncode is None:
                _kill_group(process)
            if pipe:
                pipe.close()
            await asyncio.shield(ended)


async def _chunks(output: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while data := await output.read(8192):
        yield data


async def collect(
    chunks: AsyncIterator[bytes],
    code: Callable[[], Awaitable[int]],
    seconds: float,
    progress: Callable[[str], None],
) -> Finished:
    """The caller ends a command that this gives as `stopped`."""
    decoder, parts, size = codecs.getincrementaldecoder("utf-8")("replace"), [], 0
    try:
        async with asyncio.timeout(seconds):
            async for data in chunks:
                parts.append(text := decoder.decode(data))
                if (size := size + len(text)) > OUTPUT_CHARS:
                    return Finished("".join(parts), None, f"it wrote {OUTPUT_CHARS:,} characters")
                if size <= PROGRESS_CHARS:
                    progress(text)
            return Finished("".join(parts) + decoder.decode(b"", True), await code())
    except TimeoutError:
        return Finished("".join(parts), None, f"it ran for {seconds:g} s")
    except asyncio.CancelledError:  # what it did so far is known, so nobody need reconcile it
        return Finished("".join(parts), None, "the turn was interrupted")


async def _end_the_rest(process: asyncio.subprocess.Process, tag: str | None) -> int:
    code = await process.wait()
    _kill_group(process)
    if tag:
        await asyncio.to_thread(subprocesses.kill_marked, tag)
    return code


def _kill_group(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
