"""The actors of one runtime, on a network and a store that fail as the seed says."""

import asyncio
from functools import partial

from perdure.eventstore.errors import PerdureError, StoreError
from perdure.eventstore.events import new_id
from perdure.testing.fleet import LocalFleet
from perdure.testing.processes import CURRENT


class FaultyFleet(LocalFleet):
    def __init__(self, charter, store, agents, history):
        super().__init__(charter, store, agents)
        self.generation = charter.generation
        self._history = history
        self._faults = history.faults
        self._loop = history.loop

    async def _serve(self, role, name):
        CURRENT.get().generation = self.generation
        await self._faults.delay()
        CURRENT.get().started = True
        service = await super()._serve(role, name)
        if role == "agent":
            self._history.checker.workers[(await service.greet()).worker] = CURRENT.get()
        return service

    def is_down(self, name):
        return not hasattr(self.actors.get(name), "started")

    def _end(self, name):
        if actor := self.actors.get(name):
            self._loop.thaw(actor)
        super()._end(name)

    def _exchange(self, actor, channel, serial, requests):
        """Each takes its own time, so one can overtake another. Cancelled, it is lost."""
        answer, faults = self._loop.create_future(), self._faults
        sender = CURRENT.get()
        if (sender and not sender.alive) or faults.strike("lost request"):
            answer.cancel()
            return answer
        if (late := faults.strike("late request")) or faults.strike("repeated request"):
            self._history.checker.copied(requests)
            self._loop.call_later(faults.long_delay(), _deliver_copy, actor, requests)
            if late:  # its sender has given up on it
                answer.cancel()
                return answer

        def deliver():
            task = actor.start(actor.server.exchange(channel, serial, requests))
            task.add_done_callback(reply)

        def reply(task):
            if task.cancelled() or task.exception() or faults.strike("lost reply"):
                answer.cancel()
            else:
                self._after_a_while(_arrive, answer, task.result())

        self._after_a_while(deliver)
        return answer

    def _after_a_while(self, callback, *args):
        if seconds := self._faults.latency():
            self._loop.call_later(seconds, callback, *args)
        else:
            callback(*args)

    async def _use_store(self, method, *args, **keywords):
        faults = self._faults
        await faults.delay()
        if (process := CURRENT.get()) and not process.alive:
            raise asyncio.CancelledError
        use = partial(method, *args, **keywords)
        if process and faults.strike("store error"):
            raise StoreError("The store is out of reach.")
        if method.__name__ not in ("append", "activate", "delete"):
            result = await use()
            await faults.delay()
            return result
        self._history.crash_point("before a commit")
        if faults.strike("late commit"):
            self._loop.call_later(faults.long_delay(), _commit_unasked, use)
            raise StoreError("The store did not answer in time.")
        result = await use()
        self._history.crash_point("after a commit")
        await faults.delay()
        if faults.strike("lost commit reply"):
            raise StoreError("The connection broke during the commit.")
        return result


def _arrive(answer, replies):
    if not answer.done():
        answer.set_result(replies)


def _deliver_copy(actor, requests):
    if actor.alive:
        actor.server.open(channel := new_id())
        actor.start(actor.server.exchange(channel, 1, requests))


def _commit_unasked(use):
    try:
        use().send(None)  # this store never waits
    except (StopIteration, PerdureError):
        return
