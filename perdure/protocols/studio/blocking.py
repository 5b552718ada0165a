"""A run in Studio, for scripts. It lives on its runtime's event loop."""

from collections.abc import Callable
from typing import Any, Self

from perdure.actors.errors import ConfigurationError
from perdure.blocking import Runtime
from perdure.protocols.studio.api import INPUT_SECONDS, NAME, PROJECT, URL, AsyncStudio
from perdure.protocols.studio.user import UserInput, from_terminal
from perdure.reading import SessionInfo


class Studio:
    """Shows a runtime's sessions as one run. It starts at once. `AsyncStudio` documents it."""

    def __init__(
        self,
        runtime: Runtime,
        url: str = URL,
        *,
        project: str = PROJECT,
        name: str = NAME,
        include: Callable[[SessionInfo], bool] | None = None,
        traces: bool = True,
        rebuild: bool = False,
    ) -> None:
        if not isinstance(runtime, Runtime):
            raise ConfigurationError("Studio takes a Runtime, and AsyncStudio an AsyncRuntime.")
        self._studio = AsyncStudio(
            runtime._runtime,
            url,
            project=project,
            name=name,
            include=include,
            traces=traces,
            rebuild=rebuild,
        )
        self.run_id: str = self._studio.run_id
        self._loop = runtime._loop
        self._loop.run(self._studio.start())

    def ask(
        self,
        name: str = "User",
        *,
        schema: dict[str, Any] | None = None,
        timeout: float | None = INPUT_SECONDS,
    ) -> UserInput:
        """What a person says in Studio. If it is down, or after `timeout`, at the terminal."""
        said = self._loop.run(self._studio._ask_studio(name, schema, timeout))
        return said or from_terminal(name, schema)  # in this thread, so that Ctrl-C ends it

    def close(self) -> None:
        """Send what is committed, for up to 5 s, and end the run. The rest waits in the log."""
        if self._studio._link is not None:  # or the runtime has closed it, and its loop is gone
            self._loop.run(self._studio.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
