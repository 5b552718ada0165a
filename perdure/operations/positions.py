"""How far a sink has come, kept in the store's notes. They hold no session's id and no text."""

from collections.abc import Collection
from typing import NamedTuple

from perdure.eventstore.events import new_id
from perdure.eventstore.store import EventStore
from perdure.operations.sink import SinkError

NOTES_PER_PAGE = 100

_REBUILDING = "rebuilding"


class Position(NamedTuple):
    """The last event handled. Its time tells it from one that took its place after a restore."""

    seq: int = 0
    at: int = 0


class Positions:
    """Changes wait in memory for `save`. In a dry run they go no further."""

    def __init__(self, store: EventStore, name: str, dry_run: bool) -> None:
        self._store = store
        self._name = name
        self._dry_run = dry_run
        self._token = new_id()
        self._runner, self._stamp, self._logs = (
            f"sink/{name}/{part}" for part in ("runner", "stamp", "log/")
        )
        self._unsaved: dict[str, str | None] = {}

    async def take_over(self) -> int | None:
        """Returns the stamp to go on from, or None if a rebuild was cut short."""
        if not self._dry_run:
            await self._store.write_notes({self._runner: self._token})
        stamp = (await self._store.notes([self._stamp])).get(self._stamp, "0")
        return None if stamp == _REBUILDING else int(stamp)

    async def check_in_charge(self) -> None:
        if self._dry_run:
            return
        if await self._store.notes([self._runner]) != {self._runner: self._token}:
            raise SinkError(
                f"Another runner has taken over the sink {self._name!r}, so this one stops. "
                "Give each sink its own name, and run it once."
            )

    async def of(self, log_ids: Collection[str]) -> dict[str, Position]:
        notes = await self._store.notes([self._logs + id for id in log_ids])
        return {
            name.removeprefix(self._logs): Position(*map(int, value.split()))
            for name, value in notes.items()
        }

    async def log_ids(self, after: str) -> list[str]:
        """A page of the logs that have a position."""
        start = self._logs + after
        names = await self._store.note_names(self._logs, after=start, limit=NOTES_PER_PAGE)
        return [name.removeprefix(self._logs) for name in names]

    def put(self, log_id: str, position: Position | None) -> None:
        self._unsaved[self._logs + log_id] = position and f"{position.seq} {position.at}"

    def put_stamp(self, stamp: int | None) -> None:
        self._unsaved[self._stamp] = _REBUILDING if stamp is None else str(stamp)

    async def save(self) -> None:
        unsaved, self._unsaved = self._unsaved, {}
        if unsaved and not self._dry_run:
            await self.check_in_charge()
            await self._store.write_notes(unsaved)
