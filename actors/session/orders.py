"""Keeping each worker told of what one session wants, and listening for its reports."""

import asyncio
from collections.abc import Callable, Reversible
from itertools import takewhile
from typing import NamedTuple
from weakref import WeakMethod

from perdure.actors.agent.worker import AgentWorker
from perdure.actors.effects import Effect, Order, Report
from perdure.actors.session.links import AgentLinks
from perdure.actors.session.rules import effects
from perdure.eventstore.events import Record
from perdure.eventstore.store import LogInfo
from perdure.projections.events import CUSTOM
from perdure.projections.state import SessionState
from perdure.projections.transcript import CONTEXT_TYPES


class _Standing(NamedTuple):
    effects: tuple[Effect, ...]
    reports: asyncio.Future[list[Report]]


class Orders:
    def __init__(
        self,
        log: LogInfo,
        replayed: SessionState,
        links: AgentLinks,
        heard: Callable[[asyncio.Future[list[Report]]], None],
    ) -> None:
        self._log = log
        self._links = links
        self._heard = WeakMethod(heard)  # a cycle would keep a closed session until a collection
        self._briefed = replayed.seq
        # Whoever an earlier activation left working must hear from this one, if only to stop.
        self._standing: dict[str, _Standing | None] = {
            dispatch.worker: None for dispatch in replayed.dispatches
        }

    def place(self, state: SessionState, recent: Reversible[Record]) -> None:
        """Call this only with a committed state: it is what starts models and tools."""
        wanted: dict[str, list[Effect]] = {worker: [] for worker in self._standing}
        for effect in effects(state):
            wanted.setdefault(effect.dispatch.worker, []).append(effect)
        for worker, its_effects in wanted.items():
            order = Order(
                self._log.key,
                state.user,
                self._log.id,
                epoch=self._log.epoch,
                head=state.seq,
                effects=tuple(its_effects),
                rules=state.rules,
                custom_kinds=state.custom_kinds,
                trace=state.turn.trace if state.turn else None,
                compacted_at=state.compacted_at,
            )
            self._place(worker, order, recent)

    def _place(self, worker: str, order: Order, recent: Reversible[Record]) -> None:
        standing = self._standing.get(worker)
        if standing and standing.effects == order.effects and not standing.reports.done():
            return
        if (caller := self._links.caller(worker)) is None:
            workers = self._links.workers(order.key.agent, order.log_id, [worker])
            if workers is not None and worker not in workers.alive:
                self._standing.pop(worker, None)
        elif not order.effects:
            caller.tell(AgentWorker.fill, order)
            del self._standing[worker]
        else:
            reports = caller.ask(AgentWorker.fill, self._with_records(order, recent))
            if heard := self._heard():
                reports.add_done_callback(heard)
            self._standing[worker] = _Standing(order.effects, reports)

    def _with_records(self, order: Order, recent: Reversible[Record]) -> Order:
        """A new dispatch brings what is new. A worker that finds a gap reads the store."""
        if all(effect.dispatch.seq <= self._briefed for effect in order.effects):
            return order
        new = list(takewhile(lambda record: record.seq > self._briefed, reversed(recent)))
        self._briefed = order.head
        records = [r for r in reversed(new) if r.type in CONTEXT_TYPES or r.type.startswith(CUSTOM)]
        return order._replace(records=tuple(records), records_after=order.head - len(new))
