"""File locks. The kernel drops them when their process dies, so there is no lease to wait out."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from perdure.eventstore import forks
from perdure.eventstore.threads import in_daemon_thread


class FileLock:
    """One open lock file. Two of these exclude each other, within a process too."""

    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
        forks.hide(self._fd)

    def try_lock(self, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(self._fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def lock(self, *, shared: bool = False) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)

    def close(self) -> None:
        # Closing alone would leave the lock with a child that is between fork and exec.
        fcntl.flock(self._fd, fcntl.LOCK_UN)
        os.close(self._fd)


@asynccontextmanager
async def exclusive(path: Path, timeout: float | None) -> AsyncIterator[None]:
    """Hold a lock file, queueing in the kernel for at most `timeout` seconds."""
    lock = FileLock(path)
    if not lock.try_lock():
        queued = in_daemon_thread(lock.lock)
        try:
            await asyncio.wait_for(asyncio.wrap_future(queued), timeout)
        except BaseException as error:
            # The thread cannot be called back, so give the lock up once it arrives.
            queued.add_done_callback(lambda _: lock.close())
            if timeout and isinstance(error, TimeoutError):
                raise TimeoutError(f"another process has held {path} for {timeout:g} s") from None
            raise
    try:
        yield
    finally:
        lock.close()
