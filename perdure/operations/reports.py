"""What operations tell their callers. After a dry run, a report says what would have been done."""

from collections.abc import Callable
from typing import Self

from perdure.eventstore.events import Data
from perdure.eventstore.store import SessionKey

Progress = Callable[[int, int | None], object]
"""Is given how much is done, and how much there is in all if that is known."""


class Problem(Data):
    """Something that was skipped, while the rest went on."""

    agent: str | None = None
    id: str | None = None
    """None if it is not known which session it was."""
    message: str

    @classmethod
    def _of(cls, key: SessionKey | None, cause: object) -> Self:
        agent, id = key or (None, None)
        return cls(agent=agent, id=id, message=str(cause))


class BackupReport(Data):
    sessions: int
    events: int
    encoded: bool
    """Whether reading the file takes the store's keys or codec."""
    problems: tuple[Problem, ...]


class RestoreReport(Data):
    added: int
    replaced: int
    identical: int
    ahead: int
    """Sessions left alone because the store has all of the file's events, and later ones."""
    open_turns: tuple[SessionKey, ...]
    """Those of the added and replaced sessions that have one."""
    problems: tuple[Problem, ...]


class DeleteReport(Data):
    deleted: tuple[SessionKey, ...]
    events: int
    kept_open: int
    """Sessions that are old enough, but have an open turn."""
    problems: tuple[Problem, ...]


class RekeyReport(Data):
    rewritten: int
    unchanged: int
    problems: tuple[Problem, ...]
    """While there is one, the old key is still needed."""


class SinkReport(Data):
    events: int
    forgotten: int
    problems: tuple[Problem, ...]


class Count(Data):
    agent: str
    status: str
    sessions: int
    events: int


class SessionSize(Data):
    agent: str
    id: str
    events: int


class Growth(Data):
    """What the last `days` added to the sessions that are still stored."""

    days: int
    sessions: int
    """Those that began in that time."""
    events: int


class Stats(Data):
    store: str
    """Its name, which holds no password."""
    size: int | None
    """In bytes, if the store can tell."""
    sessions: int
    events: int
    counts: tuple[Count, ...]
    largest: tuple[SessionSize, ...]
    growth: tuple[Growth, ...]
    problems: tuple[Problem, ...]
