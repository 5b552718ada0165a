"""Reading a log past its damaged events. A store refuses any page that holds one."""

from collections.abc import AsyncIterator

from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.events import Record
from perdure.eventstore.store import EventStore

EVENTS_PER_PAGE = 64  # few, since any of them may hold megabytes of media


async def salvage(store: EventStore, log_id: str, head: int) -> AsyncIterator[Record | int]:
    """Each event that is there, in order. Of one that fails its checksum, only the seq."""
    after, limit = 0, EVENTS_PER_PAGE
    while after < head:
        try:
            page = await store.read(log_id, after=after, through=head, limit=limit)
        except StoreError as error:
            if limit > 1:
                limit = 1
            elif isinstance(error, DamagedLogError):
                after = await _damaged_seq(store, log_id, after, head)
                yield after
            else:
                raise
            continue
        if not page:
            return
        for record in page:
            if record.seq <= after:  # a damaged index, which could go round for ever
                raise StoreError("Its events come out of order. Restore the store from a backup.")
            after = record.seq
            yield record
        limit = min(2 * limit, EVENTS_PER_PAGE)


async def _damaged_seq(store: EventStore, log_id: str, after: int, through: int) -> int:
    """The seq of the next event, which is damaged. A gap may come before it."""
    middle = after + 1
    while after + 1 < through:
        try:
            await store.read(log_id, after=after, through=middle, limit=1)
            after = middle
        except DamagedLogError:
            through = middle
        middle = (after + through) // 2
    return through
