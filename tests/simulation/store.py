"""A store in plain dictionaries. It passes the same contract suite as the real ones."""

import asyncio
import itertools

from perdure.eventstore.errors import ConflictError, FencedError, LogDeletedError, taken_over
from perdure.eventstore.events import new_log_id, now_ms
from perdure.eventstore.store import (
    PAGE,
    Change,
    EventStore,
    LogInfo,
    Owner,
    Summary,
    check_numbering,
)


class Log:
    def __init__(self, key):
        self.info = LogInfo(key, new_log_id(), 0, 0, now_ms(), Summary())
        self.records = []
        self.keyed = {}
        self.checkpoint = None
        self.stamp = 0


class Disk:
    def __init__(self):
        self.by_key = {}
        self.by_id = {}
        self.generation = 0
        self.holder = ""
        self.notes = {}
        self.stamps = itertools.count(1)
        self.holds = {}
        self.ownership = asyncio.Lock()


class SimulatedStore(EventStore):
    """One connection to a `Disk`. `committed` is told of each append that adds events."""

    def __init__(self, disk, committed=lambda log, append: None):
        self.url = self.disk = disk
        self._committed = committed

    async def open(self, *, create):
        pass

    async def activate(self, key, generation):
        self._check_generation(generation)
        if (log := self.disk.by_key.get(key)) is None:
            log = self.disk.by_key[key] = Log(key)
            self.disk.by_id[log.info.id] = log
        log.info = log.info._replace(epoch=log.info.epoch + 1)
        return log.info

    async def append(self, append):
        fence, expected, records, summary, checkpoint = append
        head = expected + len(records)
        check_numbering(records, expected)
        if (log := self.disk.by_id.get(fence.log_id)) is None:
            self._check_generation(fence.generation)
            raise LogDeletedError(f"Log {fence.log_id} was deleted.")
        self.check_fence(log, fence)
        if log.info.head != expected:
            if log.records[expected:head] == list(records):
                return
            raise ConflictError(f"The log ends at event {log.info.head}, not {expected}.")
        self._add(log, records, checkpoint)
        log.info = log.info._replace(head=head, updated_at=records[-1].at, summary=summary)
        self._committed(log, append)

    async def insert(self, log, records, checkpoint=None, *, replace=False):
        namesake, old = self.disk.by_id.get(log.id), self.disk.by_key.get(log.key)
        if namesake not in (None, old) or (old and old.info.head and not replace):
            raise ConflictError("The store already has it.")
        if old:
            del self.disk.by_id[old.info.id]
        new = self.disk.by_key[log.key] = self.disk.by_id[log.id] = Log(log.key)
        new.info = log
        self._add(new, records, checkpoint)

    def _add(self, log, records, checkpoint):
        log.records += records
        log.keyed.update((each.key, each) for each in records if each.key)
        log.checkpoint = checkpoint or log.checkpoint
        log.stamp = next(self.disk.stamps)

    def check_fence(self, log, fence):
        self._check_generation(fence.generation)
        if fence.epoch != log.info.epoch:
            raise FencedError(f"Log {fence.log_id} has a newer writer.")

    def _check_generation(self, generation):
        if generation != self.disk.generation:
            raise taken_over()

    async def delete(self, fence):
        self._check_generation(fence.generation)
        if log := self.disk.by_id.get(fence.log_id):
            self.check_fence(log, fence)
            del self.disk.by_id[fence.log_id], self.disk.by_key[log.info.key]

    async def describe(self, key):
        return (log := self.disk.by_key.get(key)) and log.info

    async def read(self, log_id, *, after=0, through=None, limit=PAGE, backward=False, types=None):
        records = log.records[after:through] if (log := self.disk.by_id.get(log_id)) else []
        records = [each for each in records if types is None or each.type in types]
        return (records[::-1] if backward else records)[:limit]

    async def find(self, log_id, key):
        return (log := self.disk.by_id.get(log_id)) and log.keyed.get(key)

    async def checkpoint(self, log_id):
        return (log := self.disk.by_id.get(log_id)) and log.checkpoint

    async def sessions(self, *, agent=None, user=None, after=None, limit=100):
        return [
            log
            for log in sorted(each.info for each in self.disk.by_key.values())
            if log.head and agent in (None, log.key.agent) and user in (None, log.summary.user)
            if after is None or log.key > after
        ][:limit]

    async def due(self, now):
        times = [(log.info.summary.wake_at, key) for key, log in self.disk.by_key.items()]
        return [key for _, key in sorted(t for t in times if t[0] is not None and t[0] <= now)]

    async def changes(self, after, limit=100):
        logs = self.disk.by_key.values()
        return sorted(Change(log.stamp, log.info) for log in logs if log.stamp > after)[:limit]

    async def notes(self, names):
        return {name: self.disk.notes[name] for name in names if name in self.disk.notes}

    async def note_names(self, prefix, *, after="", limit=100):
        return sorted(n for n in self.disk.notes if n.startswith(prefix) and n > after)[:limit]

    async def write_notes(self, notes):
        merged = self.disk.notes | notes
        self.disk.notes = {name: value for name, value in merged.items() if value is not None}

    def ownership_lock(self):
        return self.disk.ownership

    async def owner(self):
        disk = self.disk
        return Owner(disk.generation, disk.holder, disk.generation in disk.holds.values())

    async def claim(self, holder):
        self.disk.generation += 1
        self.disk.holder = holder
        return self.disk.generation

    async def hold(self, generation):
        self.disk.holds[self] = generation

    async def release(self):
        self.disk.holds.pop(self, None)

    close = release
