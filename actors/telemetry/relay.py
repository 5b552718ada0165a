"""Spans on their way from the supervisor to a driver that has a provider of its own."""

import asyncio
import contextlib
from typing import NamedTuple

from perdure.eventstore.events import new_id
from perdure.projections.spans import Span

RECEIPT_SECONDS = 30  # the driver that took them may have died


class Shipment(NamedTuple):
    id: str
    spans: list[Span]


class Relay:
    def __init__(self) -> None:
        self.listeners = 0
        self._offers: asyncio.Queue[Shipment] = asyncio.Queue()
        self._receipts: dict[str, asyncio.Event] = {}

    async def send(self, spans: list[Span]) -> bool:
        shipment = Shipment(new_id(), spans)
        receipt = self._receipts[shipment.id] = asyncio.Event()
        self._offers.put_nowait(shipment)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(receipt.wait(), RECEIPT_SECONDS)
        del self._receipts[shipment.id]
        if not self._offers.empty():
            self._offers.get_nowait()
        return receipt.is_set()

    async def next(self, received: str) -> Shipment:
        """Acknowledge one shipment, and wait for another."""
        if receipt := self._receipts.get(received):
            receipt.set()
        self.listeners += 1
        try:
            return await self._offers.get()
        finally:
            self.listeners -= 1
