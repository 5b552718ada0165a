"""A handle on one turn."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Collection
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from perdure.actors.driver import Driver
from perdure.actors.errors import ConfigurationError
from perdure.actors.session.commands import Cancel, Command, Receipt, Request, is_large
from perdure.actors.session.host import SessionHost
from perdure.actors.text import problems
from perdure.checks import checked_timeout
from perdure.events import Event
from perdure.eventstore.errors import PerdureError
from perdure.eventstore.events import Record, new_id
from perdure.eventstore.store import SessionKey
from perdure.following import unseen_records, watch_turn
from perdure.nesting import Selection, Tree
from perdure.projections.turns import Outcome


class TurnFailedError(PerdureError):
    """A model call or a hook failed, or a limit was reached. The latest turn can be resumed."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return f"Turn {self.outcome.turn_id} failed: {self.outcome.error}"


class TurnTimeoutError(PerdureError, TimeoutError):
    """The wait is over, but the turn goes on."""


class Expected(NamedTuple):
    """The types that a turn's structured output may have."""

    by_caller: Any
    by_agent: Any

    def result(self, outcome: Outcome) -> Outcome:
        if outcome.status == "failed":
            raise TurnFailedError(outcome)
        kind = self.by_agent if self.by_caller is None else self.by_caller
        if kind is None or outcome.reason != "STRUCTURED_OUTPUT":
            return outcome
        try:
            value = TypeAdapter(kind).validate_json(outcome.text)
        except ValidationError as error:
            if self.by_caller is None:
                return outcome  # it was asked for with another type, so it stays plain JSON
            raise ConfigurationError(
                f"The answer of turn {outcome.turn_id} fits the JSON Schema of {kind!r}, but not "
                f"its validators ({problems(error)}). For the model to repair that, give the type "
                "to Agent(output=...)."
            ) from None
        return outcome.model_copy(update={"output": value})


class AsyncTurn:
    """A turn that is durably accepted. It runs whether or not anyone waits for it."""

    def __init__(
        self, driver: Driver, key: SessionKey, receipt: Receipt, expected: Expected
    ) -> None:
        assert receipt.turn_id is not None
        self.id: str = receipt.turn_id
        self._driver = driver
        self._key = key
        self._receipt = receipt
        self._expected = expected

    async def wait(self, timeout: float | None = None, *, output: Any = None) -> Outcome:
        """Return when the turn ends, needs a person, or is parked behind one that does.

        `output` is the type that the turn was submitted with, if this handle came from elsewhere.

        Raises:
            TurnFailedError: The turn failed.
            TurnTimeoutError: `timeout` seconds have passed.
        """
        try:
            async with asyncio.timeout(checked_timeout(timeout)):
                update = await watch_turn(self._driver, self._key, self._receipt.log_id, self.id)
        except TimeoutError:
            raise timed_out(timeout) from None
        assert update.outcome is not None
        expected = self._expected if output is None else Expected(output, None)
        return expected.result(update.outcome)

    def events(
        self,
        *,
        types: Collection[str] | None = None,
        depth: int | None = None,
        path: str | None = None,
    ) -> AsyncGenerator[Event, None]:
        """The turn's events, from the command that gave this handle until `wait` would return.

        Its children's are among them. `AsyncSession.events` documents the filters.
        """
        selection = Selection(types, depth, path).checked()
        tree = Tree(self._driver, self._key, self._receipt.log_id, selection, follow=True)
        return tree.events(self._records(), self._receipt.seq - 1, {})

    async def _records(self) -> AsyncGenerator[Record, None]:
        after = self._receipt.seq - 1
        while True:
            update = await watch_turn(self._driver, self._key, self._receipt.log_id, self.id, after)
            async for record in unseen_records(self._driver, update, after):
                if record.turn_id == self.id:
                    yield record
            if update.outcome:
                return
            after = update.head

    async def cancel(self) -> bool:
        """End this turn for good, queued or not. False if it is already over."""
        return await send(self._driver, self._key, Cancel(self.id)) is not None

    def __repr__(self) -> str:
        return f"<Turn {self.id}>"


async def send(
    driver: Driver,
    key: SessionKey,
    command: Command,
    request_id: str | None = None,
    user: str | None = None,
) -> Receipt | None:
    request = Request(request_id or new_id(), command, user)
    # Many at once would pile up in the actors faster than these can commit them.
    async with driver.router.large_commands if is_large(command) else contextlib.nullcontext():
        return await driver.router.to_session(
            key, lambda host: host.ask(SessionHost.command, key, request)
        )


def timed_out(timeout: float | None) -> TurnTimeoutError:
    return TurnTimeoutError(
        f"The turn is still under way after {timeout:g} s. "
        "It goes on: wait for it again, or interrupt or cancel it."
    )
