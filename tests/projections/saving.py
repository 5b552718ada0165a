"""Putting a history in a real store."""

from perdure.eventstore.store import Append, Fence, SessionKey, Summary
from perdure.projections.replay import to_checkpoint
from tests.rules.story import Story, fold, safe


async def save(store, entries, id="chat", checkpoint=None):
    """Makes the session's log these entries, adding those that it lacks. Returns the log."""
    generation = await store.claim("test")
    log = await store.activate(SessionKey("helper", id), generation)
    records = [entry.encode() for entry in entries[log.head :]]
    fence = Fence(log.id, log.epoch, generation)
    await store.append(Append(fence, log.head, records, Summary(), checkpoint))
    return await store.describe(log.key)


def checkpoint_at(entries, seq):
    return to_checkpoint(fold(entries[:seq]))


def equal_turns(count):
    story = Story()
    for turn in range(count):
        story.submit(f"question {turn}")
        story.reply("", safe(f"call{turn}"))
        story.returns(f"call{turn}")
        story.stream("answer")
        story.reply(f"answer {turn}")
    return story


def count_reads(store, monkeypatch):
    """A list that gains each record that the store returns from now on."""
    records, read, find = [], store.read, store.find

    async def counted_read(*args, **kwargs):
        page = await read(*args, **kwargs)
        records.extend(page)
        return page

    async def counted_find(*args):
        record = await find(*args)
        records.append(record)
        return record

    monkeypatch.setattr(store, "read", counted_read)
    monkeypatch.setattr(store, "find", counted_find)
    return records
