"""Names and payloads that tempt a store to change or confuse them."""

import asyncio
import json
import random

import pytest

from perdure.eventstore.store import (
    Checkpoint,
    EventStore,
    LogInfo,
    Summary,
)
from perdure.testing.contract.fixtures import Fixtures
from perdure.testing.contract.logs import (
    activate,
    keys,
    record,
    written,
)

ODD_NAMES = [
    *("chat", "Chat", "CHAT", "chat ", " chat", "1", "01", "1.0", "None", "null"),
    *("it's", 'say "hi"', "'; DROP TABLE perdure_logs; --", "a\nb", "a\\b"),
    *("a/b", "../a", "/", ".", "a:b", "%", "a%2Fb", "%s", "_", "*", "?", ":name", "{pairs}"),
    *("\u00e9", "e\u0301", "会话", "🦜", "x" * 512),
]


class OddText(Fixtures):
    async def test_odd_names_are_all_distinct_and_come_back_unchanged(
        self, store: EventStore
    ) -> None:
        pairs = [("a", name) for name in ODD_NAMES] + [(name, "b") for name in ODD_NAMES]
        pairs += [("a/b", "c"), ("a", "b/c"), ("a:b", "c"), ("a", "b:c")]

        writers = await asyncio.gather(*(written(store, id, agent=agent) for agent, id in pairs))

        logs = await asyncio.gather(*(store.describe(writer.key) for writer in writers))
        assert [log and (log.key, log.head) for log in logs] == [(pair, 1) for pair in pairs]
        listed: list[LogInfo] = []
        while page := await store.sessions(after=listed[-1].key if listed else None, limit=7):
            listed += page
        assert keys(listed) == sorted(pairs)
        assert keys(await store.sessions(agent="%")) == [("%", "b")]

    async def test_the_longest_names_fit_together(self, store: EventStore) -> None:
        choose = random.Random(0).choices
        id, user = ("".join(map(chr, choose(range(0x20000, 0x2A000), k=512))) for _ in range(2))

        writer = await written(store, id, agent=id[:64], key=user, summary=Summary(user=user))

        assert keys(await store.sessions(user=user)) == [writer.key]
        assert await store.find(writer.id, "\0") is None

    async def test_odd_event_keys_are_all_distinct(self, store: EventStore) -> None:
        writer = await activate(store)
        records = [record(seq, key=name) for seq, name in enumerate(ODD_NAMES, 1)]
        await store.append(writer.next()._replace(records=records))

        assert await asyncio.gather(*(store.find(writer.id, name) for name in ODD_NAMES)) == records

    @pytest.mark.parametrize(
        "data",
        [
            json.dumps("a\0b \ud800"),
            '"🦜 会话 \u2028 %s ? :name"',
            '{ "b": 1.10, "a": 1e999, "a": 123456789012345678901234567890 }',
            "1.10",
            json.dumps("x" * 3_000_000),
        ],
        ids=["escapes", "unicode", "spelling", "number", "large"],
    )
    async def test_json_comes_back_byte_for_byte(self, store: EventStore, data: str) -> None:
        writer = await written(store, data=data, checkpoint=Checkpoint(1, 1, data))

        assert await writer.read() == [record(1, data=data)]
        assert await store.checkpoint(writer.id) == Checkpoint(1, 1, data)
