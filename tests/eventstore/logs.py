"""Writing and reading logs in few words."""

from perdure.eventstore.events import Record
from perdure.eventstore.store import Append, Fence, SessionKey, Summary

IDLE = Summary()


def record(seq, **fields):
    return Record(seq, "note", 1, 1000 + seq, "turn", "run", None, f'{{"n":{seq}}}')._replace(
        **fields
    )


def seqs(records):
    return [each.seq for each in records]


class Writer:
    """One activation of a log, which keeps track of its head."""

    def __init__(self, store, log, generation):
        self.store = store
        self.key = log.key
        self.id = log.id
        self.head = log.head
        self.fence = Fence(log.id, log.epoch, generation)

    def next(self, count=1, *, summary=IDLE, checkpoint=None, **fields):
        """The append that would come next."""
        records = [record(self.head + 1 + n, **fields) for n in range(count)]
        return Append(self.fence, self.head, records, summary, checkpoint)

    async def write(self, count=1, **options):
        append = self.next(count, **options)
        await self.store.append(append)
        self.head += count
        return append

    async def read(self, **options):
        return await self.store.read(self.id, **options)

    async def scan(self, **options):
        options = {"after": 0, "through": self.head, **options}
        return [each async for each in self.store.scan(self.id, **options)]


async def activate(store, id="chat", agent="helper"):
    generation = (await store.owner()).generation
    return Writer(store, await store.activate(SessionKey(agent, id), generation), generation)


async def written(store, id="chat", count=1, *, agent="helper", **options):
    writer = await activate(store, id, agent)
    await writer.write(count, **options)
    return writer
