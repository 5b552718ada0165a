"""Waking whoever waits for a change."""

import asyncio


class Pulse:
    """An event that is never left set. With nobody waiting, firing it costs next to nothing."""

    __slots__ = ("_waiting",)

    def __init__(self) -> None:
        self._waiting: list[asyncio.Future[None]] = []

    def wait(self) -> asyncio.Future[None]:
        """For the next time that it fires."""
        if self._waiting and self._waiting[0].done():  # or waits that time out would pile up
            self._waiting = [each for each in self._waiting if not each.done()]
        self._waiting.append(future := asyncio.get_running_loop().create_future())
        return future

    def fire(self) -> None:
        for future in self._waiting:
            if not future.done():
                future.set_result(None)
        self._waiting.clear()
