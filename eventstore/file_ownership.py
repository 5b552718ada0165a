"""Ownership on one machine: lock files, which the kernel lets go of when their process dies."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from perdure.eventstore.locks import FileLock, exclusive

PROBE_SECONDS = 30


class FileOwnership:
    """`explained` turns an `OSError` into the store's own error, given the action that failed."""

    def __init__(
        self, folder: Path, explained: Callable[[str], AbstractContextManager[None]]
    ) -> None:
        self._folder = folder
        self._explained = explained
        self._held: FileLock | None = None

    @asynccontextmanager
    async def lock(self, timeout: float) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            with self._explained("lock"):
                await held.enter_async_context(exclusive(self._folder / "ownership", timeout))
            yield

    def hold(self, generation: int) -> None:
        self.release()
        with self._explained("lock"):
            self._held = FileLock(self._file(generation))
            self._held.lock(shared=True)

    def release(self) -> None:
        if self._held is not None:
            self._held.close()
            self._held = None

    async def is_held(self, generation: int) -> bool:
        with self._explained("lock"):
            if not self._file(generation).exists():
                return False
            # A probe holds the claim's lock for a moment, so a second would take it for an owner.
            async with exclusive(self._folder / "probe", PROBE_SECONDS):
                with closing(FileLock(self._file(generation))) as probe:
                    return not probe.try_lock()

    def forget(self, generation: int) -> None:
        self._file(generation).unlink(missing_ok=True)

    def _file(self, generation: int) -> Path:
        return self._folder / f"owner-{generation}"
