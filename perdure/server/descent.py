"""The way from a session down to a descendant, which is the only way that HTTP has to one."""

from dataclasses import dataclass

from perdure import nesting, reading
from perdure.eventstore.store import EventStore, LogInfo, SessionKey
from perdure.projections import events as ev
from perdure.projections import family

ADDRESS = r"^[1-9][0-9]{0,17}(-[1-9][0-9]{0,17})*$"


def address_of(path: nesting.Path) -> str:
    return "-".join(map(str, path))


def path_of(address: str) -> nesting.Path:
    return tuple(map(int, address.split("-")))


@dataclass
class Descendant:
    """A child session, as reached through one of the calls that it does."""

    key: SessionKey
    order_id: str

    async def stretch(self, store: EventStore, log: LogInfo | None) -> tuple[int, int | None]:
        """The seq at which this call begins in the child's log, and that of the next call."""
        if log is None:
            return 1, None
        key = ev.request_key(self.order_id)
        # What a member observes comes before the call's message, or instead of it.
        observed = f"{key}:"
        first = await store.find(log.id, f"{observed}0") or await store.find(log.id, key)
        if first is None or first.seq > log.head:
            return log.head + 1, None
        inputs = [ev.InputReceived.type]
        async for each in store.scan(log.id, after=first.seq, through=log.head, types=inputs):
            if not each.run_id and not f"{each.key}:".startswith(observed):
                return first.seq, each.seq
        return first.seq, None


async def descend(
    store: EventStore, key: SessionKey, user: str | None, path: nesting.Path
) -> Descendant | None:
    """Each step is a `child/dispatch` in a log that the user may read."""
    found = None
    for seq in path:
        log = await reading.describe(store, key, user)
        if log is None or not 0 < seq <= log.head:
            return None
        records = await store.read(log.id, after=seq - 1, through=seq)
        sent = ev.decode(records[0]).payload if records else None
        if not isinstance(sent, family.ChildDispatched):
            return None
        key = sent.key
        # Not `log.id`: a fork's earlier calls were sent by the log that it was copied from.
        found = Descendant(key, family.order_id(family.parent_log_of(key.id), seq))
    return found
