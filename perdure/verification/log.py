"""Checking one session in one pass: its events, and its checkpoint and summary against them."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from perdure.actors.session.rules import wake_at
from perdure.actors.text import describe_error
from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.events import Record
from perdure.eventstore.store import Checkpoint, Damage, EventStore, LogInfo, current_log
from perdure.projections.events import SessionCreated, decode
from perdure.projections.replay import CHECKPOINT_VERSION, from_checkpoint, to_checkpoint
from perdure.projections.state import SessionState, evolve
from perdure.verification.records import salvage

RESTORE = "Restore the store from a backup, or delete this session."


class LogCheck:
    """A writer may append meanwhile. So whatever is compared with a head is read before it."""

    def __init__(self, store: EventStore, log: LogInfo) -> None:
        self.events = 0
        self._store = store
        self._log = log
        self._seq = 0  # of the last event seen
        # None from the first bad event on: what replay would give is then unknown.
        self._state: SessionState | None = SessionState()
        self._saved: SessionState | None = None

    async def run(self) -> AsyncGenerator[Damage, None]:
        key = self._log.key
        try:
            checkpoint = await self._store.checkpoint(self._log.id)
        except StoreError:
            checkpoint = None
            yield Damage.of_checkpoint(key, "is unreadable")
        try:
            await self._catch_up()
            for damage in self._load(checkpoint):
                yield damage
            async for damage in self._check_events():
                yield damage
            if await self._has_events_beyond_head():
                head = self._log.head
                message = f"There are events beyond the head, which is {head}. {RESTORE}"
                yield Damage("head", message, key, head + 1)
            elif self._state is not None:
                for damage in self._check_summary(self._state):
                    yield damage
        except StoreError as error:
            message = f"The log cannot be read from event {self._seq + 1} on. {error}"
            yield Damage("store", message, key, self._seq + 1)

    async def _catch_up(self) -> None:
        self._log = await current_log(self._store, self._log.key, self._log.id) or self._log

    def _load(self, checkpoint: Checkpoint | None) -> Iterator[Damage]:
        if checkpoint is None or checkpoint.version != CHECKPOINT_VERSION:
            return  # replay ignores another release's
        saved = from_checkpoint(checkpoint if isinstance(checkpoint.data, str) else None)
        if not saved.seq or saved.seq != checkpoint.seq:
            yield Damage.of_checkpoint(self._log.key, "is unreadable")
        elif saved.seq > self._log.head:
            fault = f"is of event {saved.seq}, but the head is {self._log.head}"
            yield Damage.of_checkpoint(self._log.key, fault)
        else:
            self._saved = saved

    async def _check_events(self) -> AsyncIterator[Damage]:
        key, head = self._log.key, self._log.head
        async for found in salvage(self._store, self._log.id, head):
            seq = found.seq if isinstance(found, Record) else found
            if seq > self._seq + 1:
                self._state = None
                yield Damage("missing", f"{self._lacking(seq - 1)}. {RESTORE}", key, self._seq + 1)
            self._seq = seq
            self.events += 1
            if not isinstance(found, Record):
                self._state = None
                message = f"Event {seq} does not match its checksum. {RESTORE}"
                yield Damage("checksum", message, key, seq)
            elif damage := self._replay(found):
                self._state = None
                yield damage
            elif damage := self._check_checkpoint():
                yield damage
        if self._seq < head:
            self._state = None
            message = f"The log ends short of its head: {self._lacking(head).lower()}. {RESTORE}"
            yield Damage("head", message, key, self._seq + 1)

    def _lacking(self, last: int) -> str:
        first = self._seq + 1
        return (
            f"Event {last} is missing" if first == last else f"Events {first} to {last} are missing"
        )

    def _replay(self, record: Record) -> Damage | None:
        key, seq = self._log.key, record.seq
        try:
            entry = decode(record)
        except DamagedLogError as error:
            return Damage("event", str(error), key, seq)
        if self._state is None:
            return None
        if (seq == 1) != isinstance(entry.payload, SessionCreated):
            cause = f"a log starts with its only {SessionCreated.type}"
        else:
            try:
                self._state = evolve(self._state, entry)
                return None
            except Exception as error:  # the fold trusts its input, so it can fail in any way
                cause = describe_error(error)
        message = f"Event {seq}, a {record.type}, does not replay ({cause}). {RESTORE}"
        return Damage("replay", message, key, seq)

    def _check_checkpoint(self) -> Damage | None:
        saved, state = self._saved, self._state
        if (
            saved
            and state
            and saved.seq == state.seq
            and to_checkpoint(saved) != to_checkpoint(state)
        ):
            return Damage.of_checkpoint(
                self._log.key, f"differs from a replay to event {saved.seq}"
            )
        return None

    async def _has_events_beyond_head(self) -> bool:
        head = self._log.head
        try:
            if not await self._store.read(self._log.id, after=head, limit=1):
                return False
        except DamagedLogError:
            pass  # a damaged event is there
        # An append moves the head in the same commit, and none can succeed over such events.
        current = await self._store.describe(self._log.key)
        return current is None or current.head == head

    def _check_summary(self, state: SessionState) -> Iterator[Damage]:
        stored = self._log.summary
        for name, found, right in [
            ("status", stored.status, state.status),
            ("title", stored.title, state.title),
            ("user", stored.user, state.user),
            ("wake_at", stored.wake_at, wake_at(state)),
        ]:
            if found != right:
                message = f"Its summary has {name} {found!r}, but the log gives {right!r}. "
                if name == "wake_at" and found is None:
                    message += "Its open work will not resume by itself. "
                fix = "Set it to the log's value, as docs/format.md shows."
                yield Damage("summary", message + fix, self._log.key)
