"""Letting one call at a time use a sandbox that sessions share."""

import logging
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Protocol, runtime_checkable

from perdure.actors.text import describe_error

logger = logging.getLogger("perdure")


@runtime_checkable
class Guard(Protocol):
    """An object must pickle, so it connects on first use."""

    def hold(self, key: str) -> AbstractAsyncContextManager[object]:
        """Entering waits, cancellably, until the key is free. Its holder's death frees it."""
        ...


class Lease:
    """A key that is held."""

    def __init__(self) -> None:
        self._held = AsyncExitStack()

    async def enter(self, holding: AbstractAsyncContextManager[object]) -> None:
        await self._held.enter_async_context(holding)

    async def release(self) -> None:
        """It never raises, since the call has had its effect, and does nothing a second time."""
        try:
            await self._held.aclose()
        except Exception as error:
            logger.warning("Releasing a sandbox's guard failed: %s", describe_error(error))
