"""A handle on one turn."""

import asyncio
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from perdure.actors.session.commands import Cancel, Command, Receipt, Request, Update
from perdure.actors.session.host import SessionHost
from perdure.checks import checked_timeout
from perdure.events import Event
from perdure.eventstore.errors import PerdureError
from perdure.eventstore.events import new_id
from perdure.eventstore.store import SessionKey
from perdure.following import unseen_records
from perdure.projections.turns import Outcome

if TYPE_CHECKING:
    from perdure.actors.driver import Driver


class TurnFailedError(PerdureError):
    """The model call failed. The turn can be resumed while it is the session's latest."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return f"Turn {self.outcome.turn_id} failed: {self.outcome.error}"


class TurnTimeoutError(PerdureError, TimeoutError):
    """The wait is over, but the turn goes on."""


class AsyncTurn:
    """A turn that is durably accepted. It runs whether or not anyone waits for it."""

    def __init__(self, driver: "Driver", key: SessionKey, receipt: Receipt) -> None:
        assert receipt.turn_id is not None
        self.id: str = receipt.turn_id
        self._driver = driver
        self._key = key
        self._receipt = receipt

    async def wait(self, timeout: float | None = None) -> Outcome:
        """Return when the turn ends, needs a person, or is parked behind one that does.

        Raises:
            TurnFailedError: The turn failed.
            TurnTimeoutError: `timeout` seconds have passed.
        """
        try:
            async with asyncio.timeout(checked_timeout(timeout)):
                update = await self._watch(None)
        except TimeoutError:
            raise timed_out(timeout) from None
        assert update.outcome is not None
        return unless_failed(update.outcome)

    async def events(self) -> AsyncGenerator[Event, None]:
        """The turn's events, from the command that gave this handle until `wait` would return."""
        after = self._receipt.seq - 1
        while True:
            update = await self._watch(after)
            async for record in unseen_records(self._driver, update, after):
                if record.turn_id == self.id:
                    yield Event._of(update.log_id, record)
            if update.outcome:
                return
            after = update.head

    async def cancel(self) -> bool:
        """End this turn for good, queued or not. False if it is already over."""
        return await send(self._driver, self._key, Cancel(self.id)) is not None

    async def _watch(self, after: int | None) -> Update:
        return await self._driver.router.to_session(
            self._key, lambda host: host.ask(SessionHost.watch, self._key, after, self.id)
        )

    def __repr__(self) -> str:
        return f"<Turn {self.id}>"


async def send(
    driver: "Driver",
    key: SessionKey,
    command: Command,
    request_id: str | None = None,
    user: str | None = None,
) -> Receipt | None:
    request = Request(request_id or new_id(), command, user)
    return await driver.router.to_session(
        key, lambda host: host.ask(SessionHost.command, key, request)
    )


def unless_failed(outcome: Outcome) -> Outcome:
    if outcome.status == "failed":
        raise TurnFailedError(outcome)
    return outcome


def timed_out(timeout: float | None) -> TurnTimeoutError:
    return TurnTimeoutError(
        f"The turn is still under way after {timeout:g} s. "
        "It goes on: wait for it again, or interrupt or cancel it."
    )
