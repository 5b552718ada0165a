"""Where a `LocalRuntime` is to crash."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from perdure.actors.errors import ConfigurationError


@dataclass
class Crash:
    """Every actor dies just `before` or `after` a runtime's `commit`, counting from 1."""

    when: Literal["before", "after"]
    commit: int
    events: tuple[str, ...] = field(default=(), init=False, repr=False, compare=False)
    """The types of that commit's events. Empty until the crash has happened."""

    def __post_init__(self) -> None:
        counts = isinstance(self.commit, int) and self.commit >= 1
        if self.when not in ("before", "after") or not counts:
            raise ConfigurationError(f"Write Crash('before', 1) or Crash('after', 2), not {self}.")


def every_crash() -> Iterator[Crash]:
    """Run a scenario once with each. The last lies beyond its commits, and does not happen."""
    for commit in itertools.count(1):
        for crash in (Crash("before", commit), Crash("after", commit)):
            yield crash
            if crash.events:
                continue
            if commit == 1:
                raise ConfigurationError(
                    "The first crash never happened, so nothing was tested. Pass each one to "
                    "LocalRuntime(..., crash=crash), and send that runtime a message. "
                    "Use a `for` loop: each crash depends on the run before, so they "
                    "cannot be listed."
                )
            return
