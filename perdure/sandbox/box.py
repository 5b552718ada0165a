"""What a back end has to provide: somewhere to run commands."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable

from perdure.eventstore.errors import PerdureError
from perdure.harness.processes import Finished

SCRIPT_SECONDS = 240


class SandboxError(PerdureError):
    """A sandbox, or the place of its snapshots, cannot be used."""


class Box(ABC):
    """One sandbox, which has bash and GNU's coreutils, find, grep, gzip and tar.

    An object serves one tool call, and its methods raise `SandboxError`.
    """

    root: str
    """The workspace's path inside it."""
    supplied = False
    """The caller has made it. So it is never emptied or destroyed, and has no guard."""
    alone = False
    """No other call uses its key meanwhile, so what still runs there was left by a dead one."""

    @abstractmethod
    async def start(self) -> None:
        """Create or resume it, unless it runs. The workspace's folder need not exist."""

    @abstractmethod
    async def execute(
        self, command: str, seconds: float, progress: Callable[[str], None]
    ) -> Finished:
        """Run bash in the workspace. Cancelling this ends the command and returns its output."""

    @abstractmethod
    async def pipe(self, script: str, data: bytes = b"") -> tuple[int, bytes, str]:
        """Run bash in any folder, with `data` as its input. Gives the code, output and errors."""

    @abstractmethod
    async def destroy(self) -> None:
        """Remove it and its files. It may never have existed."""

    async def stop(self) -> None:
        """A turn that used it has ended."""
        return

    async def close(self) -> None:
        """The call is over."""
        return

    async def recall(self) -> bytes:
        """What `remember` was last given, or nothing if that or the workspace is gone."""
        root, note = shlex.quote(self.root), shlex.quote(f"{self.root}.state")
        script = f"if [ -d {root} -a -f {note} ]; then head -c 1000000 {note}; fi"
        return checked(await self.pipe(script))

    async def remember(self, data: bytes) -> None:
        """Keep it beside the workspace, where a clean-up does not reach, and make that folder."""
        root, note = shlex.quote(self.root), shlex.quote(f"{self.root}.state")
        checked(await self.pipe(f"mkdir -p {root} && cat > {note}~ && mv {note}~ {note}", data))


def checked(piped: tuple[int, bytes, str]) -> bytes:
    code, output, errors = piped
    if code:
        raise SandboxError(errors.strip()[:2000] or f"A script in the sandbox ended with {code}.")
    return output
