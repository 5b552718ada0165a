"""One stream of a session's events and its descendants'.

Nothing is copied between logs. A reader follows each child from the event that sent it work, and a
cursor lists how far it has come in each.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from typing import Any, NamedTuple

from pydantic_core import from_json

from perdure import following, reading
from perdure.actors.driver import Driver
from perdure.actors.errors import InputError
from perdure.actors.pulse import Pulse
from perdure.checks import checked_count
from perdure.events import Event, Source
from perdure.eventstore.errors import DamagedLogError
from perdure.eventstore.events import Record
from perdure.eventstore.store import LogInfo, SessionKey
from perdure.projections import events as ev
from perdure.projections import family
from perdure.projections.cursors import Cursor, Positions, cursor_text
from perdure.projections.items import STEP_STARTS

BUFFERED_EVENTS = 256  # of one session's children, for a slow reader

_OPENERS = (family.ChildDispatched.type, family.ChildOrdered.type)
_LAST = (ev.TurnCompleted.type, ev.TurnFailed.type, ev.TurnCancelled.type)

Path = tuple[int, ...]
"""The way down to a child: in each log, the seq of the event from which it is followed."""


class Nested(NamedTuple):
    log_id: str
    record: Record
    source: Source | None
    path: Path
    opens: bool = False
    closes: Path | None = None


class Selection(NamedTuple):
    types: Collection[str] | None = None
    depth: int | None = None
    path: str | None = None

    def checked(self) -> "Selection":
        if self.depth is not None:
            checked_count(self.depth, "depth", 0)
        if self.path is not None and not (isinstance(self.path, str) and self.path.strip("/")):
            raise InputError("path names agents, such as 'planner' or 'planner/executor'.")
        return self._replace(types=[self.types]) if isinstance(self.types, str) else self

    def admits(self, each: Nested) -> bool:
        if self.types is not None and each.record.type not in self.types:
            return False
        if self.path is None:
            return True
        # Without the root's id, which may hold anything.
        agents = each.source.path.split("/")[-each.source.depth :] if each.source else []
        return f"/{self.path.strip('/')}/" in f"/{'/'.join(agents)}/"


def positions_in(cursor: int | str) -> Positions:
    parsed = Cursor.parse(cursor) if isinstance(cursor, str) else None
    return parsed.children if parsed else {}


async def at_work(driver: Driver, log_id: str, seq: int) -> Positions:
    """For a cursor that lists no child: those without a result by then, from their start."""
    store, open_calls = driver.store, {}
    if starts := await store.read(log_id, through=seq, limit=1, backward=True, types=STEP_STARTS):
        types = (family.ChildDispatched.type, ev.ToolFinished.type)
        async for record in store.scan(log_id, after=starts[0].seq, through=seq, types=types):
            open_calls[_call_id(record)] = record
    return {(each.seq,): 0 for each in open_calls.values() if each.type in _OPENERS}


class Tree:
    """Reads down from one session."""

    def __init__(
        self, driver: Driver, key: SessionKey, log_id: str, selection: Selection, follow: bool
    ) -> None:
        self.driver = driver
        self.selection = selection
        self.follow = follow
        self._key = key
        self._log_id = log_id

    async def events(
        self, records: AsyncGenerator[Record, None], after: int, positions: Positions
    ) -> AsyncGenerator[Event, None]:
        async with contextlib.aclosing(self.merged(records, after, positions)) as merged:
            async for each, cursor in merged:
                yield Event._of(each.log_id, each.record, each.source, cursor)

    async def merged(
        self, records: AsyncGenerator[Record, None], after: int, positions: Positions
    ) -> AsyncGenerator[tuple[Nested, str], None]:
        """`records` are the root's own. Gives each event with the cursor that follows it."""
        root = _Node(self, self._key, self._log_id, None, (), positions)
        positions = dict(positions)
        async with contextlib.aclosing(root.run(records)) as nested:
            async for each in nested:
                if each.path:
                    positions[each.path] = each.record.seq
                else:
                    after = each.record.seq
                if each.opens:
                    positions[*each.path, each.record.seq] = 0
                if closed := each.closes:
                    positions = {p: at for p, at in positions.items() if p[: len(closed)] != closed}
                if self.selection.admits(each):
                    yield each, cursor_text(self._log_id, after, positions)


class _Node:
    """One log, with a branch for each of its calls that a child is doing."""

    def __init__(
        self,
        tree: Tree,
        key: SessionKey,
        log_id: str,
        source: Source | None,
        path: Path,
        resumed: Positions,
    ) -> None:
        self.tree, self.key, self.log_id, self.source, self.path = tree, key, log_id, source, path
        self.resumed = resumed
        self.buffer: deque[Nested] = deque()
        self.changed = Pulse()
        self.error: BaseException | None = None
        self._branches: dict[str, _Branch] = {}
        self._descends = tree.selection.depth is None or len(path) < tree.selection.depth

    async def run(self, records: AsyncGenerator[Record, None]) -> AsyncGenerator[Nested, None]:
        try:
            await self._resume()
            while True:
                if self._branches:
                    coming = asyncio.ensure_future(anext(records, None))
                    async with contextlib.aclosing(self._until(coming)) as meanwhile:
                        async for each in meanwhile:
                            yield each
                    record = coming.result()
                else:
                    record = await anext(records, None)
                # What a child did comes before what its parent makes of it.
                for branch in self._due_before(record):
                    catching_up = asyncio.ensure_future(branch.catch_up())
                    async with contextlib.aclosing(self._until(catching_up)) as meanwhile:
                        async for each in meanwhile:
                            yield each
                if record is None:
                    break
                yield self._own(record)
        finally:
            for branch in self._branches.values():
                branch.task.cancel()
            await records.aclose()

    async def _resume(self) -> None:
        for *above, seq in self.resumed if self._descends else ():
            if tuple(above) == self.path:
                found = await self.tree.driver.store.read(self.log_id, after=seq - 1, through=seq)
                if not found or found[0].type not in _OPENERS:
                    raise InputError("That is not a cursor of this session. Take a new one.")
                self._open(found[0])

    def _open(self, record: Record) -> bool:
        sent = ev.decode(record).payload
        assert isinstance(sent, family.ToChild)
        if new := sent.tool_call_id not in self._branches:
            self._branches[sent.tool_call_id] = _Branch(self, sent, record.seq)
        return new

    def _due_before(self, record: Record | None) -> list["_Branch"]:
        if record is None or not self._branches:
            return list(self._branches.values())
        if record.type in (ev.ToolFinished.type, family.ChildReported.type):
            return list(filter(None, [self._branches.get(_call_id(record))]))
        return list(self._branches.values()) if record.type == ev.RunEnded.type else []

    def _own(self, record: Record) -> Nested:
        own = Nested(self.log_id, record, self.source, self.path)
        if record.type in _OPENERS and self._descends:
            return own._replace(opens=self._open(record))
        finishes = self._branches and record.type == ev.ToolFinished.type
        if finishes and (branch := self._branches.pop(_call_id(record), None)):
            branch.task.cancel()
            return own._replace(closes=branch.path)
        return own

    async def _until(self, work: asyncio.Future[Any]) -> AsyncGenerator[Nested, None]:
        """The branches' events, up to all that they had when the work was done."""
        work.add_done_callback(lambda _: self.changed.fire())
        try:
            while True:
                done = work.done()
                taken, self.buffer = self.buffer, deque()
                if taken:
                    self.changed.fire()
                for each in taken:
                    yield each
                if self.error:
                    raise self.error
                if done:
                    work.result()
                    return
                if not (self.buffer or work.done()):
                    await self.changed.wait()
        finally:
            if work.cancel():
                await asyncio.wait([work])


class _Branch:
    """A child's turn, from the event that its parent's order became."""

    def __init__(self, node: _Node, sent: family.ToChild, seq: int) -> None:
        self.path = (*node.path, seq)
        self._node = node
        self._driver = node.tree.driver
        self._key = sent.key
        self._first = ev.request_key(family.order_id(node.log_id, seq))
        self._seq = node.resumed.get(self.path, 0)
        self._moved = Pulse()
        above = node.source.path if node.source else node.key.id
        self._source = Source(
            agent=sent.agent,
            session_id=sent.session_id,
            parent_session_id=node.key.id,
            call_id=sent.tool_call_id,
            depth=len(self.path),
            path=f"{above}/{sent.agent}",
        )
        self.task = asyncio.create_task(self._pump())

    async def catch_up(self) -> None:
        """Returns once all that the child has committed by now is in the buffer."""
        store = self._driver.store
        if (log := await store.describe(self._key)) and await store.find(log.id, self._first):
            while self._seq < log.head and not self.task.done():
                await self._moved.wait()

    async def _pump(self) -> None:
        node, log = self._node, None
        try:
            if node.tree.follow:
                await following.wait_for_log(self._driver, self._key, None)
            if log := await self._driver.store.describe(self._key):
                own = _Node(node.tree, self._key, log.id, self._source, self.path, node.resumed)
                async with contextlib.aclosing(own.run(self._records(log))) as nested:
                    async for each in nested:
                        while len(node.buffer) >= BUFFERED_EVENTS:
                            await node.changed.wait()
                        node.buffer.append(each)
                        node.changed.fire()
                        if each.path == self.path:
                            self._seq = each.record.seq
                            self._moved.fire()
        except Exception as error:
            damaged = log and isinstance(error, DamagedLogError)
            if not (log and damaged and await reading.is_deleted(self._driver.store, log)):
                node.error = error
        finally:
            self._moved.fire()
            node.changed.fire()

    async def _records(self, log: LogInfo) -> AsyncGenerator[Record, None]:
        store, after = self._driver.store, self._seq
        if not after:
            # If it is not there yet, it comes after the head that was read before.
            first = await store.find(log.id, self._first)
            after = first.seq - 1 if first else log.head
        begun = bool(self._seq)
        records: AsyncIterator[Record] = (
            following.follow(self._driver, log, after)
            if self._node.tree.follow
            else store.scan(log.id, after=after, through=log.head)
        )
        async for record in records:
            if begun and record.type == ev.InputReceived.type and not record.run_id:
                return  # the next call's
            if begun := begun or record.key == self._first:
                yield record
                if record.type in _LAST:
                    return


def _call_id(record: Record) -> str:
    return str(from_json(record.data)["toolCallId"])
