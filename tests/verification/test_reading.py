"""How verifying reads: beside a writer, and at a cost that follows the store's size."""

import itertools

import pytest

from perdure.eventstore.store import Fence, SessionKey
from perdure.verification import Tally, verify
from perdure.verification.records import EVENTS_PER_PAGE
from tests.projections.saving import equal_turns
from tests.verification.logs import HEAD, TURNS, opened, sql, write

READS = ("sessions", "checkpoint", "describe", "read")


def before_each_read(store, monkeypatch, action):
    def preceded(method):
        async def read(*args, **kwargs):
            await action(kwargs)
            return await method(*args, **kwargs)

        return read

    for name in READS:
        monkeypatch.setattr(store, name, preceded(getattr(store, name)))


async def test_commits_between_any_two_reads_are_no_damage(path, monkeypatch):
    entries = equal_turns(2 * TURNS).entries
    heads = itertools.count(HEAD + 1)

    async def commit(_):
        head = next(heads)
        await write(writer, "b", entries[:head], checkpoint=head)

    async with opened(path) as store, opened(path) as writer:
        before_each_read(store, monkeypatch, commit)
        tally = Tally()

        assert [damage async for damage in verify(store, tally)] == []
        assert tally.events > 3 * HEAD


@pytest.mark.parametrize("moment", range(1, 7))
async def test_a_delete_between_any_two_reads_is_no_damage(path, monkeypatch, moment):
    reads = itertools.count()

    async def delete_and_reuse(_):
        if next(reads) == moment:
            log = await writer.describe(SessionKey("helper", "a"))
            await writer.delete(Fence(log.id, log.epoch, 0))
            await write(writer, "a", equal_turns(1).entries)

    async with opened(path) as store, opened(path) as writer:
        before_each_read(store, monkeypatch, delete_and_reuse)

        assert [damage async for damage in verify(store, Tally())] == []
        assert next(reads) > moment


@pytest.mark.parametrize(("damaged", "most_reads"), [("false", 25), ("seq <= 40", 3 * 40 * 2 + 45)])
async def test_reads_are_few_and_small_however_much_is_damaged(
    path, monkeypatch, damaged, most_reads
):
    [(count,)] = sql(path, f"SELECT count(*) FROM perdure_events WHERE {damaged}")
    sql(path, f"UPDATE perdure_events SET checksum = 0 WHERE {damaged}")
    limits = []

    async def note(options):
        if isinstance(options.get("after"), int):
            limits.append(options["limit"])

    async with opened(path) as store:
        before_each_read(store, monkeypatch, note)

        assert len([damage async for damage in verify(store, Tally())]) == count
    assert len(limits) <= most_reads
    assert max(limits) == EVENTS_PER_PAGE
