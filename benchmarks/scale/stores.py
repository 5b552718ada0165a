"""A large store and a small one, built in seconds from the events of a real turn."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.on_perdure import lookup, turn_on
from benchmarks.workload import CHUNKS, MESSAGES_PER_TURN, converse
from perdure import Agent, AsyncRuntime, Message
from perdure.eventstore.events import new_id
from perdure.stores import (
    Append,
    EventStore,
    Fence,
    LogInfo,
    Record,
    SessionKey,
    Summary,
    new_log_id,
    open_store,
)
from perdure.testing import FunctionModel, ToolCall

WINDOW = 20  # messages, so it is full from turn 6
TURNS = {"old": 10_000, "small": 50}  # the small one still fills a page
MANY_SESSIONS = 100_000
FEW_SESSIONS = 200
AT_ONCE = 2000

_ID = re.compile(r"\b[0-9a-f]{12}\b")
_SEQ = re.compile(r'(?<=Seq":)\d+')


async def model(messages: Sequence[Message]) -> AsyncIterator[str | ToolCall]:
    """The benchmark turn's, but it fails unless it was sent a full window and no more."""
    latest = next(message for message in reversed(messages) if message.role == "user")
    due = min(int(latest.text[:6]) * MESSAGES_PER_TURN, WINDOW - MESSAGES_PER_TURN)
    if not due < len(messages) <= WINDOW:
        raise AssertionError(f"{len(messages)} messages at turn {latest.text[:6]}")
    for chunk in CHUNKS:
        yield chunk
    if messages[-1] is latest:
        yield ToolCall("lookup", {"topic": "weather"})


agent = Agent("bench", model=FunctionModel(model), tools=[lookup], window=WINDOW)


class Stores:
    """Each is built when it is first asked for."""

    def __init__(self, folder: Path) -> None:
        self._large, self._small = folder / "large.db", folder / "small.db"

    async def with_long_session(self) -> Path:
        """It has the sessions of `TURNS`."""
        if not self._large.exists():
            await _add_conversations(self._large)
        return self._large

    async def with_many_sessions(self) -> tuple[Path, Path]:
        """That same store, and one with few sessions."""
        await self.with_long_session()
        if not self._small.exists():
            async with opened(self._large) as store:
                _, [created, *_] = await _read(store, "sample")
            await _add_sessions(self._large, created, MANY_SESSIONS)
            await _add_sessions(self._small, created, FEW_SESSIONS)
        return self._large, self._small


def crowd_key(number: int) -> SessionKey:
    return SessionKey(agent.name, f"{number:06}")


async def _add_conversations(path: Path) -> None:
    async with AsyncRuntime([agent], store=path) as runtime, opened(path) as store:
        turn = turn_on(runtime, agent)
        await converse(turn, "sample", range(1))
        log, [created, *sample] = await _read(store, "sample")
        for name, turns in TURNS.items():
            records = [created]
            for _ in range(turns - 1):
                records += _copy(sample, after=len(records))
            key = SessionKey(agent.name, name)
            await store.insert(log._replace(key=key, id=new_log_id(), head=len(records)), records)
            # The last turn is real, so that the session saves its checkpoint as it would have.
            await converse(turn, name, range(turns - 1, turns))


def _copy(turn: list[Record], after: int) -> list[Record]:
    """The same turn later in a log, with ids of its own."""
    shift = after + 1 - turn[0].seq
    ids: defaultdict[str, str] = defaultdict(new_id)

    def renamed(text: str) -> str:
        return _ID.sub(lambda found: ids[found[0]], text)

    return [
        each._replace(
            seq=each.seq + shift,
            turn_id=each.turn_id and ids[each.turn_id],
            run_id=each.run_id and ids[each.run_id],
            key=each.key and renamed(each.key),
            data=_SEQ.sub(lambda found: str(int(found[0]) + shift), renamed(each.data)),
        )
        for each in turn
    ]


async def _add_sessions(path: Path, created: Record, count: int) -> None:
    """Each has only its first event, since a list reads none. Appends share their commits."""
    async with opened(path) as store:
        generation = await store.claim("benchmark")

        async def add(number: int) -> None:
            log = await store.activate(crowd_key(number), generation)
            await store.append(
                Append(Fence(log.id, log.epoch, generation), 0, [created], Summary())
            )

        for start in range(0, count, AT_ONCE):
            await asyncio.gather(*map(add, range(start, min(start + AT_ONCE, count))))


async def _read(store: EventStore, session: str) -> tuple[LogInfo, list[Record]]:
    log = await store.describe(SessionKey(agent.name, session))
    assert log
    return log, await store.read(log.id)


@asynccontextmanager
async def opened(path: Path) -> AsyncIterator[EventStore]:
    store = await open_store(path)
    try:
        yield store
    finally:
        await store.close()
