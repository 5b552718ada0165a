"""Commands on the host, for those who ask for that."""

import os
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.tools import tool
from perdure.actors.errors import InputError
from perdure.harness import processes
from perdure.harness.folders import Folder

_PASSED = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR")  # the rest may hold keys


class HostShell(Capability):
    def __init__(self, folder: Callable[[Context], Folder], approval: bool) -> None:
        self._folder = folder
        longest = processes.LONGEST_SECONDS + 60
        self.tools = [tool(self.execute, approval=approval, sequential=True, timeout=longest)]

    async def execute(
        self,
        command: str,
        context: ToolContext,
        working_directory: str = ".",
        timeout: Annotated[int, Field(ge=1, le=processes.LONGEST_SECONDS)] = (
            processes.TIMEOUT_SECONDS
        ),
    ) -> str:
        """Run a shell command. What it starts ends with it.

        Args:
            working_directory: Relative to the workspace.
            timeout: In seconds.
        """
        folder = self._folder(context)
        folder.home.mkdir(parents=True, exist_ok=True)
        if not (start := folder.resolve(working_directory)).is_dir():
            raise InputError(f"There is no folder {working_directory}.")
        environment = {name: os.environ[name] for name in _PASSED if name in os.environ}
        shell = ["/bin/sh", "-c", command]
        return str(await processes.run(shell, start, environment, timeout, context.progress))
